package cli

import (
	"context"
	"errors"
	"fmt"
	"sync"

	"github.com/spf13/cobra"

	"github.com/sluice/sluice/internal/job"
	"github.com/sluice/sluice/internal/remote"
	"github.com/sluice/sluice/internal/stack/deployed"
)

type sendFlags struct {
	target    targetFlags
	file      fileFlags
	wait      bool
	retryDead bool
}

func sendCommand() *cobra.Command {
	var f sendFlags
	cmd := &cobra.Command{
		Use:   "send FILE",
		Short: "Submit the jobs in a file to a deployed stack or a server",
		Long: `Submit the jobs in FILE: JSON Lines, a JSON array or CSV, or - for standard input.

The whole file is checked before any job is queued. Standard output gets each
job's id and state or, with --wait, its result. Sending a file again makes no job
twice, so after an interruption run the same command again.

Exit status: 0 if all jobs were queued (with --wait: succeeded), 1 if not, 2 for
bad input (and then nothing was sent), 130 if interrupted.`,
		Example: `  sluice send --stack sluice jobs.jsonl
  sluice send --server http://127.0.0.1:8080 --wait jobs.jsonl > results.jsonl
  sluice send --stack sluice --method PUT --path '/contacts/{id}' contacts.csv`,
		Args: cobra.ExactArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error { return f.send(cmd, args[0]) },
	}
	f.file.add(cmd)
	f.target.add(cmd)
	cmd.Flag("server").Usage += ", or a stack's Function URL"
	flags := cmd.Flags()
	flags.BoolVar(&f.wait, "wait", false, "wait for the jobs, and print their results")
	flags.BoolVar(&f.retryDead, "retry-dead", false, "try the file's dead jobs again, with their content as it is now")
	cmd.MarkFlagsOneRequired("stack", "server")
	return cmd
}

func (f *sendFlags) send(cmd *cobra.Command, path string) error {
	ctx := cmd.Context()
	// Reading the file may need the server. If it does not, the file's mistakes are
	// reported without one.
	connect := sync.OnceValues(func() (*remote.Client, error) { return f.connect(ctx) })
	file, err := f.readFile(cmd, path, connect)
	if err != nil {
		return err
	}
	defer file.Close()
	if file.total == 0 {
		fmt.Fprintf(cmd.ErrOrStderr(), "%s holds no jobs\n", file.name)
		return nil
	}

	server, err := connect()
	if err != nil {
		return err
	}
	s := &sender{
		server:        server,
		file:          file,
		out:           cmd.OutOrStdout(),
		errOut:        cmd.ErrOrStderr(),
		retryDead:     f.retryDead,
		printReceipts: !f.wait,
	}
	if err := s.check(ctx); err != nil {
		return err
	}
	if err := s.submit(ctx); err != nil {
		return err
	}
	if f.wait {
		return s.awaitResults(ctx)
	}
	return nil
}

// readFile reads the job file. Only the server has the configuration, so it is asked
// for its Content-Types if a template needs them.
func (f *sendFlags) readFile(cmd *cobra.Command, path string, connect func() (*remote.Client, error)) (*jobFile, error) {
	contentTypes := &serverContentTypes{cmd: cmd, connect: connect}
	f.file.ContentType = contentTypes.of
	admitAll := func(*job.Job) error { return nil }
	file, err := f.file.readContext(cmd.Context(), cmd.InOrStdin(), path, admitAll)

	// After an interruption the reading may still be going on, so contentTypes is not safe to read.
	if cmd.Context().Err() != nil || contentTypes.err == nil {
		return file, err
	}
	if err == nil {
		file.Close()
	}
	return nil, fmt.Errorf("%w\nnothing was sent", contentTypes.err)
}

// connect returns a client that carries a server's token, or signs its requests to a
// stack with the user's AWS credentials.
func (f *sendFlags) connect(ctx context.Context) (*remote.Client, error) {
	address := f.target.address()
	if f.target.stack == "" && !isFunctionURL(address) {
		server, err := remote.New(address, remote.Options{Token: bearerToken(f.target.token)})
		return server, usageError(err)
	}

	awsConfig, err := loadAWS(ctx)
	if err != nil {
		return nil, usageError(err)
	}
	options := remote.Options{Credentials: awsConfig.Credentials}
	if f.target.stack != "" {
		stack, err := deployed.Find(ctx, awsConfig, f.target.stack)
		if errors.Is(err, deployed.ErrNotFound) {
			return nil, usageError(err)
		}
		if err != nil {
			return nil, err
		}
		address = stack.URL
		options.Region = awsConfig.Region
	}
	server, err := remote.New(address, options)
	return server, usageError(err)
}

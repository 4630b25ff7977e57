package cli

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"strconv"
	"strings"
	"sync"

	"github.com/spf13/cobra"
	"golang.org/x/sync/errgroup"

	"github.com/sluice/sluice/internal/job"
	"github.com/sluice/sluice/internal/remote"
	"github.com/sluice/sluice/internal/stack/deployed"
)

const (
	// A batch is queued well within the producer's timeout, and needs no upload.
	sendJobs  = 250
	sendBytes = 1 << 20
	// waitWidth is how many jobs are polled at once. They finish roughly in order.
	waitWidth = 16
)

type sendFlags struct {
	targetFlags
	file            fileFlags
	wait, retryDead bool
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
	f.add(cmd)
	cmd.Flag("server").Usage += ", or a stack's Function URL"
	flags := cmd.Flags()
	flags.BoolVar(&f.wait, "wait", false, "wait for the jobs, and print their results")
	flags.BoolVar(&f.retryDead, "retry-dead", false, "try the file's dead jobs again, with their content as it is now")
	cmd.MarkFlagsOneRequired("stack", "server")
	return cmd
}

func (f *sendFlags) connect(ctx context.Context) (*remote.Client, error) {
	address := f.address()
	o := remote.Options{}
	if f.stack == "" && !strings.Contains(address, ".lambda-url.") {
		o.Token = tokenOr(f.token)
	} else {
		cloud, err := loadAWS(ctx)
		if err != nil {
			return nil, usageError(err)
		}
		o.Credentials = cloud.Credentials
		if f.stack != "" {
			found, err := deployed.Find(ctx, cloud, f.stack)
			if errors.Is(err, deployed.ErrNotFound) {
				return nil, usageError(err)
			} else if err != nil {
				return nil, err
			}
			address = found.URL
			o.Region = cloud.Region
		}
	}
	server, err := remote.New(address, o)
	return server, usageError(err)
}

func (f *sendFlags) send(cmd *cobra.Command, path string) error {
	ctx := cmd.Context()
	connect := sync.OnceValues(func() (*remote.Client, error) { return f.connect(ctx) })
	file, err := f.read(cmd, path, connect)
	if err != nil {
		return err
	}
	defer file.Close()
	if file.size == 0 {
		fmt.Fprintf(cmd.ErrOrStderr(), "%s holds no jobs\n", file.name)
		return nil
	}
	server, err := connect()
	if err != nil {
		return err
	}
	s := &sending{sendFlags: f, cmd: cmd, to: server, jobs: file}
	if err := s.check(ctx); err != nil {
		return err
	}
	if err := s.submit(ctx); err != nil || !f.wait {
		return err
	}
	return s.await(ctx)
}

// A sending is one file on its way to one server.
type sending struct {
	*sendFlags
	cmd  *cobra.Command
	to   *remote.Client
	jobs *jobFile
}

func (s *sending) progress() *progress {
	return newProgress(s.cmd.OutOrStdout(), s.cmd.ErrOrStderr(), s.jobs.size)
}

// post sends a batch. If the server refuses one of its jobs, the error has that job's line.
func (s *sending) post(ctx context.Context, b batch, dryRun bool) (answer []byte, badInput bool, err error) {
	body := []byte{'['}
	for i := range b.jobs {
		body = append(b.jobs[i].AppendJSON(body), ',')
	}
	body[len(body)-1] = ']'
	answer, err = s.to.Submit(ctx, body, url.Values{"dry_run": {strconv.FormatBool(dryRun)}, "retry_dead": {strconv.FormatBool(s.retryDead)}})
	refusal, refused := errors.AsType[*remote.Refusal](err)
	if !refused {
		return answer, false, err
	}
	var index int
	if _, err := fmt.Sscanf(refusal.Field, "[%d]", &index); err == nil && 0 <= index && index < len(b.lines) {
		_, detail, _ := strings.Cut(refusal.Detail, "]")
		return nil, true, s.jobs.at(b.lines[index], errors.New(strings.TrimLeft(detail, ".: ")))
	}
	denied := accessError(refusal)
	if denied != nil {
		return nil, true, denied
	}
	return nil, false, err
}

// accessError says how to be let in, or returns nil for any other refusal.
func accessError(refusal *remote.Refusal) error {
	switch refusal.Status {
	case http.StatusUnauthorized:
		return errors.New("the server wants its token: give it with --token or SLUICE_TOKEN")
	case http.StatusForbidden:
		return fmt.Errorf("%w; a stack's senders need the policy in its output SenderPolicyArn", refusal)
	}
	return nil
}

// check has the server try every job against its configuration and the ids it knows.
func (s *sending) check(ctx context.Context) error {
	shown := s.progress()
	defer shown.clear()
	for b, err := range s.jobs.batches(sendJobs, sendBytes) {
		var badInput bool
		if err == nil {
			_, badInput, err = s.post(ctx, b, true)
		}
		if err != nil {
			err = fmt.Errorf("%w\nnothing was sent", err)
			if badInput {
				return usageError(err)
			}
			return err
		}
		shown.advance(len(b.jobs))
		shown.show("", "checked")
	}
	return nil
}

func (s *sending) submit(ctx context.Context) error {
	shown := s.progress()
	sent := 0
	earlier := 0
	defer shown.clear()
	for b, err := range s.jobs.batches(sendJobs, sendBytes) {
		var finished int
		if err == nil {
			finished, err = s.submitBatch(ctx, b, shown)
		}
		if err != nil {
			return fmt.Errorf("%w\n%d of %s sent; run the same command again to go on", err, sent, count(s.jobs.size, "job"))
		}
		sent = sent + len(b.jobs)
		earlier = earlier + finished
		shown.advance(len(b.jobs))
		shown.show("", "sent")
	}
	fmt.Fprintf(shown, "%s sent\n", count(sent, "job"))
	if earlier > 0 {
		fmt.Fprintf(shown, "%s had finished after an earlier send, and will not be called again\n", count(earlier, "job"))
	}
	return nil
}

// submitBatch prints the receipts unless results will follow, and counts the jobs that are over already.
func (s *sending) submitBatch(ctx context.Context, b batch, shown *progress) (finished int, err error) {
	answer, _, err := s.post(ctx, b, false)
	if err != nil {
		return 0, err
	}
	var receipts []json.RawMessage
	if json.Unmarshal(answer, &receipts) != nil || len(receipts) != len(b.jobs) {
		return 0, errors.New("the server's answer does not list the jobs; is it Sluice?")
	}
	var lines []byte
	for _, receipt := range receipts {
		var r job.Result
		if json.Unmarshal(receipt, &r) == nil && r.State.Finished() {
			finished++
		}
		lines = append(append(lines, receipt...), '\n')
	}
	if !s.wait {
		shown.clear()
		_, err = s.cmd.OutOrStdout().Write(lines)
	}
	return finished, err
}

func (s *sending) await(ctx context.Context) error {
	shown := s.progress()
	group, polling := errgroup.WithContext(ctx)
	group.SetLimit(waitWidth)
	for b, err := range s.jobs.batches(sendJobs, sendBytes) {
		if err != nil {
			group.Go(func() error { return err })
		}
		for i := 0; i < len(b.jobs) && polling.Err() == nil; i++ {
			ref := remote.Ref(b.jobs[i].Ref())
			group.Go(func() error { return s.awaitOne(polling, ref, shown) })
		}
	}
	err := group.Wait()
	if err != nil && ctx.Err() == nil {
		shown.clear()
		return fmt.Errorf("%w\nthe jobs are queued; run the same command again for their results", err)
	}
	return shown.finish()
}

func (s *sending) awaitOne(ctx context.Context, ref remote.Ref, shown *progress) error {
	answer, err := s.to.Wait(ctx, ref, func(reason string) {
		if reason != "" {
			shown.show("waiting for "+reason, "")
		}
	})
	var result job.Result
	if err == nil {
		err = json.Unmarshal(answer, &result)
	}
	if err != nil {
		return fmt.Errorf("job %q: %w", ref.ID, err)
	}
	shown.result(result)
	shown.show("", "finished")
	return nil
}

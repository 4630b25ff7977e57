package cli

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"syscall"
	"time"

	"github.com/spf13/cobra"

	"github.com/sluice/sluice/internal/cli/datadir"
	"github.com/sluice/sluice/internal/config"
	"github.com/sluice/sluice/internal/engine"
	"github.com/sluice/sluice/internal/job"
)

const (
	// Jobs are submitted, and so committed, this many at a time.
	submitJobs  = 500
	submitBytes = 8 << 20
	// manyJobs take long enough to queue that it is worth saying so.
	manyJobs = 20_000
	// announcePatience is how long a finished run stays to announce its results.
	announcePatience = 20 * time.Second
)

type runFlags struct {
	process   processFlags
	file      fileFlags
	retryDead bool
}

func runCommand() *cobra.Command {
	var f runFlags
	cmd := &cobra.Command{
		Use:   "run FILE",
		Short: "Make the calls in a file, from this process",
		Long: `Make the calls in FILE: JSON Lines, a JSON array or CSV, or - for standard input.

Each job's result is one line on standard output, and progress goes to standard
error. After an interruption, run the same command again: it goes on where it
stopped, and prints the results of all the file's jobs.

Exit status: 0 if all jobs succeeded, 1 if some are dead, 2 for bad input or
configuration (and then nothing was sent), 130 if interrupted.`,
		Example: `  sluice run jobs.jsonl > results.jsonl
  sluice run --retry-dead jobs.jsonl
  sluice run --method PUT --path '/contacts/{id}' contacts.csv
  sluice run --store dynamodb://sluice jobs.jsonl`,
		Args: cobra.ExactArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			c, err := loadConfig(f.process.config)
			if err != nil {
				return err
			}
			return f.run(cmd, c, args[0])
		},
	}
	f.process.add(cmd)
	f.file.add(cmd)
	cmd.Flags().BoolVar(&f.retryDead, "retry-dead", false, "try the file's dead jobs again, with their content as it is now")
	return cmd
}

func admitter(c *config.Config) func(*job.Job) error {
	return func(j *job.Job) error {
		_, err := c.Admit(j)
		return err
	}
}

func (f *runFlags) run(cmd *cobra.Command, c *config.Config, path string) (err error) {
	// halt stops the run as Ctrl-C does, when going on is of no use.
	ctx, halt := context.WithCancel(cmd.Context())
	defer halt()
	asked := newDemand(c)
	f.file.ContentType = c.ContentType
	file, err := f.file.readUntil(ctx, cmd.InOrStdin(), path, asked.admit)
	if err != nil {
		return err
	}
	defer file.Close()
	if file.size == 0 {
		fmt.Fprintf(cmd.ErrOrStderr(), "%s holds no jobs\n", file.name)
		return nil
	}

	shown := newProgress(cmd.OutOrStdout(), cmd.ErrOrStderr(), file.size)
	w := newWatch(shown, file, c)
	// A run has no DLQ to speak of, and the watch tells of its dead.
	p, err := f.process.open(ctx, asked.lasting(), datadir.Scratch, plainLog(shown, "sent to the DLQ"), w.events())
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, p.Close()) }()
	file.settleIn(f.process.dataDir())
	shown.onWriteErr = halt
	p.store.OnFailure(halt)
	defer surviveClosedPipe()()

	if err := asked.checkSecrets(ctx, p.secrets); err != nil {
		return err
	}
	if err := f.call(ctx, p, file, w); err != nil && ctx.Err() == nil {
		return err
	}
	err = shown.finish()
	if err != nil && cmd.Context().Err() == nil {
		return &exitError{exitFailed, err}
	}
	return err
}

// surviveClosedPipe makes a write to a closed standard output fail, as it does
// after "| head", instead of killing the process with calls in flight.
func surviveClosedPipe() (undo func()) {
	unread := make(chan os.Signal, 1)
	signal.Notify(unread, syscall.SIGPIPE)
	return func() { signal.Stop(unread) }
}

// call returns once every job has finished, or ctx and the calls in flight have ended.
func (f *runFlags) call(ctx context.Context, p *process, file *jobFile, w *watch) error {
	submission := engine.Submission{RetryDead: f.retryDead}
	if file.size >= manyJobs {
		fmt.Fprintf(w.shown, "Queueing %s; calls begin meanwhile\n", count(file.size, "job"))
	}
	if err := vetFile(ctx, p, file, submission); err != nil {
		return err
	}
	if err := retryAtOnce(ctx, p, file); err != nil {
		return err
	}
	defer p.start(ctx)()
	err := submitFile(ctx, p, file, submission, w)
	if err != nil && ctx.Err() == nil {
		return err
	}
	w.follow(ctx, p.Engine)
	if ctx.Err() != nil {
		fmt.Fprintln(w.shown, "Stopping once the calls in flight have ended; Ctrl-C again stops at once.")
	} else if len(p.Config.Targets) > 0 {
		awaitAnnouncements(ctx, p, w.shown)
	}
	return nil
}

// submitFile queues the jobs that are left to do, and prints the others' results.
func submitFile(ctx context.Context, p *process, file *jobFile, s engine.Submission, w *watch) error {
	earlier := 0
	cutOff := 0
	for b, err := range file.urgentFirst(submitJobs, submitBytes) {
		if err != nil {
			return err
		}
		w.expect(b)
		receipts, err := p.Producer.Submit(ctx, b.jobs, s)
		if err != nil {
			return err
		}
		for _, receipt := range receipts {
			if receipt.State == job.Queued {
				continue
			}
			r, err := p.Jobs.Find(ctx, receipt.Ref)
			if err != nil {
				return err
			}
			if receipt.State.Finished() {
				result, err := p.Jobs.Result(ctx, r)
				if err != nil {
					return err
				}
				w.finished(result)
				earlier++
			} else {
				w.hold("the calls that were cut off to time out", r.Until.Time())
				cutOff++
			}
		}
	}
	if earlier > 0 {
		fmt.Fprintf(w.shown, "%s had finished in an earlier run, and will not be called again\n", count(earlier, "job"))
	}
	if cutOff > 0 {
		fmt.Fprintf(w.shown, "%s had been cut off in mid-call, and must wait out the timeout, since the API may still be at work\n", count(cutOff, "job"))
	}
	return nil
}

// awaitAnnouncements gives targets that have failed some time to recover. Once
// every job has finished, only such a job's message is still in the queue.
func awaitAnnouncements(ctx context.Context, p *process, shown *progress) {
	ctx, cancel := context.WithTimeout(ctx, announcePatience)
	defer cancel()
	for {
		depth, err := p.options.Queue.Depth(ctx)
		left := depth.Ready + depth.Hidden
		if err != nil || left == 0 {
			return
		}
		select {
		case <-time.After(redrawEvery):
		case <-ctx.Done():
			fmt.Fprintf(shown, "%s could not be announced; run the same command again to try once more\n", count(left, "result"))
			return
		}
	}
}

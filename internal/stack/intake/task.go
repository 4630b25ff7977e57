package intake

import (
	"context"
	"errors"

	"github.com/sluice/sluice/internal/config"
	"github.com/sluice/sluice/internal/engine"
	"github.com/sluice/sluice/internal/job"
	"github.com/sluice/sluice/internal/jobstore"
	"github.com/sluice/sluice/internal/queue"
)

// Adopt returns an [engine.Options.Adopt] that reads a message as the producer
// would. So events can go straight to the queue, or back to it from the DLQ.
//
// Give it the engine's announcer, and a Step Functions task with a bad job fails
// rather than waits.
func Adopt(cfg *config.Config, announcers ...engine.Announcer) func(queue.Message) ([]job.Job, error) {
	return func(m queue.Message) ([]job.Job, error) {
		items := itemsOf(string(m.Body))
		jobs, err := allJobs(cfg, items)
		if err == nil {
			return jobs, nil
		}
		for _, announcer := range announcers {
			for i := range items {
				// The announcer bounds the time. If it fails, the dead letter says so.
				announceErr := failTask(context.Background(), announcer, items[i].token(), err)
				err = errors.Join(err, announceErr)
			}
		}
		return nil, err
	}
}

// token returns the token of the task that waits for the item, if one does.
func (it *item) token() string { return taskToken(it.content) }

// failTask ends a Step Functions task whose job was not accepted.
func failTask(ctx context.Context, announcer engine.Announcer, token string, why error) error {
	if announcer == nil || token == "" {
		return nil
	}
	result := job.Result{State: job.Dead, Error: &job.Failure{Code: codeOf(why), Message: why.Error()}}
	return announcer.Announce(ctx, nil, token, result, digest(token), "")
}

func codeOf(why error) string {
	if errors.Is(why, errUnmatched) {
		return "unmatched"
	}
	return "invalid_job"
}

var errOtherTask = errors.New("a job with this id is under way, and will not answer this task")

// answerDuplicateTasks answers each Step Functions task whose job is known already. The
// job's record has another token or none, so nothing else would ever answer the task.
// It gets the job's result if there is one, and otherwise fails. Its job is then given
// the token that is on record.
func (in *Intake) answerDuplicateTasks(ctx context.Context, jobs []job.Job) error {
	for i := range jobs {
		j := &jobs[i]
		if j.TaskToken == "" || in.announcer == nil {
			continue
		}
		record, err := in.engine.Jobs.Find(ctx, j.Ref())
		switch {
		case errors.Is(err, engine.ErrNotFound):
			continue
		case err != nil:
			return err
		case record.TaskToken != j.TaskToken && record.Digest == j.Digest(): // other content is a conflict
			if err := in.answerTask(ctx, j.TaskToken, record); err != nil {
				return err
			}
			j.TaskToken = record.TaskToken
		}
	}
	return nil
}

func (in *Intake) answerTask(ctx context.Context, token string, record *jobstore.Record) error {
	if !record.State.Finished() {
		return failTask(ctx, in.announcer, token, errOtherTask)
	}
	result, err := in.engine.Jobs.Result(ctx, record)
	if err != nil {
		return err
	}
	return in.announcer.Announce(ctx, nil, token, result, digest(token), "")
}

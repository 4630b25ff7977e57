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
		for _, a := range announcers {
			for i := range items {
				// The announcer bounds the time. If it fails, the letter says so.
				err = errors.Join(err, failTask(context.Background(), a, items[i].token(), err))
			}
		}
		return nil, err
	}
}

// token returns the token of the task that waits for the item, if one does.
func (it *item) token() string { return taskToken(it.content) }

// failTask ends a Step Functions task whose job was not accepted.
func failTask(ctx context.Context, a engine.Announcer, token string, why error) error {
	if a == nil || token == "" {
		return nil
	}
	result := job.Result{State: job.Dead, Error: &job.Failure{Code: codeOf(why), Message: why.Error()}}
	return a.Announce(ctx, nil, token, result, digest(token), "")
}

func codeOf(why error) string {
	if errors.Is(why, errUnmatched) {
		return "unmatched"
	}
	return "invalid_job"
}

var errOtherTask = errors.New("a job with this id is under way, and will not answer this task")

// answerLatecomers sees to each task whose job is known already, and so has
// another token or none. The task gets the result if there is one, and else
// fails. Its job is left with the token that is on record.
func (in *Intake) answerLatecomers(ctx context.Context, jobs []job.Job) error {
	for i := range jobs {
		j := &jobs[i]
		if j.TaskToken == "" || in.announcer == nil {
			continue
		}
		r, err := in.engine.Jobs.Find(ctx, j.Ref())
		switch {
		case errors.Is(err, engine.ErrNotFound):
		case err != nil:
			return err
		case r.TaskToken != j.TaskToken && r.Digest == j.Digest(): // other content is a conflict
			if err := in.answerWith(ctx, j.TaskToken, r); err != nil {
				return err
			}
			j.TaskToken = r.TaskToken
		}
	}
	return nil
}

func (in *Intake) answerWith(ctx context.Context, token string, r *jobstore.Record) error {
	if !r.State.Finished() {
		return failTask(ctx, in.announcer, token, errOtherTask)
	}
	result, err := in.engine.Jobs.Result(ctx, r)
	if err != nil {
		return err
	}
	return in.announcer.Announce(ctx, nil, token, result, digest(token), "")
}

package engine

import (
	"errors"
	"strconv"
	"time"

	"github.com/sluice/sluice/internal/job"
	"github.com/sluice/sluice/internal/jobstore"
	"github.com/sluice/sluice/internal/queue"
)

// load opens t's message and finds its job's record. An error means that another
// delivery may do better; a message that none could use gets t.unusable instead.
func (x *Executor) load(t *task) error {
	if t.answer != nil {
		return nil // it was loaded before it was suspended
	}
	if t.record == nil { // a job from [Consumer.CallNow] comes with its record
		if err := x.openMessage(t); err != nil {
			return err
		}
	}
	// A redelivered message does not say why it was hidden, so each counts as having
	// its turn. A retry after a short back-off thus passes its line.
	t.hasTurn = t.envelope.Turn || t.message.Receives > 1
	t.api = x.opts.Config.APIs[t.envelope.Job.API]
	if t.api == nil {
		return nil
	}
	t.costs = t.envelope.Costs(t.api)
	if t.timeLeft == 0 {
		return nil
	}

	t.lastStart = t.since.Add(t.timeLeft - t.api.Timeout - jobstore.CommitTime)
	t.functionTimeout = x.opts.FunctionTimeout
	if t.functionTimeout == 0 || t.message.Receives >= maxReceives {
		// One invocation may have started late. If all do, the setting is wrong.
		t.functionTimeout = t.timeLeft + time.Second
	}
	return nil
}

func (x *Executor) openMessage(t *task) error {
	env, err := jobstore.OpenEnvelope(t.message.Body)
	switch {
	case errors.Is(err, jobstore.ErrForeign):
		return x.adopt(t)
	case errors.Is(err, jobstore.ErrLaterFormat):
		return err // a deploy is under way, and a newer worker will take it
	case err != nil:
		t.unusable = jobstore.NewFailure(jobstore.CodeUnreadable, err.Error())
		return nil
	}
	t.envelope = env
	t.record, err = x.opts.Store.RecordFor(t.workCtx, &t.message, &t.envelope, x.opts.Config.APIs[env.Job.API])
	return err
}

// adopt accepts the jobs in a message that was sent straight to the queue. One job
// goes on as this task. Several are submitted, and the task is left without a record.
func (x *Executor) adopt(t *task) error {
	jobs, err := x.opts.Adopt(t.message)
	if err != nil {
		t.unusable = jobstore.NewFailure(jobstore.CodeUnreadable, err.Error())
		return nil
	}
	nameAfterMessage(jobs, t.message.ID)

	if len(jobs) == 1 {
		err = x.adoptOne(t, &jobs[0])
	} else {
		_, err = x.producer.Submit(t.workCtx, jobs, Submission{})
	}
	if isRejection(err) {
		t.unusable = jobstore.NewFailure(jobstore.CodeInvalid, err.Error())
		return nil
	}
	return err
}

// nameAfterMessage fills in the missing ids, so that another delivery of the
// message makes no second job.
func nameAfterMessage(jobs []job.Job, messageID string) {
	for i := range jobs {
		if jobs[i].ID != "" {
			continue
		}
		jobs[i].ID = messageID
		if len(jobs) > 1 {
			jobs[i].ID += "-" + strconv.Itoa(i)
		}
	}
}

func (x *Executor) adoptOne(t *task, j *job.Job) error {
	acceptErr := x.producer.acceptInto(t, j, jobstore.RedriveOf(&t.message), "")
	if acceptErr == nil || t.message.Receives <= 1 {
		return acceptErr
	}

	// An earlier delivery may have recorded a job that is now refused. The task
	// then goes on with that record, so that it comes to an end too.
	r, err := x.opts.Store.Record(t.workCtx, j.Ref())
	if err != nil {
		return err
	}
	if !isRejection(acceptErr) || r.Digest != j.Digest() || r.State.Finished() {
		return acceptErr
	}
	t.record = r
	t.envelope = jobstore.Envelope{Accepted: r.Accepted, Digest: r.Digest, Job: *j}
	return nil
}

func parseJobs(m queue.Message) ([]job.Job, error) {
	jobs, _, err := job.ParseBatch(m.Body)
	return jobs, err
}

package engine

import (
	"context"
	"errors"
	"slices"
	"strconv"

	"github.com/sluice/sluice/internal/config"
	"github.com/sluice/sluice/internal/gate"
	"github.com/sluice/sluice/internal/job"
	"github.com/sluice/sluice/internal/jobstore"
	"github.com/sluice/sluice/internal/parallel"
	"github.com/sluice/sluice/internal/permit"
	"github.com/sluice/sluice/internal/queue"
)

// maxRounds bounds the tries of one change when other workers keep making theirs.
const maxRounds = 16

var errContended = errors.New("other workers keep changing the job's record")

// A Submission says how jobs are submitted.
type Submission struct {
	// Trace is the submitter's W3C traceparent, for the API to see.
	Trace string
	// RetryDead starts a dead job again, with the content given now.
	RetryDead bool

	// died is like RetryDead for a redriven message, which names the one death to undo.
	died string
}

func (s Submission) revives(r *jobstore.Record) bool {
	return r.State == job.Dead && (s.RetryDead || s.died == strconv.FormatInt(int64(r.Finished), 10))
}

// A Receipt says that a job is durably queued, or has finished before.
type Receipt struct {
	job.Ref
	State job.State
}

// Submit accepts jobs, filling in each one's API and ID. With a [Rejection],
// none is accepted, unless another submitter took an id at the same moment.
// After any other error some may be, and submitting them again is safe for those
// that came with an id.
func (e *Engine) Submit(ctx context.Context, jobs []job.Job, s Submission) ([]Receipt, error) {
	// A lone job's conflict shows when it is written, which saves the read.
	if err := e.vet(ctx, jobs, s, len(jobs) > 1); err != nil {
		return nil, err
	}
	for i := range jobs {
		if jobs[i].ID == "" {
			jobs[i].ID = e.o.NewID()
		}
	}
	first, accepted := firstOfEach(jobs), e.ticks.Next(e.now(), len(jobs))
	receipts, messages := make([]Receipt, len(jobs)), make([]queue.Outgoing, len(jobs))
	failure := parallel.Each(len(jobs), func(i int) error {
		j := &jobs[i]
		if first[j.Ref()] != i {
			return nil
		}
		r, err := e.accept(ctx, j, accepted+gate.Instant(i), s)
		if errors.Is(err, ErrConflict) {
			return &Rejection{Index: i, Err: err}
		} else if err != nil {
			return err
		}
		receipts[i] = Receipt{Ref: r.Ref, State: r.State}
		// A known job is sent again, in case its first submitter died in between.
		if !r.State.Finished() || r.HasPendingDelivery() {
			env, err := e.wrap(ctx, j, e.o.Config.APIs[j.API], r, s.Trace)
			if err != nil {
				return err
			}
			messages[i] = queue.Outgoing{Body: env.encode(), Group: group(r.Ref)}
		}
		return nil
	})
	messages = slices.DeleteFunc(messages, func(m queue.Outgoing) bool { return m.Body == nil })
	if err := errors.Join(e.o.Queue.Send(ctx, messages), e.o.Store.Records.Sync(ctx)); err != nil {
		return nil, err
	}
	if failure != nil {
		return nil, failure
	}
	for i := range jobs {
		receipts[i] = receipts[first[jobs[i].Ref()]]
	}
	return receipts, nil
}

// Validate returns the error that [Engine.Submit] would, and accepts nothing.
func (e *Engine) Validate(ctx context.Context, jobs []job.Job, s Submission) error {
	return e.vet(ctx, jobs, s, true)
}

func (e *Engine) vet(ctx context.Context, jobs []job.Job, s Submission, lookUp bool) error {
	for i := range jobs {
		if _, err := e.admit(&jobs[i]); err != nil {
			return &Rejection{Index: i, Err: err}
		}
	}
	if !lookUp {
		return nil
	}
	first := firstOfEach(jobs)
	return parallel.Each(len(jobs), func(i int) error {
		j := &jobs[i]
		if j.ID == "" {
			return nil
		}
		if twin := first[j.Ref()]; twin != i && jobs[twin].Digest() != j.Digest() {
			return &Rejection{Index: i, Err: conflict("id %q is used twice, with different content", j.ID)}
		}
		r, err := e.o.Store.Record(ctx, j.Ref())
		if err == nil && r.State != "" {
			if err := s.clash(r, j.Digest()); err != nil {
				return &Rejection{Index: i, Err: err}
			}
		}
		return err
	})
}

func (e *Engine) admit(j *job.Job) (*config.API, error) {
	api, err := e.o.Config.Admit(j)
	if err == nil {
		err = CheckTimeout(api, e.o.FunctionTimeout)
	}
	if err == nil {
		err = e.checkSize(j)
	}
	return api, err
}

func firstOfEach(jobs []job.Job) map[job.Ref]int {
	first := make(map[job.Ref]int, len(jobs))
	for i := range slices.Backward(jobs) {
		first[jobs[i].Ref()] = i
	}
	return first
}

// clash returns the conflict, if any, between a known job and new content for its id.
func (s Submission) clash(known *jobstore.Record, digest string) error {
	if known.Digest == digest || s.revives(known) {
		return nil
	}
	return conflict("id %q belongs to a job with other content, which is %s", known.ID, known.State)
}

// accept records a job, or returns the record that its id has already.
func (e *Engine) accept(ctx context.Context, j *job.Job, at gate.Instant, s Submission) (*jobstore.Record, error) {
	digest, known := j.Digest(), &jobstore.Record{}
	for range maxRounds {
		next := e.newRecord(j, digest, at)
		if known.State != "" {
			if err := s.clash(known, digest); err != nil {
				return nil, err
			}
			if !s.revives(known) {
				return known, nil
			}
			if known.Digest == digest {
				next = revived(known, next, at)
			}
		}
		next.Rev = known.Rev
		var saved bool
		var err error
		if known, saved, err = e.o.Store.Save(ctx, next); saved || err != nil {
			return known, err
		}
	}
	return nil, errContended
}

// newRecord returns a job's record as it is first stored.
func (e *Engine) newRecord(j *job.Job, digest string, accepted gate.Instant) *jobstore.Record {
	r := &jobstore.Record{
		Ref: j.Ref(), State: job.Queued, Digest: digest, Accepted: accepted, Urgent: j.Urgent,
		Metadata: j.Metadata, Notify: j.Notify, TaskToken: j.TaskToken,
	}
	if !j.NotBefore.IsZero() {
		r.Until = gate.At(j.NotBefore)
	}
	if api := e.o.Config.APIs[j.API]; api != nil {
		r.Endpoint = permit.Endpoint(api, j.Key, j.Method, j.Path)
		if j.Notify == nil {
			r.Notify = api.Notify
		}
	}
	return r
}

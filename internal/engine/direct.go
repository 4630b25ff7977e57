package engine

import (
	"context"
	"time"

	"github.com/sluice/sluice/internal/job"
	"github.com/sluice/sluice/internal/jobstore"
	"github.com/sluice/sluice/internal/queue"
	"github.com/sluice/sluice/internal/schedule"
)

// CallNow accepts a job and makes its call at once if no job is waiting ahead
// of it and the gate has a slot. It returns the job's record. If that is not
// finished, the job is durably queued.
func (e *Engine) CallNow(ctx context.Context, j *job.Job, s Submission) (*jobstore.Record, error) {
	if j.ID == "" {
		j.ID = e.o.NewID()
	}
	// A caller that hangs up must not turn a call into an unknown outcome.
	work := context.WithoutCancel(ctx)
	deadline, limited := ctx.Deadline()
	if limited {
		var cancel context.CancelFunc
		work, cancel = context.WithDeadline(work, deadline.Add(-lastWord))
		defer cancel()
	}
	var settled bool
	t := &task{ctx: ctx, work: work, done: func(acknowledge bool) { settled = acknowledge }}
	if err := e.acceptTask(t, j, s); err != nil {
		return nil, err
	}
	t.api = e.o.Config.APIs[j.API]
	t.costs = t.env.costs(t.api)
	if limited {
		t.lastStart = e.now().Add(time.Until(deadline) - t.api.Timeout - wrapUp)
	}

	for calls, again := 0, e.screen(t) && e.noneAhead(t); again && calls <= maxRedirects && t.inTime(e.now()); calls++ {
		p, _, _ := e.take(t) // if the store is down, the job waits
		again = p != nil && e.attempt(t, p, func() {})
	}
	if settled {
		return t.record, e.o.Store.Records.Sync(work) // it may have been parked
	}
	message := queue.Outgoing{Body: t.parkedMessage(false), Group: group(j.Ref())}
	if err := e.o.Queue.Send(work, []queue.Outgoing{message}); err != nil {
		return nil, err
	}
	return t.record, e.o.Store.Records.Sync(work)
}

func (e *Engine) noneAhead(t *task) bool {
	ahead, err := e.anyWaiting(t.work, t.record.Line())
	return err == nil && !ahead
}

// anyWaiting reports whether jobs wait in a line, here or anywhere.
func (e *Engine) anyWaiting(ctx context.Context, id schedule.ID) (bool, error) {
	if e.inLane(id) > 0 {
		return true, nil
	}
	l, err := e.o.Store.Line(ctx, id)
	return err == nil && (l.Parked() || !l.Idle(e.now())), err
}

// Backlog counts, roughly, the jobs that wait in a line: parked, booked or here.
func (e *Engine) Backlog(ctx context.Context, id schedule.ID) (int, error) {
	l, err := e.o.Store.Line(ctx, id)
	if err != nil {
		return 0, err
	}
	parked, err := e.o.Store.CountParked(ctx, id)
	if e.o.Host.Resident {
		return parked + e.inLane(id), err
	}
	return parked + l.Booked(e.now()), err
}

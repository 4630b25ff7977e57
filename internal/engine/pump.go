package engine

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/sluice/sluice/internal/jobstore"
	"github.com/sluice/sluice/internal/parallel"
	"github.com/sluice/sluice/internal/queue"
	"github.com/sluice/sluice/internal/schedule"
)

const (
	// dueBatch is how many due entries the pump works on at a time. Keys share an
	// API's limit evenly within one such batch.
	dueBatch = 2000
	// sendBatch is how many jobs are sent before they are unparked, and so the
	// most that a crash sends twice.
	sendBatch = 100
	// strandedBatches bounds the receives from the stranded queue in one run.
	strandedBatches = 100
	strandedHiding  = 2 * time.Minute
)

// Pump sends back to the queue the parked jobs whose turn is within the horizon.
// Its work grows with what is due. It may die at any point, or run twice at once.
//
// With everyLine it also looks at the lines that are not due, as it should after
// the configuration may have changed.
func (e *Engine) Pump(ctx context.Context, everyLine bool) error {
	if !e.o.Host.Resident {
		e.forgetOrders() // a resume has woken its lines, which must not go back to sleep
	}
	now := e.now()
	until := now
	if everyLine {
		until = now.Add(e.o.Host.Recheck + e.o.Host.Horizon)
	}
	var errs []error
	var lines []schedule.ID
	var jobs []jobstore.Parked
	flush := func() {
		errs = append(errs, e.pumpLines(ctx, lines), e.pumpJobs(ctx, jobs))
		lines, jobs = nil, nil
	}
	for due, err := range e.o.Store.Due(ctx, until) {
		switch {
		case err != nil:
			errs = append(errs, err)
		case due.IsLine:
			lines = append(lines, due.Line)
		case due.Job.Wake <= now:
			jobs = append(jobs, due.Job)
		}
		if len(lines)+len(jobs) == dueBatch {
			flush()
		}
	}
	flush()
	return errors.Join(append(errs, e.buryStranded(ctx))...)
}

// pumpJobs sends back jobs that are parked until a time of their own.
func (e *Engine) pumpJobs(ctx context.Context, due []jobstore.Parked) error {
	err := parallel.Each(len(due), func(i int) (err error) {
		if due[i], err = e.o.Store.Fetch(ctx, due[i]); err != nil {
			due[i] = jobstore.Parked{}
		}
		return err
	})
	now := e.now()
	// The index lags, so some have gone or been parked anew.
	due = slices.DeleteFunc(due, func(p jobstore.Parked) bool { return p.Wake == 0 || p.Wake > now })
	return errors.Join(err, e.release(ctx, due, func(i int) (string, time.Duration) {
		env, _ := openEnvelope(due[i].Value) // the consumer deals with one that is damaged
		if env.Turn {
			return group(env.Job.Ref()), 0 // its time in line has run out
		}
		return group(env.Job.Ref()), due[i].Wake.Add(e.o.Host.Horizon).Sub(e.now())
	}))
}

// release sends parked jobs to the queue, and then unparks them.
func (e *Engine) release(ctx context.Context, jobs []jobstore.Parked, address func(i int) (group string, delay time.Duration)) error {
	for start := 0; start < len(jobs); start += sendBatch {
		batch := jobs[start:min(start+sendBatch, len(jobs))]
		messages := make([]queue.Outgoing, len(batch))
		for i, p := range batch {
			group, delay := address(start + i)
			messages[i] = queue.Outgoing{Body: p.Value, Group: group, Delay: max(0, delay)}
		}
		if err := e.o.Queue.Send(ctx, messages); err != nil {
			return err
		}
		if err := e.o.Store.Unpark(ctx, batch); err != nil {
			return err
		}
	}
	return nil
}

// wakeLines makes the pump look at an API's lines on its next run.
func (e *Engine) wakeLines(ctx context.Context, api string) error {
	lines, err := e.parkedLines(ctx)
	lines = slices.DeleteFunc(lines, func(id schedule.ID) bool { return id.API != api })
	err = errors.Join(err, parallel.Each(len(lines), func(i int) error { return e.o.Store.WakeLine(ctx, lines[i]) }))
	signal(e.hungry)
	return err
}

// parkedLines lists the lines in which jobs are parked.
func (e *Engine) parkedLines(ctx context.Context) (lines []schedule.ID, err error) {
	// No line sleeps for longer than Recheck, so this passes over few jobs.
	until := e.now().Add(e.o.Host.Recheck + time.Minute)
	for due, err := range e.o.Store.Due(ctx, until) {
		if err != nil {
			return nil, err
		}
		if due.IsLine {
			lines = append(lines, due.Line)
		}
	}
	return lines, nil
}

// buryStranded records as dead the jobs that the queue gave up delivering.
func (e *Engine) buryStranded(ctx context.Context) error {
	for i := 0; i < strandedBatches && e.o.Stranded != nil; i++ {
		// A long poll would be billed every minute. What a short one misses, a later run finds.
		messages, err := e.o.Stranded.Receive(ctx, 10, strandedHiding, 0)
		if err != nil || len(messages) == 0 {
			return err
		}
		var buried []string
		for _, m := range messages {
			receipt := m.Receipt
			// Without a receipt, a task leaves its message where it is.
			m.Receipt, m.Receives = "", 2
			t := &task{ctx: ctx, work: ctx, message: m, done: func(acknowledge bool) {
				if acknowledge {
					buried = append(buried, receipt)
				}
			}}
			for alive := e.read(t) && e.screen(t); alive; {
				alive = e.bury(t, codeStranded, "the queue gave up after delivering it too often without an answer from the consumer")
			}
		}
		if err := e.o.Stranded.Delete(ctx, buried); err != nil {
			return err
		}
	}
	return nil
}

package engine

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/sluice/sluice/internal/job"
	"github.com/sluice/sluice/internal/jobstore"
	"github.com/sluice/sluice/internal/parallel"
	"github.com/sluice/sluice/internal/schedule"
)

const (
	// dueBatch is how many due entries the pump works on at a time. Keys share an
	// API's limit evenly within one such batch.
	dueBatch = 2000

	// One run makes at most strandedReceives receives from the stranded queue.
	strandedReceives = 100
	strandedBatch    = 10
	strandedHiding   = 2 * time.Minute
)

// A Pump sends parked jobs back to the queue.
type Pump struct {
	opts     *Options
	executor *Executor
	limits   *Limits
	lines    *Lines
	waiter   Waiter
}

// Run sends back the parked jobs whose turn is within the horizon. Its work grows
// with what is due. It may die at any point, or run twice at once.
//
// With everyLine it also looks at the lines that are not due, as it should after
// the configuration may have changed.
func (p *Pump) Run(ctx context.Context, everyLine bool) error {
	if !p.opts.Host.LocalStores {
		// A resume in another process has woken its lines, which must not go back to
		// sleep. One in this process clears the cache itself.
		p.limits.forgetOverrides()
	}
	now := p.opts.now()
	until := now
	if everyLine {
		until = now.Add(p.opts.Host.Recheck + p.opts.Host.Horizon)
	}

	var errs []error
	var lines []schedule.ID
	var jobs []jobstore.Parked
	release := func() {
		errs = append(errs, p.releaseLines(ctx, lines))
		errs = append(errs, p.releaseJobs(ctx, jobs))
		lines = nil
		jobs = nil
	}
	for due, err := range p.opts.Store.Due(ctx, until) {
		switch {
		case err != nil:
			errs = append(errs, err)
		case due.IsLine:
			lines = append(lines, due.Line)
		case due.Job.Wake <= now:
			jobs = append(jobs, due.Job)
		}
		if len(lines)+len(jobs) == dueBatch {
			release()
		}
	}
	release()
	errs = append(errs, p.markStrandedDead(ctx))
	return errors.Join(errs...)
}

// releaseJobs sends back jobs that are due by a time of their own: the end of a
// snooze, or their deadline.
func (p *Pump) releaseJobs(ctx context.Context, due []jobstore.Parked) error {
	jobs := make([]jobstore.Parked, len(due))
	fetchErr := parallel.Each(len(due), func(i int) error {
		parked, err := p.opts.Store.Fetch(ctx, due[i])
		if err == nil {
			jobs[i] = parked
		}
		return err
	})
	// The index lags, so some have gone or been parked anew.
	now := p.opts.now()
	jobs = slices.DeleteFunc(jobs, func(parked jobstore.Parked) bool { return parked.Wake == 0 || parked.Wake > now })

	sendErr := p.lines.unpark(ctx, jobs, func(i int) (string, time.Duration) {
		// One that is damaged, or from a later release, is sent on as it is for a consumer to deal with.
		env, _ := jobstore.OpenEnvelope(jobs[i].Value)
		group := jobstore.MessageGroup(env.Job.Ref())
		if env.Turn {
			return group, 0 // it was in line, and its deadline has come
		}
		snoozedUntil := jobs[i].Wake.Add(p.opts.Host.Horizon)
		return group, snoozedUntil.Sub(p.opts.now())
	})
	return errors.Join(fetchErr, sendErr)
}

// markStrandedDead ends the jobs that the queue gave up delivering. Each is executed
// as usual, but dies where it would be called.
func (p *Pump) markStrandedDead(ctx context.Context) error {
	if p.opts.Stranded == nil {
		return nil
	}
	neverAdmit := func(*task) admission {
		const why = "the queue gave up after delivering it too often without an answer from the consumer"
		return admission{outcome: impossible, failure: job.Failure{Code: jobstore.CodeStranded, Message: why}}
	}
	for range strandedReceives {
		// A long poll would be billed every minute. What a short one misses, a later run finds.
		messages, err := p.opts.Stranded.Receive(ctx, strandedBatch, strandedHiding, 0)
		if err != nil || len(messages) == 0 {
			return err
		}
		var acknowledged []string
		for _, m := range messages {
			t := &task{waitCtx: ctx, workCtx: ctx, message: m}
			t.message.Receipt = "" // it is not the main queue's, so nothing may hide it there
			t.message.Receives = 2 // it is no first delivery, so its record must be read
			if p.executor.execute(t, neverAdmit) == acknowledge {
				acknowledged = append(acknowledged, m.Receipt)
			}
		}
		if err := p.opts.Stranded.Delete(ctx, acknowledged); err != nil {
			return err
		}
	}
	return nil
}

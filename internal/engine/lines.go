package engine

import (
	"context"
	"errors"
	"maps"
	"slices"
	"time"

	"github.com/sluice/sluice/internal/config"
	"github.com/sluice/sluice/internal/gate"
	"github.com/sluice/sluice/internal/jobstore"
	"github.com/sluice/sluice/internal/permit"
	"github.com/sluice/sluice/internal/queue"
	"github.com/sluice/sluice/internal/schedule"
)

const (
	// maxReceives is how often a message is delivered before it is parked rather than
	// hidden again. That starts its count again, so the queue never gives up on it.
	maxReceives = 8
	// unparkBatch is how many jobs are sent before they are unparked, and so the most
	// that a crash sends twice.
	unparkBatch = 100
	// maxBusyKeys bounds the gates that are read before a call can go, at one request each.
	maxBusyKeys = 5000
)

// deliveryRetry spaces out the deliveries of a message whose store keeps failing.
var deliveryRetry = config.Retry{Backoff: time.Second, MaxBackoff: 15 * time.Minute}

// Lines moves the messages of waiting jobs between the queue and the job store, and
// says how many wait.
type Lines struct {
	opts   *Options
	lanes  *Lanes
	waiter Waiter
}

// hide leaves the tasks' messages in the queue, each out of sight for its wait.
func (ln *Lines) hide(tasks []*task, waits []time.Duration) disposition {
	if len(tasks) == 0 {
		return redeliver
	}
	var changes []queue.VisibilityChange
	for i, t := range tasks {
		if t.message.Receipt != "" {
			changes = append(changes, queue.VisibilityChange{Receipt: t.message.Receipt, For: max(0, waits[i])})
		}
	}
	if err := ln.opts.Queue.Hide(tasks[0].workCtx, changes); err != nil {
		ln.opts.Log.Warn("could not hide messages; they come back when their visibility timeout ends", "error", err)
	}
	return redeliver
}

// redeliverNow has the queue deliver at once the messages of tasks that have been
// taken out of their lanes.
func (ln *Lines) redeliverNow(tasks []*task) {
	postpone(tasks, ln.hide(tasks, make([]time.Duration, len(tasks))))
}

// retryDelivery lets go of tasks for which a store has failed. That spends no attempt.
func (ln *Lines) retryDelivery(cause error, tasks ...*task) disposition {
	if len(tasks) > 0 && tasks[0].waitCtx.Err() == nil {
		ln.opts.Log.Warn("jobs will be tried again", "jobs", len(tasks), "message", tasks[0].message.ID, "error", cause)
	}
	waits := make([]time.Duration, len(tasks))
	for i, t := range tasks {
		waits[i] = jobstore.Backoff(deliveryRetry, t.message.Receives, permit.Jitter(t.message.ID))
	}
	return ln.hide(tasks, waits)
}

// snooze lets go of a task until a time of its own, outside any line.
func (ln *Lines) snooze(t *task, until gate.Instant) disposition {
	horizon := ln.opts.Host.Horizon
	wait := until.Sub(ln.opts.now())
	if wait <= horizon && t.message.Receives < maxReceives {
		return ln.hide([]*task{t}, []time.Duration{wait})
	}
	// The pump sends it a horizon early, and the queue keeps it back for the rest.
	if err := ln.opts.Store.ParkUntil(t.workCtx, t.record, t.nextMessage(false), until.Add(-horizon)); err != nil {
		return ln.retryDelivery(err, t)
	}
	return acknowledge
}

// park moves tasks of one line from the queue to the job store.
func (ln *Lines) park(tasks []*task) disposition {
	if len(tasks) == 0 {
		return acknowledge
	}
	jobs := make([]jobstore.Parked, len(tasks))
	anyHadTurn := false
	for i, t := range tasks {
		jobs[i] = jobstore.InLine(t.record, t.nextMessage(true), t.expiry())
		anyHadTurn = anyHadTurn || t.hasTurn
	}
	ctx := tasks[0].workCtx
	id := tasks[0].record.Line()
	err := ln.opts.Store.Park(ctx, id, jobs)
	if err == nil && anyHadTurn {
		// The pump let the line sleep believing that this turn would be used.
		err = ln.opts.Store.WakeLine(ctx, id)
	}
	if err != nil {
		return ln.retryDelivery(err, tasks...)
	}
	return acknowledge
}

// unpark sends parked jobs to the queue, and then removes them from the job store.
// address gives the group and the delay of the i-th, just before it is sent.
func (ln *Lines) unpark(ctx context.Context, jobs []jobstore.Parked, address func(i int) (group string, delay time.Duration)) error {
	sent := 0
	for batch := range slices.Chunk(jobs, unparkBatch) {
		messages := make([]queue.Outgoing, len(batch))
		for i, parked := range batch {
			group, delay := address(sent + i)
			messages[i] = queue.Outgoing{Body: parked.Value, Group: group, Delay: max(0, delay)}
		}
		if err := ln.opts.Queue.Send(ctx, messages); err != nil {
			return err
		}
		if err := ln.opts.Store.Unpark(ctx, batch); err != nil {
			return err
		}
		sent += len(batch)
	}
	return nil
}

// WithParkedJobs lists the lines in which jobs are parked.
func (ln *Lines) WithParkedJobs(ctx context.Context) ([]schedule.ID, error) {
	// No line sleeps for longer than Recheck, so this passes over few snoozed jobs.
	until := ln.opts.now().Add(ln.opts.Host.Recheck + time.Minute)
	var ids []schedule.ID
	for due, err := range ln.opts.Store.Due(ctx, until) {
		if err != nil {
			return nil, err
		}
		if due.IsLine {
			ids = append(ids, due.Line)
		}
	}
	return ids, nil
}

func (ln *Lines) withParkedJobsOf(ctx context.Context, api string) ([]schedule.ID, error) {
	ids, err := ln.WithParkedJobs(ctx)
	return slices.DeleteFunc(ids, func(id schedule.ID) bool { return id.API != api }), err
}

// WakeLines has an API's waiting jobs ask the gate again, as they should after a
// change that lets more calls through.
func (ln *Lines) WakeLines(ctx context.Context, api string) error {
	parked, listErr := ln.withParkedJobsOf(ctx, api)
	return errors.Join(listErr, ln.waiter.wake(ctx, api, parked))
}

// Backlog counts, roughly, the jobs that wait in a line, wherever they do.
func (ln *Lines) Backlog(ctx context.Context, id schedule.ID) (int, error) {
	line, err := ln.opts.Store.Line(ctx, id)
	if err != nil {
		return 0, err
	}
	parked, err := ln.opts.Store.CountParked(ctx, id)
	return parked + ln.waiter.countNotParked(line), err
}

// anyWaiting reports whether jobs wait in a line, here or anywhere.
func (ln *Lines) anyWaiting(ctx context.Context, id schedule.ID) (waiting bool, err error) {
	if ln.lanes.waiting(id) > 0 {
		return true, nil
	}
	line, err := ln.opts.Store.Line(ctx, id)
	if err != nil {
		return false, err
	}
	return line.Parked() || !line.Idle(ln.opts.now()), nil
}

// busyKeys lists an API's keys that have jobs parked, or waiting in this process.
func (ln *Lines) busyKeys(ctx context.Context, api string) ([]string, error) {
	parked, err := ln.withParkedJobsOf(ctx, api)
	if err != nil {
		return nil, err
	}
	busy := map[string]bool{}
	for _, id := range parked {
		busy[id.Key] = true
	}
	for _, l := range ln.lanes.of(api) {
		busy[l.id.key] = true
	}
	keys := slices.Sorted(maps.Keys(busy))
	return keys[:min(len(keys), maxBusyKeys)], nil
}

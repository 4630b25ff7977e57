package engine

import (
	"context"
	"slices"
	"time"

	"github.com/sluice/sluice/internal/gate"
	"github.com/sluice/sluice/internal/jobstore"
	"github.com/sluice/sluice/internal/permit"
	"github.com/sluice/sluice/internal/queue"
	"github.com/sluice/sluice/internal/schedule"
)

const (
	// maxReceives is how often a message is delivered before it is parked or sent anew
	// rather than hidden. That starts its count again, so the queue never gives up on it.
	maxReceives = 8
	// unparkBatch is how many jobs are sent before they are unparked, and so the most
	// that a crash sends twice.
	unparkBatch = 100
)

// hide has tasks come back through the queue, each after its wait. They have either all
// come in messages, or all in a page.
func (ln *Lines) hide(tasks []*task, wait func(*task) time.Duration) disposition {
	if len(tasks) == 0 {
		return redeliver
	}
	if tasks[0].parked != nil {
		return ln.resend(tasks, wait)
	}
	var changes []queue.VisibilityChange
	for _, t := range tasks {
		if t.message.Receipt != "" {
			changes = append(changes, queue.VisibilityChange{Receipt: t.message.Receipt, For: max(0, wait(t))})
		}
	}
	if err := ln.opts.Queue.Hide(tasks[0].workCtx, changes); err != nil {
		ln.opts.Log.Warn("could not hide messages; they come back when their visibility timeout ends", "error", err)
	}
	return redeliver
}

// resend has tasks come back in new messages, each after its wait.
func (ln *Lines) resend(tasks []*task, wait func(*task) time.Duration) disposition {
	messages := make([]queue.Outgoing, len(tasks))
	for i, t := range tasks {
		messages[i] = queue.Outgoing{Body: t.message.Body, Delay: max(0, wait(t))}
		if t.record != nil {
			messages[i].Body = t.nextMessage(false)
			messages[i].Group = jobstore.MessageGroup(t.record.Ref)
		}
	}
	if err := ln.opts.Queue.Send(tasks[0].workCtx, messages); err != nil {
		ln.opts.Log.Warn("could not send jobs to the queue, so they stay where they are", "error", err)
		return redeliver
	}
	return acknowledge
}

// redeliverNow lets go of tasks that have been taken out of their lanes, so that another
// worker has them at once.
func (ln *Lines) redeliverNow(tasks []*task) {
	delivered, inPage := splitBySource(tasks)
	postpone(delivered, ln.hide(delivered, func(*task) time.Duration { return 0 }))
	postpone(inPage, redeliver)
}

// splitBySource separates the tasks that came in messages from those that came in a page.
func splitBySource(tasks []*task) (delivered, inPage []*task) {
	for _, t := range tasks {
		if t.parked == nil {
			delivered = append(delivered, t)
		} else {
			inPage = append(inPage, t)
		}
	}
	return delivered, inPage
}

// retryDelivery lets go of tasks, as [Lines.hide] takes them, for which a store has failed.
// That spends no attempt. A job of a page goes to the queue, so that one which always fails
// this way holds up no other.
func (ln *Lines) retryDelivery(cause error, tasks ...*task) disposition {
	if len(tasks) > 0 && tasks[0].waitCtx.Err() == nil {
		ln.opts.Log.Warn("jobs will be tried again", "jobs", len(tasks), "message", tasks[0].message.ID, "error", cause)
	}
	return ln.hide(tasks, func(t *task) time.Duration { return redeliveryWait(&t.message) })
}

// retryAll ends suspended tasks for which a store has failed.
func (ln *Lines) retryAll(cause error, tasks []*task) {
	delivered, inPage := splitBySource(tasks)
	postpone(delivered, ln.retryDelivery(cause, delivered...))
	postpone(inPage, ln.retryDelivery(cause, inPage...))
}

// redeliveryWait spaces out the deliveries of a message whose store keeps failing. It grows
// by a second each time, so that work resumes soon after an outage, and yet the queue's
// thousand deliveries last for days.
func redeliveryWait(m *queue.Message) time.Duration {
	const longest = 15 * time.Minute
	seconds := float64(m.Receives) * (1 + permit.Jitter(m.ID)/2)
	return min(time.Duration(seconds*float64(time.Second)), longest)
}

// snooze lets go of a task until a time of its own, outside any line.
func (ln *Lines) snooze(t *task, until gate.Instant) disposition {
	horizon := ln.opts.Host.Horizon
	wait := func(*task) time.Duration { return until.Sub(ln.opts.now()) }
	if wait(t) <= horizon {
		if t.message.Receives < maxReceives {
			return ln.hide([]*task{t}, wait)
		}
		return ln.resend([]*task{t}, wait)
	}
	// The pump sends it a horizon early, and the queue keeps it back for the rest.
	if err := ln.opts.Store.ParkUntil(t.workCtx, t.record, t.nextMessage(false), until.Add(-horizon)); err != nil {
		return ln.retryDelivery(err, t)
	}
	return acknowledge
}

// hideInLine ends suspended tasks by hiding them until an instant. The line records that,
// so that newcomers park behind them.
func (ln *Lines) hideInLine(line *jobstore.Line, tasks []*task, until gate.Instant) {
	_, err := ln.change(tasks[0].workCtx, line, func(line *jobstore.Line) error {
		line.Hide(len(tasks), until)
		return nil
	})
	if err != nil {
		ln.retryAll(err, tasks)
		return
	}
	// The wait is rounded down. A job that is a little early sleeps, but one that is a
	// little late leaves quota unused.
	wait := until.Sub(ln.opts.now()).Truncate(time.Second)
	postpone(tasks, ln.hide(tasks, func(*task) time.Duration { return wait }))
}

// park ends suspended tasks of one line by having them wait in the job store.
func (ln *Lines) park(tasks []*task) {
	var inPlace, moving []*task
	var jobs []jobstore.Parked
	for _, t := range tasks {
		parked := t.asParked()
		if t.isParkedAs(parked) {
			inPlace = append(inPlace, t)
		} else {
			moving = append(moving, t)
			jobs = append(jobs, parked)
		}
	}
	postpone(inPlace, redeliver)
	if len(moving) == 0 {
		return
	}
	if err := ln.moveToLine(moving, jobs); err != nil {
		ln.retryAll(err, moving)
		return
	}
	postpone(moving, acknowledge)
}

// moveToLine parks the jobs of tasks in their line, and removes what an earlier delivery has left
// of them in a rotation. A job that waited in both would be given two slots, and leave one unused.
func (ln *Lines) moveToLine(tasks []*task, jobs []jobstore.Parked) error {
	ctx := tasks[0].workCtx
	// Only an entry that was there beforehand is sure to be a second copy.
	entries, err := ln.entriesOfRedelivered(tasks)
	if err != nil {
		return err
	}
	if err := ln.parkJobs(ctx, tasks[0].record.Line(), jobs); err != nil {
		return err
	}
	return ln.opts.Store.Unpark(ctx, entries)
}

// entriesOfRedelivered returns what an earlier delivery of tasks of one line has left in a rotation.
func (ln *Lines) entriesOfRedelivered(tasks []*task) ([]jobstore.Parked, error) {
	var records []*jobstore.Record
	for _, t := range tasks {
		if t.parked == nil && t.message.Receives > 1 {
			records = append(records, t.record)
		}
	}
	if len(records) == 0 {
		return nil, nil
	}
	return ln.opts.Store.EntryOfAny(tasks[0].workCtx, records...)
}

// parkJobs puts jobs in a line, and sees to it that someone will come for them.
func (ln *Lines) parkJobs(ctx context.Context, id schedule.ID, jobs []jobstore.Parked) error {
	if err := ln.opts.Store.Park(ctx, id, jobs); err != nil {
		return err
	}
	return ln.open(ctx, id, func(line *jobstore.Line) { line.Uncover(jobs) })
}

// parkInRotation is [Lines.park] for tasks that wait for what binds all keys, when no job of
// their line is waiting. The first waits in the rotation itself.
func (ln *Lines) parkInRotation(rotation schedule.ID, tasks []*task) {
	first := tasks[0]
	if first.parked != nil {
		ln.park(tasks)
		return
	}
	entered, err := ln.opts.Store.EnterJob(first.workCtx, rotation, first.record.Line(), first.asParked())
	if err == nil {
		// Whoever entered a job before may have died before opening the rotation.
		err = ln.openRotation(first.workCtx, rotation, first.record.Urgent)
	}
	if err != nil {
		ln.retryAll(err, tasks)
		return
	}
	if entered {
		postpone(tasks[:1], acknowledge)
		tasks = tasks[1:]
	}
	ln.park(tasks)
}

// unpark sends a message for each parked item, and then removes it from the job store.
// message makes the i-th, just before it is sent.
func (ln *Lines) unpark(ctx context.Context, items []jobstore.Parked, message func(i int) queue.Outgoing) error {
	sent := 0
	for batch := range slices.Chunk(items, unparkBatch) {
		messages := make([]queue.Outgoing, len(batch))
		for i := range batch {
			messages[i] = message(sent + i)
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

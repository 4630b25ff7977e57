package engine

import (
	"context"
	"slices"
	"time"

	"github.com/sluice/sluice/internal/parallel"
	"github.com/sluice/sluice/internal/queue"
)

// responseReserve is kept free before a deadline, for the answer to reach the caller.
const responseReserve = 250 * time.Millisecond

// A Consumer has the [Executor] run the messages that a queue delivers.
type Consumer struct {
	opts       *Options
	executor   *Executor
	dispatcher *dispatcher
	producer   *Producer
	limits     *Limits
	lanes      *Lanes
	lines      *Lines
}

// Consume works on a batch until each message is dealt with or has to wait for
// longer than is worth staying. It returns the ids of the messages that must stay
// in the queue, which are Lambda's batchItemFailures, and does so before ctx's deadline.
func (c *Consumer) Consume(ctx context.Context, messages []queue.Message) (keep []string) {
	workCtx, cancel := context.WithCancel(ctx)
	defer cancel()
	if deadline, ok := ctx.Deadline(); ok {
		workCtx, cancel = context.WithDeadline(workCtx, deadline.Add(-responseReserve))
		defer cancel()
	}

	type ending struct {
		index  int
		result disposition
	}
	endings := make(chan ending, len(messages))
	go c.start(workCtx, workCtx, messages, func(i int, result disposition) {
		endings <- ending{i, result}
	})

	// A message that is not done by the deadline is redelivered.
	results := slices.Repeat([]disposition{redeliver}, len(messages))
collect:
	for range messages {
		select {
		case end := <-endings:
			results[end.index] = end.result
		case <-workCtx.Done():
			break collect
		}
	}
	for i, m := range messages {
		if results[i] == redeliver && !slices.Contains(keep, m.ID) {
			keep = append(keep, m.ID)
		}
	}
	return keep
}

// start executes messages, and calls done once for each. It returns when each is
// either done or has a place to wait.
//
// The jobs that need a permit are placed together, so that they keep their order,
// and so that a line is read and written once for the whole batch.
func (c *Consumer) start(waitCtx, workCtx context.Context, messages []queue.Message, done func(i int, result disposition)) {
	var timeLeft time.Duration
	if deadline, ok := workCtx.Deadline(); ok {
		timeLeft = time.Until(deadline)
	}
	waiting := make([]*task, len(messages))
	_ = parallel.Each(len(messages), func(i int) error {
		t := &task{
			waitCtx:  waitCtx,
			workCtx:  queue.WithMessage(workCtx, messages[i].ID),
			message:  messages[i],
			timeLeft: timeLeft,
			since:    c.opts.now(),
		}
		needsPermit := c.runOrSuspend(t, func(result disposition) { done(i, result) })
		if needsPermit {
			waiting[i] = t
		}
		return nil
	})
	waiting = slices.DeleteFunc(waiting, func(t *task) bool { return t == nil })
	c.dispatcher.place(waiting)
}

// runOrSuspend runs t until it is done, and then calls done, or until it needs a permit.
// The caller must then hand t to the dispatcher, which resumes it.
func (c *Consumer) runOrSuspend(t *task, done func(disposition)) (needsPermit bool) {
	result := c.executor.execute(t, awaitDispatcher)
	if result != suspended {
		done(result)
		return false
	}
	t.resume = func(answer admission) {
		t.answer = &answer
		needsAnother := c.runOrSuspend(t, done)
		if needsAnother {
			// As after a throttle. The job keeps its turn, so it goes straight to its lane.
			t.hasTurn = true
			t.since = c.opts.now()
			c.lanes.add(t)
		}
	}
	return true
}

// awaitDispatcher gives the answer that t was resumed with, or else has t suspended.
func awaitDispatcher(t *task) admission {
	answer := t.answer
	if answer == nil {
		return admission{outcome: pending}
	}
	t.answer = nil
	return *answer
}

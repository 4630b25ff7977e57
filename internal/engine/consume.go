package engine

import (
	"context"
	"slices"
	"sync"
	"time"

	"github.com/sluice/sluice/internal/job"
	"github.com/sluice/sluice/internal/parallel"
	"github.com/sluice/sluice/internal/queue"
)

// lastWord is kept free before a deadline, for the answer to reach the queue.
const lastWord = 250 * time.Millisecond

// Consume works on a batch until each message is dealt with or has to wait for
// longer than is worth staying. It returns the ids of the messages that must
// stay in the queue, and does so before ctx's deadline.
func (e *Engine) Consume(ctx context.Context, messages []queue.Message) (keep []string) {
	work, cancel := context.WithCancel(ctx)
	defer cancel()
	if deadline, ok := ctx.Deadline(); ok {
		work, cancel = context.WithDeadline(work, deadline.Add(-lastWord))
		defer cancel()
	}
	type ending struct {
		index        int
		acknowledged bool
	}
	endings := make(chan ending, len(messages))
	go e.start(work, work, messages, func(i int, acknowledge bool) { endings <- ending{i, acknowledge} })

	acknowledged := make([]bool, len(messages))
	for left := len(messages); left > 0; left-- {
		select {
		case end := <-endings:
			acknowledged[end.index] = end.acknowledged
		case <-work.Done():
			left = 0
		}
	}
	for i, m := range messages {
		if !acknowledged[i] && !slices.Contains(keep, m.ID) {
			keep = append(keep, m.ID)
		}
	}
	return keep
}

// start returns once each message has its place: in a lane, or dealt with.
func (e *Engine) start(ctx, work context.Context, messages []queue.Message, done func(i int, acknowledge bool)) {
	budget := time.Duration(0)
	if deadline, ok := work.Deadline(); ok {
		budget = time.Until(deadline)
	}
	ready := make([]*task, len(messages))
	_ = parallel.Each(len(messages), func(i int) error {
		var once sync.Once
		t := &task{ctx: ctx, work: queue.WithMessage(work, messages[i].ID), message: messages[i], since: e.now()}
		t.done = func(acknowledge bool) { once.Do(func() { done(i, acknowledge) }) }
		e.guard(t, func() {
			if e.read(t) && e.fit(t, budget) && e.screen(t) {
				ready[i] = t
			}
		})
		return nil
	})
	e.place(slices.DeleteFunc(ready, func(t *task) bool { return t == nil }))
}

// fit notes how late t's call may start within budget, the time that the
// invocation has. A job whose call could never fit dies, and does not circle.
func (e *Engine) fit(t *task, budget time.Duration) bool {
	if budget == 0 || t.api == nil {
		return true
	}
	t.lastStart = t.since.Add(budget - t.api.Timeout - wrapUp)
	limit := e.o.FunctionTimeout
	if limit == 0 || t.message.Receives >= maxHidings {
		// One invocation may have started late. If all do, the setting is wrong.
		limit = budget + time.Second
	}
	if err := CheckTimeout(t.api, limit); err != nil && t.record.State == job.Queued {
		return e.bury(t, codeTimeout, err.Error())
	}
	return true
}

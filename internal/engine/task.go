package engine

import (
	"context"
	"fmt"
	"runtime/debug"
	"time"

	"github.com/sluice/sluice/internal/config"
	"github.com/sluice/sluice/internal/gate"
	"github.com/sluice/sluice/internal/jobstore"
	"github.com/sluice/sluice/internal/permit"
	"github.com/sluice/sluice/internal/queue"
)

const (
	// maxHidings is how often a message is hidden before it is parked instead,
	// which starts its count of receives again.
	maxHidings = 8
	// maxQueueing is the longest that a ready message waits while consumers keep up.
	maxQueueing = 3 * time.Second
	// maxSetback caps the wait of a message whose store keeps failing.
	maxSetback = 15 * time.Minute
)

// A task is one delivery of one job. One goroutine at a time works on it, and
// it ends in exactly one call of done.
type task struct {
	// ctx ends the task's waiting. Work that has begun goes on under work.
	ctx, work context.Context
	message   queue.Message
	// done says whether the message may be deleted.
	done func(acknowledge bool)

	env    envelope
	record *jobstore.Record
	api    *config.API
	costs  map[string]int64

	// booked says that the job has had its turn since the given instant.
	booked bool
	since  gate.Instant
	// lastStart, if set, is the latest that the call can start and still end in time.
	lastStart gate.Instant
}

func (t *task) before(other *task) bool {
	if t.record.Urgent != other.record.Urgent {
		return t.record.Urgent
	}
	return t.record.Position() < other.record.Position()
}

// overdue reports whether the consumers are behind with the queue. Then turns
// would not be kept, and a consumer that sleeps holds up other keys.
func (t *task) overdue() bool { return t.message.Waited > maxQueueing }

// inTime reports whether the call could still start at an instant.
func (t *task) inTime(at gate.Instant) bool { return t.lastStart == 0 || at <= t.lastStart }

// letterBody is the message for the DLQ. A call made at once came in none, and
// holds no second copy of its body while it waits for the API.
func (t *task) letterBody() []byte {
	if t.message.Body == nil && t.record.DeadLetterPending {
		return t.env.encode()
	}
	return t.message.Body
}

// parkedMessage is the message that will bring the job back.
func (t *task) parkedMessage(turn bool) []byte {
	env := t.env
	env.Again, env.Turn = true, turn
	return env.encode()
}

// putOff lets go of a task until an instant, outside any line.
func (e *Engine) putOff(t *task, until gate.Instant) {
	wait := until.Sub(e.now())
	if wait <= e.o.Host.Horizon && t.message.Receives < maxHidings {
		e.hide([]*task{t}, func(int) time.Duration { return wait })
		return
	}
	if err := e.o.Store.ParkUntil(t.work, t.record, t.parkedMessage(false), until.Add(-e.o.Host.Horizon)); err != nil {
		e.setBack(err, t)
		return
	}
	t.done(true)
}

// setBack lets go of tasks for which a store has failed. That spends no attempt.
func (e *Engine) setBack(cause error, tasks ...*task) {
	if len(tasks) == 0 {
		return
	}
	if tasks[0].ctx.Err() == nil {
		e.o.Log.Warn("jobs will be tried again", "jobs", len(tasks), "message", tasks[0].message.ID, "error", cause)
	}
	e.hide(tasks, func(i int) time.Duration {
		m := &tasks[i].message
		return backoff(config.Retry{Backoff: time.Second, MaxBackoff: maxSetback}, m.Receives, permit.Jitter(m.ID))
	})
}

// hide ends tasks, leaving their messages in the queue for wait(i).
func (e *Engine) hide(tasks []*task, wait func(i int) time.Duration) {
	if len(tasks) == 0 {
		return
	}
	var hidings []queue.Hiding
	for i, t := range tasks {
		if t.message.Receipt != "" {
			hidings = append(hidings, queue.Hiding{Receipt: t.message.Receipt, For: max(0, wait(i))})
		}
	}
	if err := e.o.Queue.Hide(tasks[0].work, hidings); err != nil {
		e.o.Log.Warn("could not hide messages; they come back when their visibility timeout ends", "error", err)
	}
	for _, t := range tasks {
		t.done(false)
	}
}

// guard runs one task's step, so that a panic in it costs no other task.
func (e *Engine) guard(t *task, step func()) {
	defer func() {
		if cause := recover(); cause != nil {
			e.setBack(fmt.Errorf("panic: %v\n%s", cause, debug.Stack()), t)
		}
	}()
	step()
}

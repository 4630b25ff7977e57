package engine

import (
	"context"
	"time"

	"github.com/sluice/sluice/internal/gate"
	"github.com/sluice/sluice/internal/jobstore"
	"github.com/sluice/sluice/internal/parallel"
	"github.com/sluice/sluice/internal/permit"
	"github.com/sluice/sluice/internal/schedule"
)

// A residentWaiter is for a process that stays alive at no cost. Jobs wait in its
// lanes for as long as calls keep ending, and are never hidden until a turn. Those
// for which there is no room in memory, or whose wait is long, are parked.
type residentWaiter struct {
	opts  *Options
	lanes *Lanes
}

func newResidentWaiter(opts *Options, _ *Limits, lanes *Lanes) Waiter {
	return &residentWaiter{opts: opts, lanes: lanes}
}

func (w *residentWaiter) place(line *jobstore.Line, tasks []*task) (placement, error) {
	room := w.lanes.room(line.ID)
	fit := 0
	for room > 0 && fit < len(tasks) {
		room -= roomNeeded(tasks[fit].message.Body)
		fit++
	}
	return placement{lane: tasks[:fit], park: tasks[fit:]}, nil
}

func (w *residentWaiter) staysInLane(_ *task, _ int, refusal *permit.Refusal, now gate.Instant) bool {
	// The extra second keeps a job that the pump has just released from being parked again.
	return refusal.EndsOnRelease() || refusal.Until.Sub(now) <= w.opts.Host.Sleep+time.Second
}

func (w *residentWaiter) lag(*task) time.Duration { return 0 }

func (w *residentWaiter) reschedule(tasks []*task, _ *permit.Refusal) (placement, error) {
	return placement{park: tasks}, nil
}

func (w *residentWaiter) countNotParked(line *jobstore.Line) int { return w.lanes.waiting(line.ID) }

func (w *residentWaiter) wake(ctx context.Context, api string, parked []schedule.ID) error {
	for _, l := range w.lanes.of(api) {
		signal(l.wake)
	}
	err := parallel.Each(len(parked), func(i int) error {
		return w.opts.Store.WakeLine(ctx, parked[i])
	})
	signal(w.lanes.refill)
	return err
}

func (w *residentWaiter) releaseRoom(id schedule.ID) int { return w.lanes.room(id) }

// paceRelease does nothing, since jobs that come early only wait in their lane.
func (w *residentWaiter) paceRelease(*releasePlan, *permit.Forecast, int) {}

func (w *residentWaiter) releaseDelay(gate.Instant) time.Duration { return 0 }

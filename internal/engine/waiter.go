package engine

import (
	"context"
	"time"

	"github.com/sluice/sluice/internal/gate"
	"github.com/sluice/sluice/internal/jobstore"
	"github.com/sluice/sluice/internal/permit"
	"github.com/sluice/sluice/internal/schedule"
)

// A Waiter decides where a job waits for the limits. There are three places:
//
//   - in a lane of this process, from which it goes the moment there is room;
//   - hidden in the queue until its turn, which costs another delivery;
//   - parked in the job store, which costs nothing until the pump brings it back.
//
// Which is cheapest depends on the host, so there is a [lambdaWaiter] and a
// [residentWaiter].
type Waiter interface {
	// place finds places for newcomers to a line in which no job is parked.
	place(line *jobstore.Line, tasks []*task) (placement, error)
	// staysInLane reports whether t should wait out a refusal in its lane, which
	// has that many calls in flight.
	staysInLane(t *task, calls int, refusal *permit.Refusal, now gate.Instant) bool
	// lag is how much longer than the refusal a lane sleeps, with head as its first task.
	lag(head *task) time.Duration
	// reschedule finds places for tasks of one line that have left their lane.
	reschedule(tasks []*task, refusal *permit.Refusal) (placement, error)
	// countNotParked counts the jobs that wait in a line and are not parked.
	countNotParked(line *jobstore.Line) int
	// wake has an API's waiting jobs ask the gate again. parked lists its lines
	// in which jobs are parked.
	wake(ctx context.Context, api string, parked []schedule.ID) error

	// releaseRoom is how many places in its lane the pump may fill with a line's jobs.
	releaseRoom(id schedule.ID) int
	// paceRelease spaces out the turns that the pump is about to book. busyAhead
	// counts the groups of lines with several jobs that come earlier in its run.
	paceRelease(plan *releasePlan, forecast *permit.Forecast, busyAhead int)
	// releaseDelay is how long the queue keeps back a job that has this turn.
	releaseDelay(turn gate.Instant) time.Duration
}

// A placement says where each of some tasks of one line is to wait.
type placement struct {
	lane []*task
	hide []*task
	// hideFor has a time for each task in hide.
	hideFor []time.Duration
	park    []*task
}

package engine

import (
	"context"
	"math"
	"time"

	"github.com/sluice/sluice/internal/gate"
	"github.com/sluice/sluice/internal/jobstore"
	"github.com/sluice/sluice/internal/parallel"
	"github.com/sluice/sluice/internal/permit"
	"github.com/sluice/sluice/internal/schedule"
)

const (
	// maxBookings bounds the tries to book turns while others do. After them the jobs park.
	maxBookings = 3
	// staggerEach is how much a line of several jobs delays the next line in a run of
	// the pump, which spreads 200 busy keys over a minute.
	staggerEach = 300 * time.Millisecond
)

// A lambdaWaiter is for a function that is billed while it sleeps. It books each job
// a turn in its line. The job sleeps in its lane if the turn is seconds away, is
// hidden in the queue if it is within the horizon, and is parked beyond that.
type lambdaWaiter struct {
	opts   *Options
	limits *Limits
}

func newLambdaWaiter(opts *Options, limits *Limits, _ *Lanes) Waiter {
	return &lambdaWaiter{opts: opts, limits: limits}
}

func (w *lambdaWaiter) place(line *jobstore.Line, tasks []*task) (placement, error) {
	switch {
	case line.Idle(w.opts.now()):
		return placement{lane: tasks}, nil // no one is ahead, so they try the gate
	case tasks[0].queueIsBehind():
		return placement{park: tasks}, nil
	}
	return w.placeByTurn(line, tasks)
}

func (w *lambdaWaiter) staysInLane(t *task, calls int, refusal *permit.Refusal, now gate.Instant) bool {
	// A job that gives up its turn leaves a slot unused, which is worth a longer sleep.
	patience := 2 * w.opts.Host.Sleep
	waitingOnOwnCall := calls > 0 && refusal.EndsOnRelease()
	switch {
	case !t.hasTurn:
		return false // it is booked one, and comes back to the lane if that is near
	case t.queueIsBehind() && !waitingOnOwnCall:
		return false
	case refusal.EndsOnRelease():
		return now.Sub(t.since) < max(patience, refusal.Latency) && t.canStartAt(now.Add(maxPoll))
	}
	return refusal.Until.Sub(t.since) <= patience && t.canStartAt(refusal.Until.Add(maxPoll))
}

// lag lets other workers' urgent jobs wake first.
func (w *lambdaWaiter) lag(head *task) time.Duration {
	if head.record.Urgent {
		return 0
	}
	return w.opts.Host.Poll / 4
}

func (w *lambdaWaiter) reschedule(tasks []*task, refusal *permit.Refusal) (placement, error) {
	first := tasks[0]
	// Lines that run into each other at one limit leave it to the pump, which sees
	// them all, to share it out.
	sharesLimit := refusal.Shared || (refusal.CostLimited && first.record.Urgent)
	contested := first.hasTurn && sharesLimit
	if contested || first.queueIsBehind() || refusal.Cause == permit.OperatorPaused {
		return placement{park: tasks}, nil
	}
	line, err := w.opts.Store.Line(first.workCtx, first.record.Line())
	if err != nil {
		return placement{}, err
	}
	return w.placeByTurn(line, tasks)
}

// placeByTurn books turns for tasks of one line, and has each wait where that is cheapest.
func (w *lambdaWaiter) placeByTurn(line *jobstore.Line, tasks []*task) (placement, error) {
	turns, err := w.bookTurns(line, tasks)
	if err != nil {
		return placement{}, err
	}
	var where placement
	where.park = append(where.park, tasks[len(turns):]...)

	now := w.opts.now()
	for i, turn := range turns {
		t := tasks[i]
		wait := turn.Sub(now)
		switch {
		case !t.hasTurn && wait < w.opts.Host.Sleep && t.canStartAt(turn.Add(time.Second)):
			t.hasTurn = true
			t.since = turn
			where.lane = append(where.lane, t)
		case t.message.Receives < maxReceives:
			// The wait is rounded down. A job that is a little early sleeps, but one
			// that is a little late leaves quota unused.
			where.hide = append(where.hide, t)
			where.hideFor = append(where.hideFor, max(time.Second, wait.Truncate(time.Second)))
		default:
			where.park = append(where.park, t)
		}
	}
	return where, nil
}

// bookTurns books turns, in one write, for as many of tasks as are within the horizon.
func (w *lambdaWaiter) bookTurns(line *jobstore.Line, tasks []*task) ([]gate.Instant, error) {
	ctx := tasks[0].workCtx
	forKey, paused, err := w.limits.Request(ctx, tasks[0].api, line.ID.Key)
	if paused != nil || err != nil {
		return nil, err
	}
	requests := make([]*permit.Request, len(tasks)+1) // the last stays nil, and ends the list
	for i, t := range tasks {
		requests[i] = t.permitRequest(forKey)
	}

	for range maxBookings {
		if line.Parked() {
			break
		}
		forecast, err := w.limits.Forecast(ctx, forKey, ForecastMaxAge)
		if err != nil {
			return nil, err
		}
		waitlist := &schedule.Waitlist{
			Line:  line.Line,
			Gates: forecast,
			Pace:  forecast.Pace(forKey),
			Job:   func(i int) *permit.Request { return requests[i] },
		}
		now := w.opts.now()
		schedule.Plan([]*schedule.Waitlist{waitlist}, now, now.Add(w.opts.Host.Horizon))
		if len(waitlist.Turns) == 0 {
			break
		}

		line.Line = waitlist.Line
		var saved bool
		line, saved, err = w.opts.Store.SaveLine(ctx, line)
		if saved || err != nil {
			return waitlist.Turns, err
		}
	}
	return nil, nil
}

func (w *lambdaWaiter) countNotParked(line *jobstore.Line) int { return line.Booked(w.opts.now()) }

// wake has the pump come once every consumer has seen the overrides. Any sooner, a
// consumer could park the jobs again in a line that the pump, having booked their
// turns, has put back to sleep.
func (w *lambdaWaiter) wake(ctx context.Context, _ string, parked []schedule.ID) error {
	at := w.opts.now().Add(overridesMaxAge)
	return parallel.Each(len(parked), func(i int) error {
		return w.opts.Store.WakeLineAt(ctx, parked[i], at)
	})
}

// releaseRoom has no bound, since released jobs wait in the queue and not in a lane.
func (w *lambdaWaiter) releaseRoom(schedule.ID) int { return math.MaxInt }

func (w *lambdaWaiter) paceRelease(plan *releasePlan, forecast *permit.Forecast, busyAhead int) {
	plan.waitlist.Pace = forecast.Pace(plan.forKey)
	if forecast.BreakerOpen() {
		plan.maxJobs = 1 // any job but the probe would only be parked again
	}
	if plan.line.ID.Urgent {
		return
	}
	// Hundreds of keys that spent their windows in the same seconds would swamp the
	// consumers, then and in every window after, so their first turns are staggered.
	// A line that is running has booked past the longest such wait, and loses nothing.
	stagger := time.Duration(busyAhead) * staggerEach % (w.opts.Host.Horizon / 2)
	plan.waitlist.Start = w.opts.now().Add(stagger)
}

func (w *lambdaWaiter) releaseDelay(turn gate.Instant) time.Duration {
	return turn.Sub(w.opts.now()).Truncate(time.Second)
}

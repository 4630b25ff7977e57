package engine

import (
	"cmp"
	"slices"
	"time"

	"github.com/sluice/sluice/internal/gate"
	"github.com/sluice/sluice/internal/jobstore"
	"github.com/sluice/sluice/internal/parallel"
	"github.com/sluice/sluice/internal/permit"
	"github.com/sluice/sluice/internal/schedule"
)

const (
	// forecastMaxAge is how old a copy of the gate may be for booking turns.
	forecastMaxAge = time.Second
	// maxBookings bounds the tries to book while others do. After them the jobs park.
	maxBookings = 3
)

// byLine sorts tasks and splits them by the line that they wait in.
func byLine(tasks []*task) [][]*task {
	slices.SortStableFunc(tasks, func(a, b *task) int { return cmp.Compare(a.record.Position(), b.record.Position()) })
	var groups [][]*task
	index := map[schedule.ID]int{}
	for _, t := range tasks {
		i, known := index[t.record.Line()]
		if !known {
			i, index[t.record.Line()], groups = len(groups), len(groups), append(groups, nil)
		}
		groups[i] = append(groups[i], t)
	}
	return groups
}

// split returns the tasks that pass the test, and the others.
func split(tasks []*task, test func(*task) bool) (pass, fail []*task) {
	for _, t := range tasks {
		if test(t) {
			pass = append(pass, t)
		} else {
			fail = append(fail, t)
		}
	}
	return pass, fail
}

// place sends jobs whose turn it is to the gate, and newcomers to the end of their line.
func (e *Engine) place(tasks []*task) {
	due, newcomers := split(tasks, func(t *task) bool { return t.booked })
	e.join(due...)
	lines := byLine(newcomers)
	_ = parallel.Each(len(lines), func(i int) error {
		e.arrive(lines[i])
		return nil
	})
}

// arrive places newcomers of one line. They try the gate only if no one is ahead.
func (e *Engine) arrive(tasks []*task) {
	l, err := e.o.Store.Line(tasks[0].work, tasks[0].record.Line())
	switch {
	case err != nil:
		e.setBack(err, tasks...)
	case l.Parked():
		e.park(tasks)
	case e.o.Host.Resident:
		fit := 0
		for room := e.room(l.ID); room > 0 && fit < len(tasks); fit++ {
			room -= places(tasks[fit].message.Body)
		}
		e.join(tasks[:fit]...)
		e.park(tasks[fit:])
	case l.Idle(e.now()):
		e.join(tasks...)
	case tasks[0].overdue():
		e.park(tasks)
	default:
		e.book(l, tasks)
	}
}

// turnAway finds somewhere else to wait for tasks that the gate has refused.
func (e *Engine) turnAway(tasks []*task, no *permit.Refusal) {
	for _, tasks := range byLine(tasks) {
		// Lines that run into each other at one limit leave it to the pump, which
		// sees them all, to share it out.
		contested := tasks[0].booked && (no.Shared || (no.CostLimited && tasks[0].record.Urgent))
		if e.o.Host.Resident || no.Cause == permit.OperatorPaused || tasks[0].overdue() || contested {
			e.park(tasks)
		} else if l, err := e.o.Store.Line(tasks[0].work, tasks[0].record.Line()); err != nil {
			e.setBack(err, tasks...)
		} else {
			e.book(l, tasks)
		}
	}
}

// book gives tasks of one line their turns, in one write, and has each wait
// where that is cheapest.
func (e *Engine) book(l *jobstore.Line, tasks []*task) {
	turns, err := e.turns(l, tasks)
	if err != nil {
		e.setBack(err, tasks...)
		return
	}
	now := e.now()
	var stay, hide []*task
	var waits []time.Duration
	park := slices.Clone(tasks[len(turns):])
	for i, turn := range turns {
		switch t, wait := tasks[i], turn.Sub(now); {
		case !t.booked && wait < e.o.Host.Sleep && t.inTime(turn.Add(time.Second)):
			t.booked, t.since, stay = true, turn, append(stay, t)
		case t.message.Receives < maxHidings:
			// A little early, the job sleeps. A little late, quota goes unused.
			hide, waits = append(hide, t), append(waits, max(time.Second, wait.Truncate(time.Second)))
		default:
			park = append(park, t)
		}
	}
	e.join(stay...)
	e.hide(hide, func(i int) time.Duration { return waits[i] })
	e.park(park)
}

// turns books turns for as many of tasks as are within the horizon.
func (e *Engine) turns(l *jobstore.Line, tasks []*task) ([]gate.Instant, error) {
	ctx := tasks[0].work
	base, held, err := e.askFor(ctx, tasks[0].api, l.ID.Key)
	if held != nil || err != nil {
		return nil, err
	}
	asks := make([]*permit.Request, len(tasks)+1)
	for i, t := range tasks {
		asks[i] = t.describe(*base)
	}
	for try := 0; try < maxBookings && !l.Parked(); try++ {
		forecast, err := e.keeper.Forecast(ctx, base, forecastMaxAge, nil)
		if err != nil {
			return nil, err
		}
		q := &schedule.Queue{Line: l.Line, Gates: forecast, Pace: forecast.Pace(base), Job: func(i int) *permit.Request { return asks[i] }}
		now := e.now()
		if schedule.Plan([]*schedule.Queue{q}, now, now.Add(e.o.Host.Horizon)); len(q.Turns) == 0 {
			break
		}
		l.Line = q.Line
		var saved bool
		if l, saved, err = e.o.Store.SaveLine(ctx, l); saved || err != nil {
			return q.Turns, err
		}
	}
	return nil, nil
}

// park moves tasks of one line from the queue to the ledger.
func (e *Engine) park(tasks []*task) {
	if len(tasks) == 0 {
		return
	}
	jobs := make([]jobstore.Parked, len(tasks))
	for i, t := range tasks {
		jobs[i] = jobstore.InLine(t.record, t.parkedMessage(true), t.expiry())
	}
	ctx, id := tasks[0].work, tasks[0].record.Line()
	err := e.o.Store.Park(ctx, id, jobs)
	if err == nil && slices.ContainsFunc(tasks, func(t *task) bool { return t.booked }) {
		// The pump let the line sleep believing that this turn would be used.
		err = e.o.Store.WakeLine(ctx, id)
	}
	if err != nil {
		e.setBack(err, tasks...)
		return
	}
	for _, t := range tasks {
		t.done(true)
	}
}

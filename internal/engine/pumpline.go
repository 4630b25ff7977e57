package engine

import (
	"cmp"
	"context"
	"errors"
	"math"
	"slices"
	"sync/atomic"
	"time"

	"github.com/sluice/sluice/internal/config"
	"github.com/sluice/sluice/internal/gate"
	"github.com/sluice/sluice/internal/job"
	"github.com/sluice/sluice/internal/jobstore"
	"github.com/sluice/sluice/internal/parallel"
	"github.com/sluice/sluice/internal/permit"
	"github.com/sluice/sluice/internal/schedule"
)

const (
	// Parked jobs are read in pages that double from firstPage to lastPage, so
	// that no more than twice what can go is read.
	firstPage = 2
	lastPage  = 256
	// maxDraw bounds the jobs that one run takes from one line. Past maxDrawBytes,
	// for all lines together, each gives only its first page.
	maxDraw      = 40_000
	maxDrawBytes = 64 << 20
	// staggerEach is how much a line of several jobs puts off the next line, which
	// spreads 200 busy keys over a minute.
	staggerEach = 300 * time.Millisecond
)

// A draw is the pump's work on one line in one run.
type draw struct {
	line  *jobstore.Line
	queue schedule.Queue
	api   *config.API
	base  *permit.Request
	held  *permit.Refusal

	// jobs are those read so far, and asks their calls. There are no more if
	// ended, and no more than room are taken.
	jobs  []jobstore.Parked
	asks  []*permit.Request
	room  int
	ended bool
	err   error
	// places is what is left of a resident lane's room, and bytes what all the
	// run's draws have read.
	places int
	bytes  *atomic.Int64
}

// pumpLines draws from lines. Those that wait for the same gate are planned together.
func (e *Engine) pumpLines(ctx context.Context, ids []schedule.ID) error {
	slices.SortFunc(ids, func(a, b schedule.ID) int {
		return cmp.Or(cmp.Compare(a.API, b.API), cmp.Compare(a.Key, b.Key), cmp.Compare(a.Endpoint, b.Endpoint))
	})
	draws, bytes := make([]*draw, len(ids)), new(atomic.Int64)
	errs := []error{parallel.Each(len(ids), func(i int) (err error) {
		draws[i], err = e.openDraw(ctx, ids[i], bytes)
		return err
	})}
	draws = slices.DeleteFunc(draws, func(d *draw) bool { return d == nil })

	var rivals [][]*draw
	for _, d := range draws {
		if d.base == nil || d.held != nil || len(d.jobs) == 0 {
			continue
		}
		if last := len(rivals) - 1; last >= 0 && d.competesWith(rivals[last][0]) {
			rivals[last] = append(rivals[last], d)
		} else {
			rivals = append(rivals, []*draw{d})
		}
	}
	starts := e.stagger(rivals)
	_ = parallel.Each(len(rivals), func(i int) error {
		e.planDraws(ctx, rivals[i], starts[i])
		return nil
	})
	errs = append(errs, parallel.Each(len(draws), func(i int) error { return e.closeDraw(ctx, draws[i]) }))
	return errors.Join(errs...)
}

// stagger says how long each group of lines waits for its first turn. Hundreds
// of keys that spent their windows in the same seconds would swamp the
// consumers, then and in every window after. A line that is running has booked
// past the longest such wait, and so loses nothing.
func (e *Engine) stagger(rivals [][]*draw) []time.Duration {
	starts, busy := make([]time.Duration, len(rivals)), 0
	for i := 0; i < len(rivals) && !e.o.Host.Resident; i++ {
		starts[i] = time.Duration(busy) * staggerEach % (e.o.Host.Horizon / 2)
		if !rivals[i][0].ended {
			busy++
		}
	}
	return starts
}

func (d *draw) competesWith(other *draw) bool {
	return d.api == other.api && (d.line.ID.Key == other.line.ID.Key || len(d.base.Shared.Limits) > 0)
}

// openDraw reads a line and its first jobs. It returns nil if there is nothing to do.
func (e *Engine) openDraw(ctx context.Context, id schedule.ID, bytes *atomic.Int64) (*draw, error) {
	d := &draw{api: e.o.Config.APIs[id.API], room: maxDraw, places: math.MaxInt, bytes: bytes}
	if e.o.Host.Resident {
		if d.places = e.room(id); d.places == 0 {
			return nil, nil
		}
	}
	var err error
	if d.line, err = e.o.Store.Line(ctx, id); err != nil || !d.line.Parked() {
		return nil, err
	}
	if d.api != nil {
		if d.base, d.held, err = e.askFor(ctx, d.api, id.Key); err != nil {
			return nil, err
		}
	}
	d.queue = schedule.Queue{Line: d.line.Line, Job: func(i int) *permit.Request {
		if i == len(d.asks) && !d.ended && d.err == nil && i < d.room && d.bytes.Load() < maxDrawBytes {
			e.readPage(ctx, d)
		}
		if i >= min(len(d.asks), d.room) {
			return nil
		}
		return d.asks[i]
	}}
	e.readPage(ctx, d)
	if d.err != nil {
		return nil, d.err
	}
	return d, nil
}

func (e *Engine) readPage(ctx context.Context, d *draw) {
	var after *jobstore.Parked
	if len(d.jobs) > 0 {
		after = &d.jobs[len(d.jobs)-1]
	}
	size := min(max(len(d.jobs), firstPage), lastPage)
	if d.base == nil {
		size = lastPage
	}
	page, err := e.o.Store.ParkedIn(ctx, d.line.ID, after, size)
	d.ended, d.err = err == nil && len(page) < size, err
	for _, p := range page {
		if d.jobs = append(d.jobs, p); d.base != nil {
			d.asks = append(d.asks, d.askOf(p))
		}
		if d.places -= places(p.Value); d.places <= 0 {
			d.room = min(d.room, len(d.jobs))
		}
		d.bytes.Add(int64(len(p.Value)))
	}
}

func (d *draw) askOf(p jobstore.Parked) *permit.Request {
	a := *d.base
	a.Urgent, a.Endpoint = d.line.ID.Urgent, d.line.ID.Endpoint
	if !a.CostVaries() {
		return &a // every call costs the same, so the message need not be opened
	}
	env, _ := openEnvelope(p.Value) // the consumer deals with one that is damaged
	a.Method, a.Path, a.Costs = env.Job.Method, env.Job.Path, env.costs(d.api)
	return &a
}

// planDraws books turns for lines that compete, on one forecast for each key.
func (e *Engine) planDraws(ctx context.Context, draws []*draw, wait time.Duration) {
	var sibling *permit.Forecast
	forecasts := make([]*permit.Forecast, len(draws))
	forecast := func(i int) error {
		if d := draws[i]; i == 0 || d.line.ID.Key != draws[i-1].line.ID.Key {
			forecasts[i], d.err = e.keeper.Forecast(ctx, d.base, 0, sibling)
		}
		return nil
	}
	_ = forecast(0)
	sibling = forecasts[0]
	_ = parallel.Each(len(draws)-1, func(i int) error { return forecast(i + 1) })

	var queues []*schedule.Queue
	for i, d := range draws {
		if i > 0 && d.line.ID.Key == draws[i-1].line.ID.Key {
			forecasts[i], d.err = forecasts[i-1], draws[i-1].err
		}
		if forecasts[i] == nil || d.err != nil {
			continue
		}
		if d.queue.Gates = forecasts[i]; !e.o.Host.Resident {
			d.queue.Pace = forecasts[i].Pace(d.base)
			if forecasts[i].BreakerOpen() {
				d.room = 1 // any job but the probe would only be parked again
			}
		}
		if !d.line.ID.Urgent {
			d.queue.Start = e.now().Add(wait)
		}
		queues = append(queues, &d.queue)
	}
	now := e.now()
	schedule.Plan(queues, now, now.Add(e.o.Host.Horizon))
}

// closeDraw saves a line's turns and when it is next due, and sends its jobs.
func (e *Engine) closeDraw(ctx context.Context, d *draw) error {
	turns, now := d.queue.Turns, e.now()
	if d.base == nil {
		// The API is no longer configured. The consumer will say so of each job.
		turns = slices.Repeat([]gate.Instant{now}, len(d.jobs))
	}
	if len(turns) == 0 {
		e.refused(d.base, cmp.Or(d.held, d.queue.Refusal))
	}
	next := *d.line
	next.Line, next.Closing, next.Wake = d.queue.Line, false, e.nextWake(d, len(turns), now)
	current := d.line
	if len(turns) > 0 || next.Wake != d.line.Wake {
		var saved bool
		var err error
		if current, saved, err = e.o.Store.SaveLine(ctx, &next); !saved {
			return err // with no error, another pump has these jobs in hand
		}
	}
	tenant := group(job.Ref{API: next.ID.API, Key: next.ID.Key})
	err := e.release(ctx, d.jobs[:len(turns)], func(i int) (string, time.Duration) {
		if e.o.Host.Resident {
			return tenant, 0
		}
		return tenant, turns[i].Sub(e.now()).Truncate(time.Second)
	})
	if err == nil && d.ended && len(turns) == len(d.jobs) {
		err = e.o.Store.CloseLine(ctx, current)
	}
	return errors.Join(d.err, err)
}

// nextWake is when a line's next turn comes within the horizon. A line that
// stays due keeps its entry, which saves writing to the index.
func (e *Engine) nextWake(d *draw, drawn int, now gate.Instant) gate.Instant {
	wake := d.queue.Next.Add(-e.o.Host.Horizon)
	switch {
	case d.held != nil && len(d.jobs) > 0:
		wake = d.held.Until
	case drawn == len(d.jobs) || drawn == d.room:
		wake = now
	}
	if wake <= now.Add(e.o.Host.Horizon/4) {
		return min(d.line.Wake, now)
	}
	return min(wake, now.Add(e.o.Host.Recheck))
}

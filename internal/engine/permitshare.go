package engine

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"slices"
	"time"

	"github.com/sluice/sluice/internal/config"
	"github.com/sluice/sluice/internal/gate"
	"github.com/sluice/sluice/internal/job"
	"github.com/sluice/sluice/internal/permit"
	"github.com/sluice/sluice/internal/schedule"
)

const (
	// Waiting jobs take each slot the moment it is free. So a request that meets
	// them is told to come back earlyBy before its slot, and may stay for it.
	earlyBy, shortestStay = time.Second, 1250 * time.Millisecond
	// permitShare is the fewest slots from one permit to the next while jobs wait.
	permitShare = 2
)

// A shareNote says when a permit may next pass the jobs of a line.
type shareNote struct {
	Format int          `json:"v"`
	Next   gate.Instant `json:"next"`
}

// readShare reads a note. Without one, it is a permit's turn.
func readShare(note []byte) (share shareNote, err error) {
	if note != nil && (json.Unmarshal(note, &share) != nil || share.Format != permitFormat) {
		err = errors.New("the permits' share of a line is damaged, or from a later release")
	}
	return share, err
}

// jobsAhead reports whether jobs wait in a line, or in the urgent one beside it.
func (e *Engine) jobsAhead(ctx context.Context, id schedule.ID) (bool, error) {
	waiting, err := e.anyWaiting(ctx, id)
	if waiting || err != nil || id.Urgent {
		return waiting, err
	}
	id.Urgent = true
	return e.anyWaiting(ctx, id)
}

// shortestLimit returns the period of the shortest limit that a spends, and the
// time in which that limit makes room for one such call.
func shortestLimit(a *permit.Request) (period, slot time.Duration) {
	for _, l := range slices.Concat(a.Own.Limits, a.Shared.Limits) {
		cost := config.Cost(&l, a.Method, a.Path, a.Costs)
		if config.Covers(l.Match, a.Method, a.Path) && (period == 0 || l.Period <= period) {
			if l.Period != period {
				period, slot = l.Period, 0
			}
			slot = max(slot, time.Duration(float64(period)*float64(cost)/float64(l.Amount)))
		}
	}
	return period, slot
}

// takeShare takes a permit past waiting jobs, unless another has just done so.
func (e *Engine) takeShare(ctx context.Context, w *permitWait, a *permit.Request) (*permit.Permit, *permit.Refusal, error) {
	name := "permit-share/" + token(job.Ref{API: w.line.API, Key: w.line.Key}, w.line.Endpoint, w.line.Urgent)
	old, err := e.o.Store.Value(ctx, name)
	if err != nil {
		return nil, nil, err
	}
	share, err := readShare(old)
	if err != nil {
		return nil, nil, err
	}
	ahead := &permit.Refusal{Cause: permit.LimitFull, Reason: "the jobs that are queued ahead", Until: share.Next}
	if share.Next > e.now() {
		return nil, ahead, nil
	}
	forecast, err := e.keeper.Forecast(ctx, a, forecastMaxAge, nil)
	if err != nil {
		return nil, nil, err
	}
	p, no, err := e.takeAsFreed(ctx, w, a)
	if p == nil {
		return nil, no, err
	}
	_, slot := shortestLimit(a)
	ahead.Until = p.Issued.Add(permitShare * max(slot, forecast.Pace(a)))
	next, _ := json.Marshal(shareNote{Format: permitFormat, Next: ahead.Until}) // plain data
	stored, err := e.o.Store.CompareAndSwapValue(ctx, name, old, next, ahead.Until.Add(permitMemory).Time())
	if err == nil && bytes.Equal(stored, next) {
		return p, nil, nil
	}
	e.keeper.Refund(context.WithoutCancel(ctx), p)
	return nil, ahead, err
}

// takeAsFreed waits at a full limit and asks the gate as soon as it wakes. Any
// other read at that moment would lose the slot to the waiting jobs.
func (e *Engine) takeAsFreed(ctx context.Context, w *permitWait, a *permit.Request) (*permit.Permit, *permit.Refusal, error) {
	for {
		p, no, err := e.takeFor(ctx, a)
		if no == nil || no.Cause != permit.LimitFull || !e.awaitPermit(ctx, w, no) {
			return p, no, err
		}
		if _, held, err := e.askFor(ctx, w.api, a.Key); held != nil || err != nil {
			return nil, held, err
		}
	}
}

// standInLane counts as one of a lane's open calls until leave is called. The
// lane would otherwise take each of its leases again the moment it is free.
func (e *Engine) standInLane(id schedule.ID) (leave func()) {
	e.mu.Lock()
	defer e.mu.Unlock()
	l := e.lanes[laneOf(id)]
	if l == nil {
		return nil
	}
	l.calls++
	return func() {
		e.mu.Lock()
		defer e.mu.Unlock()
		l.calls--
		e.dropIfIdle(l)
		signal(l.news)
	}
}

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
	"github.com/sluice/sluice/internal/jobstore"
	"github.com/sluice/sluice/internal/permit"
	"github.com/sluice/sluice/internal/schedule"
)

const (
	// Waiting jobs take each slot the moment it is free. So a request that meets
	// them is told to come back earlyBy before its slot, and may stay for it.
	earlyBy      = time.Second
	shortestStay = 1250 * time.Millisecond
	// permitShare is the fewest slots from one permit to the next while jobs wait.
	permitShare = 2
)

// A storedShare says when a permit may next pass the jobs of a line.
type storedShare struct {
	Format int          `json:"v"`
	Next   gate.Instant `json:"next"`
}

// decodeShare takes a missing value to mean that it is a permit's turn.
func decodeShare(value []byte) (storedShare, error) {
	var share storedShare
	if value == nil {
		return share, nil
	}
	if json.Unmarshal(value, &share) != nil || share.Format != permitFormat {
		return share, errors.New("the permits' share of a line is damaged, or from a later release")
	}
	return share, nil
}

func shareName(id schedule.ID) string {
	return "permit-share/" + jobstore.Token(job.Ref{API: id.API, Key: id.Key}, id.Endpoint, id.Urgent)
}

// jobsAhead reports whether jobs wait in a line, or in the urgent one beside it.
func (ps *Permits) jobsAhead(ctx context.Context, id schedule.ID) (waiting bool, err error) {
	waiting, err = ps.lines.anyWaiting(ctx, id)
	if waiting || err != nil || id.Urgent {
		return waiting, err
	}
	id.Urgent = true
	return ps.lines.anyWaiting(ctx, id)
}

// shortestLimit returns the period of the shortest limit that a call spends, and
// the time in which that limit makes room for one such call.
func shortestLimit(request *permit.Request) (period, slot time.Duration) {
	for _, limit := range slices.Concat(request.Own.Limits, request.Shared.Limits) {
		if !config.Covers(limit.Match, request.Method, request.Path) {
			continue
		}
		cost := config.Cost(&limit, request.Method, request.Path, request.Costs)
		spacing := time.Duration(float64(limit.Period) * float64(cost) / float64(limit.Amount))
		switch {
		case period == 0 || limit.Period < period:
			period = limit.Period
			slot = spacing
		case limit.Period == period:
			slot = max(slot, spacing)
		}
	}
	return period, slot
}

// acquireShare takes a permit past waiting jobs, unless another has just done so.
func (ps *Permits) acquireShare(ctx context.Context, w *permitWait, request *permit.Request) (*permit.Permit, *permit.Refusal, error) {
	name := shareName(w.line)
	old, err := ps.opts.Store.Value(ctx, name)
	if err != nil {
		return nil, nil, err
	}
	share, err := decodeShare(old)
	if err != nil {
		return nil, nil, err
	}
	if share.Next > ps.opts.now() {
		return nil, jobsGoFirst(share.Next), nil
	}

	forecast, err := ps.limits.Forecast(ctx, request, ForecastMaxAge)
	if err != nil {
		return nil, nil, err
	}
	p, refusal, err := ps.acquireAsFreed(ctx, w, request)
	if p == nil {
		return nil, refusal, err
	}

	_, slot := shortestLimit(request)
	next := p.Issued.Add(permitShare * max(slot, forecast.Pace(request)))
	mine, _ := json.Marshal(storedShare{Format: permitFormat, Next: next}) // plain data
	stored, err := ps.opts.Store.CompareAndSwapValue(ctx, name, old, mine, next.Add(permitMemory).Time())
	if err != nil || !bytes.Equal(stored, mine) {
		ps.limits.manager.Refund(context.WithoutCancel(ctx), p)
		return nil, jobsGoFirst(next), err
	}
	return p, nil, nil
}

func jobsGoFirst(until gate.Instant) *permit.Refusal {
	return &permit.Refusal{Cause: permit.LimitFull, Reason: "the jobs that are queued ahead", Until: until}
}

// acquireAsFreed waits at a full limit and asks the gate as soon as it wakes. Any
// other read at that moment would lose the slot to the waiting jobs.
func (ps *Permits) acquireAsFreed(ctx context.Context, w *permitWait, request *permit.Request) (*permit.Permit, *permit.Refusal, error) {
	for {
		p, refusal, err := ps.limits.acquire(ctx, request)
		if refusal == nil || refusal.Cause != permit.LimitFull {
			return p, refusal, err
		}
		tryAgain := ps.waitOut(ctx, w, refusal)
		if !tryAgain {
			return nil, refusal, nil
		}
		_, paused, err := ps.limits.Request(ctx, w.api, request.Key)
		if paused != nil || err != nil {
			return nil, paused, err
		}
	}
}

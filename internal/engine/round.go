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

// A round is what one turn of a rotation lets go.
type round struct {
	entries []jobstore.Entry
	// shares has one for each entry.
	shares []schedule.Share
	// next is the time for the rotation's next turn.
	next gate.Instant
	// refusal is set if the API's gate has no room for the first entry.
	refusal *permit.Refusal
	// roomForAll says that the rotation is no longer needed.
	roomForAll bool
}

// planRound shares out the room that the API's gate has until the rotation's next turn. first is
// the entry that is next.
func (s *lineServer) planRound(ctx context.Context, rotation *jobstore.Line, first jobstore.Entry) (*round, error) {
	now := s.opts.now()
	api := s.opts.Config.APIs[rotation.ID.API]
	if api == nil {
		// They go at once, for the executor to say of each job that its API is gone.
		entries, err := s.opts.Store.Entries(ctx, rotation, maxRotated, maxRotatedBytes)
		return &round{entries: entries, shares: make([]schedule.Share, len(entries)), next: now}, err
	}
	forKey, _, err := s.limits.recentRequest(ctx, api, first.Member.Key, 0)
	if err != nil {
		return nil, err
	}
	forecast, err := s.limits.firmForecast(ctx, forKey, 0)
	if err != nil {
		return nil, err
	}

	// The next turn comes soon in any case, since those who go may not use all of their shares.
	next := now.Add(s.opts.Host.RotateEvery)
	span := schedule.Span{From: now, Until: next, MaxWait: maxSleep, MaxCalls: min(maxRotated, s.lanes.roomForLines(api.Name))}
	if forecast.AllKeys().BreakerOpen() {
		span.MaxCalls = min(span.MaxCalls, 1)  // any call but the probe would only be turned away
		next = min(next, now.Add(time.Second)) // that is how often the breaker lets a key through
	}
	request := demandOf(forKey, first).Request
	start, refusal := forecast.AllKeys().Earliest(request, now)
	if start.Sub(now) > s.opts.Host.RotateEvery {
		s.limits.reportRefusal(request, refusal)
		next = nextLook(request, refusal, rotation.RefusedSince(refusal, now), now)
		return &round{next: s.byNextEdit(next, forecast), refusal: refusal}, nil
	}
	fit := len(schedule.Starts(forecast.AllKeys(), request, schedule.Pace{}, span))
	if fit == 0 {
		return &round{next: next}, nil
	}

	upNext, err := s.nextInRotation(ctx, rotation, forKey, fit, span.Until)
	if err != nil {
		return nil, err
	}
	span.MaxCalls = maxShared
	shares := schedule.Shares(forecast.AllKeys(), upNext.demands, span)

	r := &round{entries: upNext.entries[:len(shares)], shares: shares, next: next}
	hadRoomForMore := len(shares) == maxRotated && (fit == maxRotated || upNext.wanting == 0)
	r.roomForAll = upNext.all && fit == maxRotated && len(shares) == len(upNext.entries)
	if hadRoomForMore && !upNext.all {
		r.next = now
	}
	return r, nil
}

// candidates are the entries that come next in a rotation.
type candidates struct {
	entries []jobstore.Entry
	// demands has one for each entry, and wanting counts those that are not zero.
	demands []schedule.Demand
	wanting int
	// all says that no entry comes after them.
	all bool
}

// nextInRotation lists entries until there is one that wants each of the calls that fit before
// an instant. An entry whose key could not use a share by then wants none, and goes back to its
// own line.
func (s *lineServer) nextInRotation(
	ctx context.Context, rotation *jobstore.Line, forKey *permit.Request, fit int, until gate.Instant,
) (*candidates, error) {
	// With room to spare, an unused share is no loss, and the keys' gates need not be read.
	scarce := fit < maxRotated && len(forKey.Shared.Limits) > 0
	demandUntil := func(entry jobstore.Entry) (schedule.Demand, error) {
		forMember, paused, err := s.limits.Request(ctx, forKey.API, entry.Member.Key)
		if err != nil || paused != nil {
			return schedule.Demand{}, err
		}
		demand := demandOf(forMember, entry)
		if !scarce {
			return demand, nil
		}
		heldUp, err := s.keyHoldsUp(ctx, demand.Request, until)
		if err != nil || heldUp {
			return schedule.Demand{}, err
		}
		return demand, nil
	}

	limit := fit
	for {
		c, err := s.candidates(ctx, rotation, limit, demandUntil)
		if err != nil || c.wanting >= fit || c.all || limit == maxRotated || !scarce {
			return c, err
		}
		limit = min(2*limit, maxRotated)
	}
}

// candidates returns up to limit entries of a rotation, with the demand of each.
func (s *lineServer) candidates(
	ctx context.Context, rotation *jobstore.Line, limit int, demand func(jobstore.Entry) (schedule.Demand, error),
) (*candidates, error) {
	entries, err := s.opts.Store.Entries(ctx, rotation, limit+1, maxRotatedBytes)
	if err != nil {
		return nil, err
	}
	c := &candidates{entries: entries[:min(len(entries), limit)], all: len(entries) <= limit}
	c.demands = make([]schedule.Demand, len(c.entries))
	err = parallel.Each(len(c.entries), func(i int) (err error) {
		c.demands[i], err = demand(c.entries[i])
		return err
	})
	for _, d := range c.demands {
		if d.Jobs > 0 {
			c.wanting++
		}
	}
	return c, err
}

// keyHoldsUp reports whether its key's own gate is likely to refuse a call until an instant.
func (s *lineServer) keyHoldsUp(ctx context.Context, call *permit.Request, until gate.Instant) (heldUp bool, err error) {
	forecast, err := s.limits.Forecast(ctx, call, ForecastMaxAge)
	if err != nil {
		return false, err
	}
	now := s.opts.now()
	start, _ := forecast.OwnKey().Earliest(call, now)
	if forecast.LeasesTaken() {
		start = max(start, now.Add(forecast.Pace(call)))
	}
	return start > until, nil
}

// demandOf returns what an entry asks of the API's gate.
func demandOf(forKey *permit.Request, entry jobstore.Entry) schedule.Demand {
	turn, isTurn := jobstore.OpenTurn(entry.Value)
	if !isTurn {
		return schedule.Demand{Request: requestOfParked(forKey, entry.Member, entry.Parked), Jobs: 1}
	}
	request := *forKey
	request.Urgent = entry.Member.Urgent
	request.Endpoint = entry.Member.Endpoint
	request.Method = turn.Demand.Method
	request.Path = turn.Demand.Path
	request.Costs = turn.Demand.Costs
	return schedule.Demand{Request: &request, Jobs: turn.Demand.Jobs, More: turn.Demand.More}
}

package engine

import (
	"context"
	"slices"
	"time"

	"github.com/sluice/sluice/internal/gate"
	"github.com/sluice/sluice/internal/jobstore"
	"github.com/sluice/sluice/internal/kv"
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
		next = s.opts.Host.nextLookAtRotation(request, refusal, rotation.RefusedSince(refusal, now), now)
		return &round{next: s.byNextEdit(next, forecast), refusal: refusal}, nil
	}
	fit := len(schedule.Starts(forecast.AllKeys(), request, schedule.Pace{}, span))
	if fit == 0 {
		return &round{next: next}, nil
	}

	span.MaxCalls = maxShared
	return s.fillRound(ctx, rotation, sharedRoom{forKey: forKey, forecast: forecast, span: span, fit: fit, next: next})
}

// A sharedRoom is what the API's gate has to share out in one round.
type sharedRoom struct {
	// forKey is a request of any of the API's keys, and forecast is for that.
	forKey   *permit.Request
	forecast *permit.Forecast
	span     schedule.Span
	// fit is the most entries that may have a share.
	fit int
	// next is the usual time for the rotation's next turn.
	next gate.Instant
}

// isScarce reports whether a share that goes unused would leave another entry waiting.
func (r sharedRoom) isScarce() bool { return r.fit < maxRotated && len(r.forKey.Shared.Limits) > 0 }

// fillRound gives the room to the entries that come next. If it is scarce, and the keys of some
// could not use their shares, it starts again without those. They go back to their own lines.
func (s *lineServer) fillRound(ctx context.Context, rotation *jobstore.Line, room sharedRoom) (*round, error) {
	heldUp := map[kv.Key]bool{}
	for {
		// Looking twice as far ahead each time gets past a run of such keys in a few requests.
		further := 2 * len(heldUp)
		limit := min(room.fit+further, maxRotated)
		entries, err := s.opts.Store.Entries(ctx, rotation, limit+1, maxRotatedBytes)
		if err != nil {
			return nil, err
		}
		demands, err := s.demandsOf(ctx, entries[:min(len(entries), limit)], room, heldUp)
		if err != nil {
			return nil, err
		}
		shares := schedule.Shares(room.forecast.AllKeys(), demands, room.span)

		known := len(heldUp)
		if room.isScarce() && known < maxRotated {
			toCheck := demands[:min(len(demands), len(shares)+further)]
			if err := s.findHeldUp(ctx, entries, toCheck, room.span.Until, heldUp); err != nil {
				return nil, err
			}
		}
		if len(heldUp) == known {
			return newRound(entries, shares, room), nil
		}
	}
}

// newRound makes the round in which the first of the entries have these shares.
func newRound(entries []jobstore.Entry, shares []schedule.Share, room sharedRoom) *round {
	r := &round{entries: entries[:len(shares)], shares: shares, next: room.next}
	plentiful := room.fit == maxRotated
	noneGiven := !slices.ContainsFunc(shares, func(share schedule.Share) bool { return share.Calls > 0 })
	switch {
	case len(shares) == len(entries):
		r.roomForAll = plentiful
	case len(shares) == maxRotated && (plentiful || noneGiven):
		r.next = room.span.From // only the size of a round keeps the rest waiting
	}
	return r
}

// demandsOf returns what entries ask of the room, up to the last that may have a share. One that
// is held up, or whose key an operator has paused, asks for nothing.
func (s *lineServer) demandsOf(ctx context.Context, entries []jobstore.Entry, room sharedRoom, heldUp map[kv.Key]bool) ([]schedule.Demand, error) {
	var demands []schedule.Demand
	asking := 0
	for _, entry := range entries {
		forKey, paused, err := s.limits.Request(ctx, room.forKey.API, entry.Member.Key)
		switch {
		case err != nil:
			return nil, err
		case paused != nil || heldUp[entry.Key]:
			demands = append(demands, schedule.Demand{})
		case asking == room.fit:
			return demands, nil
		default:
			demands = append(demands, demandOf(forKey, entry))
			asking++
		}
	}
	return demands, nil
}

// findHeldUp adds to heldUp each entry whose demand its key's gate is likely to refuse until an instant.
func (s *lineServer) findHeldUp(
	ctx context.Context, entries []jobstore.Entry, demands []schedule.Demand, until gate.Instant, heldUp map[kv.Key]bool,
) error {
	found := make([]bool, len(demands))
	err := parallel.Each(len(demands), func(i int) (err error) {
		if demands[i].Jobs > 0 {
			found[i], err = s.keyHoldsUp(ctx, demands[i].Request, until)
		}
		return err
	})
	for i := range found {
		if found[i] {
			heldUp[entries[i].Key] = true
		}
	}
	return err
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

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

// An outlook says whether the first job that waits in a line can start, and if not, what
// the line is to wait for.
type outlook struct {
	// first is nil if no job waits.
	first *jobstore.Parked
	// request is the first job's call. It is nil if the API is no longer configured, and the
	// jobs then go at once, for the executor to say so of each.
	request  *permit.Request
	forecast *permit.Forecast

	// until, if set, is when to look again. refusal is set if a gate or an operator is why.
	until   gate.Instant
	refusal *permit.Refusal
	// rotates says that the line must wait in its rotation.
	rotates bool

	// waitsFor is what the gates have the first job wait for, even if so briefly that it is ready.
	waitsFor *permit.Refusal
	// rivals is about the key's other lines, and is always set.
	rivals *rivals
}

func (o *outlook) ready() bool { return o.first != nil && o.until == 0 && !o.rotates }

// A lookout says how to look at a line.
type lookout struct {
	// maxAge is how old a copy of the gates and the overrides may be, and maxWait how near the
	// first job's start must be for it to count as ready.
	maxAge, maxWait time.Duration
	// hasShare says that the line has waited in its rotation, and may pass those who still do.
	hasShare bool
}

// look reads what decides whether a line can be served.
func (s *lineServer) look(ctx context.Context, line *jobstore.Line, how lookout) (*outlook, error) {
	id := line.ID
	api := s.opts.Config.APIs[id.API]
	o := &outlook{}
	var waiting []jobstore.Parked
	var forKey *permit.Request
	var paused *permit.Refusal
	err := parallel.All(
		func() (err error) {
			waiting, err = s.opts.Store.Waiting(ctx, line, jobstore.Selection{Limit: 1})
			return err
		},
		func() (err error) {
			if api == nil {
				return nil
			}
			forKey, paused, err = s.limits.recentRequest(ctx, api, id.Key, how.maxAge)
			if err == nil && paused == nil {
				forKey.Endpoint = id.Endpoint // a route's line has a gate of its own
				o.forecast, err = s.limits.firmForecast(ctx, forKey, how.maxAge)
			}
			return err
		},
		func() (err error) {
			o.rivals, err = s.lines.rivalsOf(ctx, id)
			return err
		},
	)
	if err != nil || len(waiting) == 0 {
		return o, err
	}
	o.first = &waiting[0]
	if api == nil {
		return o, nil
	}
	o.request = requestOfParked(forKey, id, *o.first)

	now := s.opts.now()
	refusal := paused
	if paused == nil {
		var start gate.Instant
		start, o.waitsFor = o.forecast.Earliest(o.request, now)
		if start.Sub(now) > how.maxWait {
			refusal = o.waitsFor
		}
	}
	var yields bool
	if refusal == nil { // otherwise the line waits in any case
		o.rivals.findSpare(id, o.forecast, o.request, now)
		yields, err = s.lines.mustYield(ctx, o.rivals, o.request, jobstore.PositionOf(*o.first))
		if err != nil {
			return o, err
		}
	}
	s.limits.reportRefusal(o.request, refusal)
	expiry := o.first.Wake
	switch {
	case o.forecast != nil && hasExpired(*o.first, now):
		// It goes at once, to be recorded as expired. The next job may cost less.
	case o.forecast != nil && belongsElsewhere(o.request, id):
		// It goes at once, to be moved to the line that it now belongs in.
	case refusal != nil && refusal.Shared:
		o.rotates = true
	case refusal != nil:
		o.refusal = refusal
		o.until = nextLook(o.request, refusal, line.RefusedSince(refusal, now), now)
		o.until = s.byNextEdit(o.until, o.forecast)
		if expiry > now {
			o.until = min(o.until, expiry.Add(s.opts.Host.DelayStep))
		}
	case line.HiddenUntil > now:
		o.until = line.HiddenUntil.Add(time.Second) // so that those jobs go first
	case yields && !o.forecast.TriesAnyJob(o.request):
		o.until = now.Add(lookAgain)
	case s.lanes.isCrowded(id):
		o.rotates = true
	case !how.hasShare:
		o.rotates, err = s.lines.rotationIsBusy(ctx, o.request)
	}
	return o, err
}

// byNextEdit brings a turn forward to when a deploy settles, so that its limits are stored then.
// forecast may be nil.
func (s *lineServer) byNextEdit(turnAt gate.Instant, forecast *permit.Forecast) gate.Instant {
	if forecast == nil || forecast.NextEdit() == 0 {
		return turnAt
	}
	return min(turnAt, forecast.NextEdit().Add(s.opts.Host.DelayStep)) // a turn may come that much early
}

// beforeFirstHeldUp returns the jobs of a page that come before the first which must wait for other
// lines. The outlook has let the very first go, but that may spend less than the rest.
func (s *lineServer) beforeFirstHeldUp(ctx context.Context, id schedule.ID, o *outlook, jobs []jobstore.Parked, hasShare bool) ([]jobstore.Parked, error) {
	if o.request == nil {
		return jobs, nil
	}
	mustAskRotation := !hasShare && len(o.request.Shared.Limits) > 0 && !o.request.SpendsShared()
	if !mustAskRotation && len(o.rivals.rights) == 0 {
		return jobs, nil
	}
	for i := 1; i < len(jobs); i++ {
		call := requestOfParked(o.request, id, jobs[i])
		if hasExpired(jobs[i], s.opts.now()) || belongsElsewhere(call, id) {
			continue
		}
		heldUp, err := s.lines.mustYield(ctx, o.rivals, call, jobstore.PositionOf(jobs[i]))
		if err == nil && !heldUp && mustAskRotation && call.SpendsShared() {
			mustAskRotation = false
			heldUp, err = s.lines.rotationIsBusy(ctx, call)
		}
		if heldUp || err != nil {
			return jobs[:i], err
		}
	}
	return jobs, nil
}

func hasExpired(parked jobstore.Parked, now gate.Instant) bool {
	return parked.Wake != 0 && parked.Wake <= now
}

// belongsElsewhere reports whether a call is parked in a line that is not its endpoint's.
func belongsElsewhere(call *permit.Request, id schedule.ID) bool {
	return call.CostVaries() && call.CurrentEndpoint() != id.Endpoint
}

// requestOfParked returns the call of a job that is parked in a line.
func requestOfParked(forKey *permit.Request, id schedule.ID, parked jobstore.Parked) *permit.Request {
	request := *forKey
	request.Urgent = id.Urgent
	request.Endpoint = id.Endpoint
	if !request.CostVaries() {
		return &request // so the message need not be opened
	}
	// One that is damaged, or from a later release, is left for the executor to deal with.
	env, _ := jobstore.OpenEnvelope(parked.Value)
	request.Method = env.NextCall().Method
	request.Path = env.NextCall().Path
	request.Costs = env.Costs(request.API)
	return &request
}

// moveOn gives a line the next turn that its outlook calls for, or closes it. share is what the
// line has left of its rotation's.
func (s *lineServer) moveOn(ctx context.Context, line *jobstore.Line, o *outlook, share int) error {
	now := s.opts.now()
	latestTurn := now.Add(s.opts.Host.Recheck)
	var err error
	switch {
	case o.first == nil:
		err = s.lines.close(ctx, line)
	case o.rotates:
		err = s.joinRotation(ctx, line, o)
	default:
		err = s.giveTurn(ctx, line, o, min(max(o.until, now), latestTurn), share)
	}
	if err != nil {
		return err
	}
	return s.lines.setRightOfWay(ctx, line.ID, o.rivals, o.rightOfWay(line.ID, now, latestTurn))
}

func (s *lineServer) giveTurn(ctx context.Context, line *jobstore.Line, o *outlook, at gate.Instant, share int) error {
	now := s.opts.now()
	turn := s.opts.Store.NewTurn(at)
	if o.ready() {
		turn.Share = share
	}
	_, err := s.lines.passOn(ctx, line, func(line *jobstore.Line) {
		line.Open(turn)
		if o.refusal != nil {
			line.RecordRefusal(o.refusal, now)
		}
	})
	return err
}

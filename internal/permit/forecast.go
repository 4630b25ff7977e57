package permit

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/sluice/sluice/internal/gate"
	"github.com/sluice/sluice/internal/permit/control"
)

// minGuessedLatency is the least that calls are taken to last while none has ended.
const minGuessedLatency = 100 * time.Millisecond

// A Forecast is a private copy of a key's two gates, on which calls can be tried out
// ahead of time. It is only advice: the real gates decide.
type Forecast struct {
	own, shared scratchCopy
	madeAt      gate.Instant
	// route is set if the calls wait in a route's line.
	route *control.Control
	// edited says that a stored gate's limits were replaced on its copy.
	edited bool
	// nextEdit is [Forecast.NextEdit].
	nextEdit gate.Instant
}

// A scratchCopy is one gate of a forecast. Unlike that of a cached snapshot, its state may be changed.
type scratchCopy struct {
	gateRef
	*snapshot
}

// newScratchCopy copies snap, with the control and the state of g in place of its own.
func newScratchCopy(ref gateRef, snap *snapshot, g control.Gate) scratchCopy {
	private := *snap
	private.control = g.Control
	private.state = g.State.Clone()
	return scratchCopy{ref, &private}
}

// termsInForce returns the terms that the worker keeps to at this gate.
func (s scratchCopy) termsInForce() control.Terms { return s.inForce(s.control) }

// refusalAt is [gateRef.predict], with the worker's own limits in force once it is sure of them.
func (s scratchCopy) refusalAt(req *Request, at gate.Instant) *Refusal {
	if s.sureAt != 0 && at >= s.sureAt {
		s.limitsVersion = s.sureAt
		return s.predict(req, s.snapshot, at)
	}
	refusal := s.predict(req, s.snapshot, at)
	endBy(refusal, s.sureAt)
	return refusal
}

// Forecast copies the gates that req passes, as they were at most maxAge ago, and makes
// on the copies any edit of the limits that the next call would make. If sibling is set,
// the two forecasts use one copy of the API's gate, so each sees what the other books.
func (m *Manager) Forecast(ctx context.Context, req *Request, maxAge time.Duration, sibling *Forecast) (*Forecast, error) {
	own, shared := m.gateRefs(req)
	ownSnap, err := m.gates.recent(ctx, own, maxAge)
	if err != nil {
		return nil, err
	}

	f := &Forecast{madeAt: m.now()}
	f.route, err = m.readRouteOfLine(ctx, req, own)
	if err != nil {
		return nil, err
	}
	switch {
	case sibling != nil:
		f.shared = sibling.shared
	case len(req.Shared.Limits) == 0 && req.Key == "":
		f.shared = scratchCopy{shared, unusedSnapshot(shared, f.madeAt)}
	default:
		sharedSnap, err := m.gates.recent(ctx, shared, maxAge)
		if err != nil {
			return nil, err
		}
		sharedGate := sharedSnap.gate()
		if shared.replaces(sharedSnap.control) {
			sharedGate = sharedGate.Apply(shared.change(req), m.now())
			f.edited = sharedSnap.isStored() && mustRewrite(shared, sharedSnap)
		}
		shared.sureAt = m.sureAt(shared, sharedSnap.control)
		f.shared = newScratchCopy(shared, sharedSnap, sharedGate)
	}

	ownGate, ownEdited := editedKeyGate(req, own, ownSnap, f.shared.snapshot, m.now())
	f.edited = f.edited || (ownEdited && ownSnap.isStored())
	own.sureAt = m.sureAt(own, ownSnap.control)
	f.own = newScratchCopy(own, ownSnap, ownGate)
	sureAt := max(f.own.sureAt, f.shared.sureAt)
	if sureAt > m.now() {
		f.nextEdit = sureAt
	}
	return f, nil
}

// FirmForecast is [Manager.Forecast] for a caller that will wait as long as it says. It stores an
// edit of the limits that is due, since an edited bucket refills at its new rate only from then on.
// It also consults the API's memo whenever a call would.
func (m *Manager) FirmForecast(ctx context.Context, req *Request, maxAge time.Duration) (*Forecast, error) {
	for range maxTries {
		f, err := m.Forecast(ctx, req, maxAge, nil)
		if err != nil {
			return nil, err
		}
		if !f.edited && !m.editor.mustRejoin(req, f.own.gateRef, f.shared.gateRef) {
			return f, nil
		}
		own, _, err := m.editor.prepare(ctx, req) // this edits the API's gate
		if err == nil {
			err = m.editor.replaceLimits(ctx, req, own)
		}
		if err != nil && !errors.Is(err, errVersionChanged) {
			return nil, err
		}
	}
	return m.Forecast(ctx, req, maxAge, nil)
}

// NextEdit returns when a deploy settles, so that the worker may edit the limits. It is zero if
// none is to come.
func (f *Forecast) NextEdit() gate.Instant { return f.nextEdit }

// Earliest returns the first time, not before from, at which the gates would grant req.
// If that is later than from, it also returns the refusal that ends then.
func (f *Forecast) Earliest(req *Request, from gate.Instant) (gate.Instant, *Refusal) {
	var last *Refusal
	for {
		refusal := f.own.refusalAt(req, from)
		if refusal == nil {
			refusal = f.shared.refusalAt(req, from)
		}
		if refusal == nil {
			refusal = f.predictReplies(req, from)
		}
		if refusal == nil || refusal.Until <= from {
			return from, last
		}
		from = refusal.Until
		last = refusal
	}
}

// Book spends n calls like req at the given time, whether or not there is room.
func (f *Forecast) Book(req *Request, n int, at gate.Instant) {
	for _, s := range []scratchCopy{f.own, f.shared} {
		gateReq := s.gateRequest(req, s.snapshot, at)
		gateReq.Limits = s.state.Refine(gateReq.Limits, at)
		for i := range gateReq.Costs {
			gateReq.Costs[i] *= int64(n)
		}
		s.state.Spend(&gateReq, at)
	}
}

// OwnLeft is how much calls like req could spend at once of each of the key's limits.
func (f *Forecast) OwnLeft(req *Request, at gate.Instant) map[gate.MeterID]int64 {
	gateReq := f.own.gateRequest(req, f.own.snapshot, at)
	left := make(map[gate.MeterID]int64, len(gateReq.Limits))
	for _, limit := range gateReq.Limits {
		if !limit.Tally {
			left[limit.Meter] = f.own.state.Left(&limit, &gateReq, at)
		}
	}
	return left
}

// BreakerOpen reports whether the next call would be a breaker's probe.
func (f *Forecast) BreakerOpen() bool {
	return f.own.control.Breaker.Open() || f.shared.control.Breaker.Open()
}

// LeasesTaken reports whether the key has as many calls open as it may.
func (f *Forecast) LeasesTaken() bool { return f.own.leasesTaken(f.own.snapshot, f.madeAt) }

// Pace is the time between calls that the key's concurrency forces.
func (f *Forecast) Pace(req *Request) time.Duration {
	concurrency := f.own.control.ExternalUsage.SteadyConcurrency(f.own.termsInForce().Concurrency, f.madeAt)
	if concurrency == 0 {
		return 0
	}
	latency := f.own.state.Latency
	inFlight, firstExpiry := f.own.state.InFlight(f.madeAt)
	if latency == 0 && inFlight > 0 {
		// No call has ended yet, so calls take at least as long as the oldest has so far.
		oldestAge := req.leaseDuration(0) - firstExpiry.Sub(f.madeAt)
		latency = max(minGuessedLatency, oldestAge)
	}
	return latency / time.Duration(concurrency)
}

// A Usage is one gate's limits, and what has been spent against them.
type Usage struct {
	Terms   control.Terms
	Control *control.Control
	State   *gate.State
}

// Usage shows the key's gate and the API's. Call it before booking anything.
func (f *Forecast) Usage() (own, shared Usage) {
	return f.own.usage(), f.shared.usage()
}

func (s scratchCopy) usage() Usage {
	terms := s.termsInForce()
	if !s.isFollower() && !s.replaces(s.control) {
		terms = s.control.Terms // the gate has no counts for the limits that only this worker has
	}
	return Usage{Terms: terms, Control: s.control, State: s.state}
}

// AllKeys returns a separate forecast in which only the API's gate limits calls.
func (f *Forecast) AllKeys() *Forecast {
	return &Forecast{
		own:    scratchCopy{snapshot: unusedSnapshot(gateRef{}, f.madeAt)},
		shared: newScratchCopy(f.shared.gateRef, f.shared.snapshot, f.shared.gate()),
		madeAt: f.madeAt,
	}
}

// OwnKey returns a separate forecast in which only the key's gate limits calls.
func (f *Forecast) OwnKey() *Forecast {
	return &Forecast{
		own:    newScratchCopy(f.own.gateRef, f.own.snapshot, f.own.gate()),
		shared: scratchCopy{snapshot: unusedSnapshot(gateRef{}, f.madeAt)},
		madeAt: f.madeAt,
	}
}

// AllEndpoints returns a separate forecast without the limits that have a match.
func (f *Forecast) AllEndpoints() *Forecast {
	return &Forecast{own: f.own.withoutMatches(), shared: f.shared.withoutMatches(), madeAt: f.madeAt}
}

func (s scratchCopy) withoutMatches() scratchCopy {
	terms := s.termsInForce()
	terms.Limits = slices.DeleteFunc(slices.Clone(terms.Limits), func(l gate.Limit) bool { return l.Match != "" })
	c := *s.control
	c.Terms = terms
	s.terms = terms
	return newScratchCopy(s.gateRef, s.snapshot, control.Gate{Control: &c, State: s.state})
}

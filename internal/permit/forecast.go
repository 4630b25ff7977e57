package permit

import (
	"context"
	"time"

	"github.com/sluice/sluice/internal/gate"
	"github.com/sluice/sluice/internal/permit/control"
)

// A Forecast is a private copy of a key's gates, on which calls can be tried
// out ahead of time. It is advice; only the real gate admits.
type Forecast struct {
	own, shared scratchCopy
	taken       gate.Instant
}

type scratchCopy struct {
	gateRef
	*snapshot
}

// Forecast copies the gates that a passes, as they were at most maxAge ago.
// Forecasts made with one another as sibling spend one copy of the API's gate.
func (k *Manager) Forecast(ctx context.Context, a *Request, maxAge time.Duration, sibling *Forecast) (*Forecast, error) {
	own, shared := k.gateRefs(a)
	ownSnapshot, err := k.recent(ctx, own, maxAge)
	if err != nil {
		return nil, err
	}
	f := &Forecast{taken: k.now()}
	switch {
	case sibling != nil:
		f.shared = sibling.shared
	case len(a.Shared.Limits) == 0 && a.Key == "":
		f.shared = scratchCopy{shared, shared.unused(f.taken)}
	default:
		v, err := k.recent(ctx, shared, maxAge)
		if err != nil {
			return nil, err
		}
		next := v.gate()
		if shared.replaces(v.control) {
			next = next.Apply(shared.change(a), k.now())
		}
		f.shared = newScratchCopy(shared, v, next)
	}
	next := ownSnapshot.gate()
	edited := editedKey(a, own, ownSnapshot, f.shared.snapshot, k.now())
	if edited != nil {
		next = *edited
	}
	f.own = newScratchCopy(own, ownSnapshot, next)
	return f, nil
}

// newScratchCopy copies v, with g in place of what it saw.
func newScratchCopy(ref gateRef, v *snapshot, g control.Gate) scratchCopy {
	private := *v
	private.control = g.Control
	private.state = g.State.Clone()
	return scratchCopy{ref, &private}
}

// Earliest returns the first instant, not before from, at which the gates
// would admit a, and the refusal that ends then, if any.
func (f *Forecast) Earliest(a *Request, from gate.Instant) (gate.Instant, *Refusal) {
	var last *Refusal
	for {
		no := f.own.foresee(a, f.own.snapshot, from)
		if no == nil {
			no = f.shared.foresee(a, f.shared.snapshot, from)
		}
		if no == nil || no.Until <= from {
			return from, last
		}
		from = no.Until
		last = no
	}
}

// Book spends n calls like a at an instant.
func (f *Forecast) Book(a *Request, n int, at gate.Instant) {
	for _, s := range []scratchCopy{f.own, f.shared} {
		r := s.request(a, s.snapshot, at)
		for i := range r.Costs {
			r.Costs[i] *= int64(n)
		}
		s.state.Spend(&r, at)
	}
}

// BreakerOpen reports whether the next call would be a breaker's probe.
func (f *Forecast) BreakerOpen() bool {
	return f.own.control.Breaker.Open() || f.shared.control.Breaker.Open()
}

// Pace is the time between calls that the key's concurrency forces.
func (f *Forecast) Pace(a *Request) time.Duration {
	concurrency := f.own.control.ExternalUsage.Share(f.own.inForce(f.own.control).Concurrency, f.taken)
	if concurrency == 0 {
		return 0
	}
	latency := f.own.state.Latency
	n, first := f.own.state.InFlight(f.taken)
	if latency == 0 && n > 0 {
		// No call has ended yet, so calls take longer than the oldest has so far.
		latency = max(freshFor, (&Permit{Request: *a}).leaseFor()-first.Sub(f.taken))
	}
	return latency / time.Duration(concurrency)
}

// A Usage is one gate as it stands.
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
	terms := s.inForce(s.control)
	if s.limitsVersion != 0 && !s.replaces(s.control) {
		terms = s.control.Terms // the gate has not counted for the limits that only this worker has
	}
	return Usage{Terms: terms, Control: s.control, State: s.state}
}

// AllKeys returns a forecast of its own in which only the API's gate binds.
func (f *Forecast) AllKeys() *Forecast {
	shared := *f.shared.snapshot
	shared.state = shared.state.Clone()
	return &Forecast{own: scratchCopy{snapshot: gateRef{}.unused(f.taken)}, shared: scratchCopy{f.shared.gateRef, &shared}, taken: f.taken}
}

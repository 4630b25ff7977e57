package permit

import (
	"fmt"
	"time"

	"github.com/sluice/sluice/internal/gate"
)

// A Cause is the kind of a refusal.
type Cause string

// The causes.
const (
	LimitFull   Cause = "limit"
	Concurrency Cause = "concurrency"
	Paused      Cause = "pause"
	BreakerOpen Cause = "breaker"
	// PathPaused holds up one path, and not the rest of its line.
	PathPaused Cause = "path"
	// OperatorPaused means that an operator paused the calls.
	OperatorPaused Cause = "operator"
	// Probing means that the breaker's probe is in flight.
	Probing Cause = "probe"
	// TooCostly means that the call can never go: it costs more than a whole limit.
	TooCostly Cause = "cost"
)

// A Refusal says why a call cannot go now.
type Refusal struct {
	Cause Cause
	// Reason is for people, and completes "waiting for".
	Reason string
	// Until is when to ask again. If the refusal is Brief, that may be sooner.
	Until gate.Instant
	// Shared says that the API's gate refused, not the key's.
	Shared bool
	// CostLimited says that the limit counts a cost of every call, so that cheaper
	// calls could keep taking the room that this one waits for.
	CostLimited bool
	// Latency is how long the key's calls take, if the cause is Concurrency.
	Latency time.Duration
}

// EndsOnRelease reports whether the refusal ends as soon as some call in flight does.
func (r *Refusal) EndsOnRelease() bool { return r.Cause == Concurrency || r.Cause == Probing }

// blocked returns the refusal, if any, that v's control or r's cost make certain.
func (ref gateRef) blocked(a *Request, v *snapshot, r *gate.Request, now gate.Instant) *Refusal {
	for i := range r.Limits {
		l := &r.Limits[i]
		if r.Costs[i] > l.Quota(a.Urgent) {
			return ref.refusal(TooCostly, fmt.Sprintf("a cost of %d can never fit the limit of %s", r.Costs[i], l), now)
		}
	}
	paused := v.control.PausedUntil(a.Endpoint)
	breaker := &v.control.Breaker
	switch {
	case paused > now && paused >= breaker.Until:
		return ref.refusal(Paused, "the pause that the API asked for", paused)
	case breaker.Until > now && breaker.Probe != "":
		return ref.refusal(Probing, "the circuit breaker's probe", breaker.Until)
	case breaker.Until > now:
		return ref.refusal(BreakerOpen, "the circuit breaker, opened by: "+breaker.Cause, breaker.Until)
	}
	return nil
}

// pathPaused returns the refusal if a's own path is paused. Forecasts pass over
// it, or one job would hold up its line.
func (ref gateRef) pathPaused(a *Request, v *snapshot, now gate.Instant) *Refusal {
	if len(v.control.Pauses) == 0 {
		return nil
	}
	until := v.control.PausedUntil(a.pauseName())
	if until > now {
		return ref.refusal(PathPaused, "the pause that the API asked for on one path", until)
	}
	return nil
}

// explain turns the gate's decision on r into a refusal, or nil for a grant.
func (ref gateRef) explain(d *gate.Decision, v *snapshot, r *gate.Request, now gate.Instant) *Refusal {
	switch d.Verdict {
	case gate.Full:
		l := &r.Limits[d.Limit]
		no := ref.refusal(LimitFull, "the limit of "+l.String(), now.Add(d.Wait))
		no.CostLimited = l.Counts != "" && l.Match == ""
		return no
	case gate.Capped:
		reported, _ := v.control.ReportedQuota(r.Limits[d.Limit].Meter, now)
		return ref.refusal(LimitFull, "the API's own count of "+r.Limits[d.Limit].String(), reported.Until)
	case gate.Busy:
		return busy(r.Concurrency, d.State, now.Add(d.Wait))
	}
	return nil
}

// Busy is the refusal for a call whose own worker holds every lease.
func (k *Manager) Busy(a *Request) *Refusal {
	own, _ := k.gateRefs(a)
	return busy(a.Own.Concurrency, k.snapshot(own).state, k.now().Add(a.Hold))
}

func busy(concurrency int, s *gate.State, until gate.Instant) *Refusal {
	return &Refusal{Cause: Concurrency, Reason: fmt.Sprintf("the limit of %d at once", concurrency), Until: until, Latency: s.Latency}
}

// foresee returns the refusal that v shows for a at an instant, leases aside.
func (ref gateRef) foresee(a *Request, v *snapshot, at gate.Instant) *Refusal {
	r := ref.request(a, v, at)
	no := ref.blocked(a, v, &r, at)
	if no != nil {
		return no
	}
	r.Concurrency = 0
	r.Control = v.state.Control
	d := v.state.Decide(&r, at)
	return ref.explain(&d, v, &r, at)
}

func (ref gateRef) refusal(cause Cause, reason string, until gate.Instant) *Refusal {
	if ref.shared && cause != TooCostly {
		reason += " (all keys)"
	}
	return &Refusal{Cause: cause, Reason: reason, Until: until, Shared: ref.shared}
}

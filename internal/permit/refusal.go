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
	// Held means that an operator paused the calls.
	Held Cause = "operator"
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
	// Weighed says that the limit counts a cost of every call, so that cheaper
	// calls could keep taking the room that this one waits for.
	Weighed bool
	// Latency is how long the key's calls take, if the cause is Concurrency.
	Latency time.Duration
}

// Brief reports whether the refusal ends as soon as some call in flight does.
func (r *Refusal) Brief() bool { return r.Cause == Concurrency || r.Cause == Probing }

// blocked returns the refusal, if any, that v's control or r's cost make certain.
func (lv level) blocked(a *Ask, v *view, r *gate.Request, now gate.Instant) *Refusal {
	for i := range r.Limits {
		if l := &r.Limits[i]; r.Costs[i] > l.Quota(a.Urgent) {
			return lv.refusal(TooCostly, fmt.Sprintf("a cost of %d can never fit the limit of %s", r.Costs[i], l), now)
		}
	}
	paused, breaker := v.control.PausedUntil(a.Endpoint), &v.control.Breaker
	switch {
	case paused > now && paused >= breaker.Until:
		return lv.refusal(Paused, "the pause that the API asked for", paused)
	case breaker.Until > now && breaker.Probe != "":
		return lv.refusal(Probing, "the circuit breaker's probe", breaker.Until)
	case breaker.Until > now:
		return lv.refusal(BreakerOpen, "the circuit breaker, opened by: "+breaker.Cause, breaker.Until)
	}
	return nil
}

// pathPaused returns the refusal if a's own path is paused. Forecasts pass over
// it, or one job would hold up its line.
func (lv level) pathPaused(a *Ask, v *view, now gate.Instant) *Refusal {
	if len(v.control.Pauses) == 0 {
		return nil
	}
	if until := v.control.PausedUntil(a.pauseName()); until > now {
		return lv.refusal(PathPaused, "the pause that the API asked for on one path", until)
	}
	return nil
}

// explain turns the gate's decision on r into a refusal, or nil for a grant.
func (lv level) explain(d *gate.Decision, v *view, r *gate.Request, now gate.Instant) *Refusal {
	switch d.Verdict {
	case gate.Full:
		l := &r.Limits[d.Limit]
		no := lv.refusal(LimitFull, "the limit of "+l.String(), now.Add(d.Wait))
		no.Weighed = l.Counts != "" && l.Match == ""
		return no
	case gate.Capped:
		allowance, _ := v.control.Allowance(r.Limits[d.Limit].Meter, now)
		return lv.refusal(LimitFull, "the API's own count of "+r.Limits[d.Limit].String(), allowance.Until)
	case gate.Busy:
		return busy(r.Concurrency, d.State, now.Add(d.Wait))
	}
	return nil
}

// Busy is the refusal for a call whose own worker holds every lease.
func (k *Keeper) Busy(a *Ask) *Refusal {
	own, _ := k.levels(a)
	return busy(a.Own.Concurrency, k.view(own).state, k.now().Add(a.Hold))
}

func busy(concurrency int, s *gate.State, until gate.Instant) *Refusal {
	return &Refusal{Cause: Concurrency, Reason: fmt.Sprintf("the limit of %d at once", concurrency), Until: until, Latency: s.Latency}
}

// foresee returns the refusal that v shows for a at an instant, leases aside.
func (lv level) foresee(a *Ask, v *view, at gate.Instant) *Refusal {
	r := lv.request(a, v, at)
	if no := lv.blocked(a, v, &r, at); no != nil {
		return no
	}
	r.Concurrency, r.Control = 0, v.state.Control
	d := v.state.Decide(&r, at)
	return lv.explain(&d, v, &r, at)
}

func (lv level) refusal(cause Cause, reason string, until gate.Instant) *Refusal {
	if lv.shared && cause != TooCostly {
		reason += " (all keys)"
	}
	return &Refusal{Cause: cause, Reason: reason, Until: until, Shared: lv.shared}
}

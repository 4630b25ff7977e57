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
	// LimitFull means that a limit has no room, by our count or by the provider's.
	LimitFull Cause = "limit"
	// Concurrency means that every lease is in use.
	Concurrency Cause = "concurrency"
	// Paused means that the API asked for a pause.
	Paused Cause = "pause"
	// BreakerOpen means that too many calls in a row have failed.
	BreakerOpen Cause = "breaker"
	// PathPaused holds up one path, and not the rest of its line.
	PathPaused Cause = "path"
	// OperatorPaused means that an operator paused the calls.
	OperatorPaused Cause = "operator"
	// Probing means that the breaker's probe is in flight.
	Probing Cause = "probe"
	// RouteProbing means that a call is in flight whose reply will state its path's limit.
	RouteProbing Cause = "path_probe"
	// TooCostly means that the call can never go: it costs more than a whole limit.
	TooCostly Cause = "cost"
)

const pathPauseReason = "the pause that the API asked for on one path"

// A Refusal says why a call cannot go now.
type Refusal struct {
	Cause Cause
	// Reason is for people, and completes the words "waiting for".
	Reason string
	// Until is when to ask again. There may be room sooner if [Refusal.EndsOnRelease].
	Until gate.Instant
	// Shared says that the API's gate refused, not the key's.
	Shared bool
	// WholeKey says that the limit is the key's own, and covers all its calls.
	WholeKey bool
	// Meter names the limit that is full, if it is one of the key's own.
	Meter gate.MeterID
	// Spent is the total ever charged to the limit, if it counts a cost. It changes when a call begins.
	Spent int64
	// GivesWay says that the key's other jobs may go meanwhile, even if they are less urgent.
	GivesWay bool
	// Endpoint is set if the cause is PathPaused. It names the calls that are held up
	// with this one. They wait in a line of their own, and ask with it as their
	// [Request.Endpoint].
	Endpoint string
	// Latency is how long the key's calls take, if the cause is Concurrency.
	Latency time.Duration
}

// EndsOnRelease reports whether the refusal ends as soon as some call in flight does.
func (r *Refusal) EndsOnRelease() bool {
	return r.Cause == Concurrency || r.Cause == Probing || r.Cause == RouteProbing
}

// ConcurrencyRefusal returns the refusal for a call whose own worker holds every lease. It makes no
// call to the store.
func (m *Manager) ConcurrencyRefusal(req *Request) *Refusal {
	own, _ := m.gateRefs(req)
	return concurrencyRefusal(req.Own.Concurrency, m.gates.last(own).state, m.now().Add(req.MaxDuration))
}

// predict returns the refusal, if any, that the gate would give the call at the given
// time, going by a snapshot. It ignores concurrency, since leases come and go too fast.
func (ref gateRef) predict(req *Request, snap *snapshot, at gate.Instant) *Refusal {
	gateReq := ref.gateRequest(req, snap, at)
	refusal := ref.blocked(req, snap, &gateReq, at)
	if refusal != nil {
		return refusal
	}
	gateReq.Concurrency = 0
	gateReq.Control = snap.state.Control
	decision := snap.state.Decide(&gateReq, at)
	return ref.refusalFor(&decision, snap, &gateReq, at)
}

// blocked returns a refusal that does not depend on what has been spent: the call costs
// more than a whole limit, or the gate is [gateRef.stopped].
func (ref gateRef) blocked(req *Request, snap *snapshot, gateReq *gate.Request, now gate.Instant) *Refusal {
	for i := range gateReq.Limits {
		l := &gateReq.Limits[i]
		cost := gateReq.Costs[i]
		if cost > l.Quota(req.Urgent) {
			return ref.refusal(TooCostly, fmt.Sprintf("a cost of %d can never fit the limit of %s", cost, l), now)
		}
	}
	return ref.stopped(req, snap, now)
}

// stopped returns the refusal for a pause or an open breaker, whichever lasts longer.
func (ref gateRef) stopped(req *Request, snap *snapshot, now gate.Instant) *Refusal {
	pausedUntil := snap.control.PausedUntil(req.endpointsOfLine()...)
	breaker := &snap.control.Breaker
	switch {
	case pausedUntil > now && pausedUntil >= breaker.Until:
		return ref.refusal(Paused, "the pause that the API asked for", pausedUntil)
	case breaker.Until > now && breaker.ProbeLease != "":
		return ref.refusal(Probing, "the circuit breaker's probe", breaker.Until)
	case breaker.Until > now:
		return ref.refusal(BreakerOpen, breakerReason(breaker), breaker.Until)
	}
	return nil
}

// pathPaused returns the refusal for a pause that covers the call, and not its whole line.
// Forecasts ignore such pauses, or one job would hold up the rest.
func (ref gateRef) pathPaused(req *Request, snap *snapshot, now gate.Instant) *Refusal {
	if len(snap.control.Pauses) == 0 {
		return nil
	}
	until := snap.control.PausedUntil(req.group(), req.route())
	if until <= now {
		return nil
	}
	refusal := ref.refusal(Paused, pathPauseReason, until)
	if req.Endpoint == "" && snap.control.PausedUntil(req.group()) > now {
		refusal.Cause = PathPaused
		refusal.Endpoint = req.group()
		return refusal
	}
	return heldByRoute(req, refusal)
}

// refusalFor turns the gate's decision on gateReq into a refusal, or nil for a grant.
func (ref gateRef) refusalFor(decision *gate.Decision, snap *snapshot, gateReq *gate.Request, now gate.Instant) *Refusal {
	switch decision.Verdict {
	case gate.Full:
		l := &gateReq.Limits[decision.Limit]
		refusal := ref.limitRefusal(l, now.Add(decision.Wait))
		if l.Counts != "" {
			refusal.Spent = snap.state.Meter(l.Meter).Spent
		}
		return refusal
	case gate.Capped:
		l := &gateReq.Limits[decision.Limit]
		reported, _ := snap.control.ReportedQuota(l.Meter, now)
		return ref.fullRefusal(l, "the API's own count of "+l.String(), reported.Until)
	case gate.Busy:
		return concurrencyRefusal(gateReq.Concurrency, decision.State, now.Add(decision.Wait))
	}
	return nil
}

func (ref gateRef) limitRefusal(l *gate.Limit, until gate.Instant) *Refusal {
	return ref.fullRefusal(l, "the limit of "+l.String(), until)
}

func (ref gateRef) fullRefusal(l *gate.Limit, reason string, until gate.Instant) *Refusal {
	refusal := ref.refusal(LimitFull, reason, until)
	if !ref.shared {
		refusal.WholeKey = l.Match == ""
		refusal.Meter = l.Meter
	}
	return refusal
}

func concurrencyRefusal(concurrency int, state *gate.State, until gate.Instant) *Refusal {
	return &Refusal{
		Cause:    Concurrency,
		Reason:   fmt.Sprintf("the limit of %d at once", concurrency),
		Until:    until,
		WholeKey: true,
		Latency:  state.Latency,
	}
}

func (ref gateRef) refusal(cause Cause, reason string, until gate.Instant) *Refusal {
	if ref.shared && cause != TooCostly {
		reason += " (all keys)"
	}
	return &Refusal{Cause: cause, Reason: reason, Until: until, Shared: ref.shared}
}

package permit

import (
	"context"
	"strings"
	"time"

	"github.com/sluice/sluice/internal/gate"
	"github.com/sluice/sluice/internal/permit/control"
	"github.com/sluice/sluice/internal/reply"
)

const (
	// latencyWeight is the inverse weight of one call in a key's mean latency.
	latencyWeight = 8
	// maxCause bounds the text that an open breaker keeps.
	maxCause = 80
)

// A Report is what came of a permit's call.
type Report struct {
	Verdict reply.Verdict
	Latency time.Duration
	// Actual holds the costs that the reply states.
	Actual map[string]int64
	// Unsent says that the call failed before anything was written, and
	// StillOpen that the API may still be working on it.
	Unsent, StillOpen bool
	// Inconclusive says that the reply shows nothing of the API's health, as when a
	// token had expired.
	Inconclusive bool
	// FirstFailure is when this job first failed, if it has before.
	FirstFailure gate.Instant
}

// A BreakerResult is what a failed call means for its job.
type BreakerResult struct {
	// OpenUntil is set if a breaker is open, so the job is likely not at fault.
	OpenUntil gate.Instant
	// Alone says that the job failed two probes in a row: no other is waiting.
	Alone bool
	// OthersSucceed says that calls have succeeded since the job first failed, and
	// OnlyFailure that it has failed before and no other job has since.
	OthersSucceed, OnlyFailure bool
}

// Finish tells every worker what the reply taught, and then frees the lease.
// It logs a store that fails and goes on: the lease expires by itself, and the
// API will repeat its lesson.
func (k *Manager) Finish(ctx context.Context, p *Permit, r *Report) BreakerResult {
	var breaker BreakerResult
	own, shared := k.gateRefs(&p.Request)
	breaker.Alone = p.Probe && k.snapshot(own).control.Breaker.Prober == p.Request.Caller
	for _, ref := range []gateRef{own, shared} {
		if !r.teaches(k.snapshot(ref).control) {
			continue
		}
		c, err := k.amend(ctx, ref, func(c *control.Control, now gate.Instant) {
			r.pause(c, p, ref, now)
			r.applyRemaining(c, p, ref, now)
			if !ref.shared {
				r.trackExternalUsage(c, p, ref, &k.snapshot(shared).control.ExternalUsage, now)
			}
			r.updateBreaker(c, p, ref, now)
		})
		if err != nil {
			k.Log.Warn("could not share what a reply taught", "gate", ref.name, "error", err)
			continue
		}
		breaker.OpenUntil = max(breaker.OpenUntil, c.Breaker.Until)
		if !ref.shared && r.FirstFailure != 0 {
			breaker.OthersSucceed = r.FirstFailure < c.Breaker.Healed
			breaker.OnlyFailure = c.Breaker.Sole == p.Request.Caller
		}
	}
	k.settle(ctx, p, r)
	return breaker
}

// Refund gives back a permit whose call was never sent.
func (k *Manager) Refund(ctx context.Context, p *Permit) {
	if p.Probe {
		own, shared := k.gateRefs(&p.Request)
		for _, ref := range []gateRef{own, shared} {
			// If this fails, the next probe waits for the lease to run out.
			_, _ = k.amend(ctx, ref, func(c *control.Control, now gate.Instant) { c.Breaker.CancelProbe(p.Lease, now) })
		}
	}
	k.settle(ctx, p, &Report{Unsent: true})
}

// teaches is false for the usual call, which has no news for c.
func (r *Report) teaches(c *control.Control) bool {
	v := &r.Verdict
	return v.Outcome != reply.OK || v.HasWait || v.MinWait > 0 || len(v.Counts) > 0 ||
		c.Throttles > 0 || len(c.Waits) > 0 || c.Breaker.Failures > 0 || c.Breaker.Open() || c.ExternalUsage.Until != 0
}

func (r *Report) pause(c *control.Control, p *Permit, ref gateRef, now gate.Instant) {
	v := &r.Verdict
	if v.Outcome == reply.OK || (v.Outcome == reply.Fail && v.Fault == reply.JobFault) {
		c.EndThrottling()
	}
	// A throttle on an endpoint with a limit of its own is taken to be that limit's.
	var endpoint string
	if v.Scope == reply.Endpoint || (v.Scope == reply.Key && v.Outcome == reply.Throttled && p.Request.Matched()) {
		endpoint = p.Request.pauseName()
	}
	if !ref.shared || v.Scope == reply.API {
		c.ApplyThrottle(v, endpoint, Jitter(p.Request.Caller), now)
	}
}

func (r *Report) applyRemaining(c *control.Control, p *Permit, ref gateRef, now gate.Instant) {
	if len(r.Verdict.Counts) == 0 || r.Verdict.Outcome == reply.Throttled {
		return // a throttle's own wait is the better word
	}
	for _, g := range p.Grants {
		if g.Shared != ref.shared {
			continue
		}
		// The positions are in the limits of the grant, which an edit may have changed since.
		granted, err := control.Decode(g.Control)
		if err != nil {
			continue
		}
		limits := ref.inForce(granted).Limits
		if len(g.Positions) != len(limits) {
			continue
		}
		for _, count := range r.Verdict.Counts {
			i, ok := counted(limits, &p.Request, count)
			if ok && (count.Scope == reply.API) == ref.shared {
				c.ApplyRemaining(&limits[i], g.Positions[i], count, now)
			}
		}
	}
}

// trackExternalUsage keeps track of a key's rival, which may be one at the API's gate.
func (r *Report) trackExternalUsage(c *control.Control, p *Permit, ref gateRef, shared *control.ExternalUsage, now gate.Instant) {
	if shared.Until > now && c.ExternalUsage.Until <= now {
		c.ExternalUsage.Notice(now, now)
	}
	v := &r.Verdict
	switch {
	case v.Outcome != reply.Throttled:
		c.ExternalUsage.RecordSuccess(now)
	case !v.HasWait:
		for _, g := range p.Grants {
			if !g.Shared {
				c.ExternalUsage.ReduceConcurrency(g.InFlight, ref.inForce(c).Concurrency, now)
			}
		}
	}
}

// counted finds the limit that a provider's count is about. If the count does
// not name its period, that is the shortest limit that could hold it.
func counted(limits []gate.Limit, a *Request, count reply.Count) (best int, found bool) {
	for i := range limits {
		l := &limits[i]
		if l.Counts != count.Counts || a.cost(l) == 0 || (count.Scope == reply.Endpoint) != (l.Match != "") {
			continue
		}
		if l.Period == count.Period {
			return i, true
		}
		fits := count.Period == 0 && count.Remaining < l.Capacity() && (!count.HasReset || count.Reset <= l.Period+time.Second)
		if fits && (!found || l.Period < limits[best].Period) {
			best = i
			found = true
		}
	}
	return best, found
}

func (r *Report) updateBreaker(c *control.Control, p *Permit, ref gateRef, now gate.Instant) {
	v := &r.Verdict
	policy := p.Request.API.Breaker
	failure := control.Failure{
		Lease: p.Lease, Caller: p.Request.Caller, Threshold: policy.Failures, OpenFor: policy.Open,
		Cause: strings.ToValidUTF8(v.Reason[:min(len(v.Reason), maxCause)], ""),
	}
	if v.Fault == reply.NoCredit && v.HasWait {
		failure.OpenFor = min(policy.Open, max(v.Wait, time.Second)) // the API has said when there is more
	}
	if ref.shared {
		failure.Caller = Fingerprint(p.Request.Key)
	}
	switch {
	case policy.Failures == 0:
		c.Breaker = control.Breaker{}
	case r.Inconclusive, v.Outcome == reply.Throttled, v.Fault == reply.Local, ref.shared && concernsOneKey(v):
		c.Breaker.CancelProbe(p.Lease, now)
	case v.Outcome == reply.OK, v.Fault == reply.JobFault:
		c.Breaker.Succeed(p.Lease, now)
	case c.Breaker.Probing(p.Lease):
		c.Breaker.Fail(failure, now)
	case r.FirstFailure != 0 && r.FirstFailure < c.Breaker.Healed && v.Fault == reply.Outage:
		// Others have succeeded since this job began to fail, so it is the job.
	case ref.shared && (p.Request.Key == "" || policy.Failures == 1):
		// The API's breaker is for failures of several keys.
	default:
		c.Breaker.Fail(failure, now)
	}
}

// concernsOneKey reports whether the API refused a key, and may well serve the others.
func concernsOneKey(v *reply.Verdict) bool {
	refusedCaller := v.Fault == reply.Credentials || v.Fault == reply.NoCredit || v.Fault == reply.Blocked
	return refusedCaller && v.Scope != reply.API
}

func (k *Manager) settle(ctx context.Context, p *Permit, r *Report) {
	own, shared := k.gateRefs(&p.Request)
	for _, g := range p.Grants {
		ref := own
		if g.Shared {
			ref = shared
		}
		end, err := k.settlement(p, ref, g, r)
		if err == nil && (end.Unsent || end.Actual != nil || end.Grant.Lease != "") && !r.StillOpen {
			err = k.Store.Settle(ctx, ref.name, end, k.now())
			if err == nil && (end.Unsent || end.Actual != nil) {
				k.forgetSpending(ref)
			}
		}
		if err != nil {
			k.Log.Warn("could not hand back a permit; its lease will expire", "gate", ref.name, "error", err)
		}
	}
}

func (k *Manager) settlement(p *Permit, ref gateRef, g Grant, r *Report) (gate.Settlement, error) {
	v := k.snapshot(ref)
	granted := v
	if g.Control != v.text {
		c, err := control.Decode(g.Control)
		if err != nil {
			return gate.Settlement{}, err
		}
		granted = &snapshot{text: g.Control, control: c}
	}
	end := gate.Settlement{Grant: p.request(ref, granted, g.At), At: g.At, Unsent: r.Unsent}
	for i := range end.Grant.Limits {
		l := &end.Grant.Limits[i]
		declared := end.Grant.Costs[i]
		actual, ok := r.Actual[l.Counts]
		if ok && declared > 0 && actual != declared {
			if end.Actual == nil {
				end.Actual = append(end.Actual, end.Grant.Costs...)
			}
			end.Actual[i] = min(max(actual, 0), gate.MaxAmount)
		}
	}
	end.Latency = r.Latency
	if v.state.Latency > 0 && r.Latency > 0 {
		end.Latency = v.state.Latency + (r.Latency-v.state.Latency)/latencyWeight
	}
	return end, nil
}

// forgetSpending ages lv's view, so that no refusal is repeated from it.
func (k *Manager) forgetSpending(ref gateRef) {
	k.mu.Lock()
	defer k.mu.Unlock()
	v := k.snapshots[ref.name]
	if v != nil {
		k.snapshots[ref.name] = &snapshot{text: v.text, control: v.control, state: v.state}
	}
}

package permit

import (
	"math"
	"time"

	"github.com/sluice/sluice/internal/gate"
)

// This file decides which of its two gates a call asks first. That one is refunded if the
// other refuses.

// shortPeriod divides the limits that space calls out from those that are a quota. A leaky
// bucket only ever spaces them out.
const shortPeriod = time.Minute

// gatesToPass returns the gates that must grant the call, in order.
func (c *gateCache) gatesToPass(req *Request, own, shared gateRef) []gateRef {
	switch {
	case len(c.sharedLimits(shared)) == 0:
		return []gateRef{own}
	case c.sharedGoesFirst(req, own, shared):
		return []gateRef{shared, own}
	}
	return []gateRef{own, shared}
}

// sharedGoesFirst has the gate with the shorter limits go first, as a rule. A refund can be
// lost, and that gate forgets the call sooner.
func (c *gateCache) sharedGoesFirst(req *Request, own, shared gateRef) bool {
	switch {
	case req.Shared.Longest() >= req.Own.Longest():
		return false
	case own.leasesTaken(c.last(own), c.now()):
		// A call that waits for a lease asks again and again, and must not take and refund
		// a slot of all keys each time.
		return false
	}
	return !c.mayDrainBucket(req, own, shared)
}

// mayDrainBucket reports whether one of the key's short limits may turn away many calls that the
// API's token bucket has granted. A bucket gets back less than a refunded call took, so workers
// that ask at once could drain it. It reports false if the key's quota, as this worker last saw
// it, has no more room than the bucket: a lost refund would then cost one of its last slots.
func (c *gateCache) mayDrainBucket(req *Request, own, shared gateRef) bool {
	isTokenBucket := func(l *gate.Limit) bool { return l.Algorithm == gate.TokenBucket }
	isShort := func(l *gate.Limit) bool { return l.Period <= shortPeriod || l.Algorithm == gate.LeakyBucket }
	isQuota := func(l *gate.Limit) bool { return !isShort(l) }
	now := c.now()
	inBucket := shared.room(req, c.last(shared), isTokenBucket, now)
	if inBucket == math.MaxInt64 {
		return false // the call spends no token bucket of the API's
	}
	ofKey := c.last(own)
	return own.room(req, ofKey, isShort, now) < inBucket && inBucket < own.room(req, ofKey, isQuota, now)
}

// room is how many calls like req some of the gate's limits would admit at once, going by a
// snapshot. It is zero with a leaky bucket, and MaxInt64 if the call spends none of them.
func (ref gateRef) room(req *Request, snap *snapshot, among func(*gate.Limit) bool, now gate.Instant) int64 {
	gateReq := ref.gateRequest(req, snap, now)
	calls := int64(math.MaxInt64)
	for i, cost := range gateReq.Costs {
		limit := &gateReq.Limits[i]
		if cost > 0 && !limit.Tally && among(limit) {
			calls = min(calls, snap.state.Left(limit, &gateReq, now)/cost)
		}
	}
	return calls
}

package permit

import (
	"math"
	"time"

	"github.com/sluice/sluice/internal/gate"
)

// This file decides which of its two gates a call asks first. That one is refunded if the
// other refuses.

// shortPeriod is the longest limit that soon makes up for a slot whose refund was lost.
const shortPeriod = time.Minute

// gatesToPass returns the gates that must grant the call, in order.
func (m *Manager) gatesToPass(req *Request, own, shared gateRef) []gateRef {
	switch {
	case len(m.gates.sharedLimits(shared)) == 0:
		return []gateRef{own}
	case m.sharedGoesFirst(req, own, shared):
		return []gateRef{shared, own}
	}
	return []gateRef{own, shared}
}

// sharedGoesFirst has the gate with the shorter limits go first, as a rule. A refund can be
// lost, and that gate forgets the call sooner.
func (m *Manager) sharedGoesFirst(req *Request, own, shared gateRef) bool {
	switch {
	case req.Shared.Longest() >= req.Own.Longest():
		return false
	case m.gates.looksBusy(own):
		// A call that waits for a lease asks again and again, and must not take and refund
		// a slot of all keys each time.
		return false
	}
	// A token bucket gets back less than a refunded call took. Workers that ask at once could
	// drain the API's, only for one of the key's short limits to turn most of them away.
	now := m.now()
	isShort := func(l *gate.Limit) bool { return l.Period <= shortPeriod }
	isTokenBucket := func(l *gate.Limit) bool { return l.Algorithm == gate.TokenBucket }
	inBuckets, hasBucket := shared.room(req, m.gates.last(shared), isTokenBucket, now)
	ofKey, _ := own.room(req, m.gates.last(own), isShort, now)
	return !hasBucket || inBuckets <= ofKey
}

// room is how many calls like req some of the gate's limits would admit at once, going by a
// snapshot. found says that the call spends any of them.
func (ref gateRef) room(req *Request, snap *snapshot, among func(*gate.Limit) bool, now gate.Instant) (calls int64, found bool) {
	gateReq := ref.gateRequest(req, snap, now)
	calls = math.MaxInt64
	for i, cost := range gateReq.Costs {
		limit := &gateReq.Limits[i]
		if cost > 0 && !limit.Tally && among(limit) {
			calls = min(calls, snap.state.Left(limit, &gateReq, now)/cost)
			found = true
		}
	}
	return calls, found
}

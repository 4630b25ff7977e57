package permit

import (
	"context"
	"time"

	"github.com/sluice/sluice/internal/gate"
	"github.com/sluice/sluice/internal/permit/control"
)

const (
	// keepFor is how much longer than one call a lease lasts, so that it can be passed on. It is
	// a little longer than a worker serves one line, and is what a dead worker's leases gain.
	keepFor = 5 * time.Second
	// blockLife is how far a block is dated ahead for calls that must wait for a lease. Another
	// worker's pause can go unseen for that long.
	blockLife = 500 * time.Millisecond
	// blockUse is the time for which such a block is sized. It is less than blockLife, so
	// that a block is seldom left over, since a refund is a write.
	blockUse = 300 * time.Millisecond

	// A block takes at most one part in this many of what a limit has left. A block for calls
	// that can start at once wastes nothing. One that is dated ahead holds its quota for longer,
	// and one at the API's gate would pass the other keys that are waiting.
	immediateShare = 2
	cautiousShare  = 32

	// busyForEach, times the concurrency, is how long a worker that expects a lease from its own
	// calls believes that the gate has none free. Otherwise all workers would race for each
	// lease that is released, and the more leases a gate has, the more each lost race costs.
	busyForEach = 2 * time.Millisecond
	maxBusyFor  = 500 * time.Millisecond
)

// An order is one try to get a call past one gate.
type order struct {
	ref gateRef
	now gate.Instant
	// call is what the call needs. Its lease and block are spares, or come with the grant.
	call  gate.Request
	lease *lease
	block *block
	// leastLife is how far any new block must be dated ahead.
	leastLife time.Duration

	granted bool
	// newLeases counts the leases that the grant brought, and spareLeases has those of them
	// that the call does not need.
	newLeases   int
	spareLeases []lease
}

func (o *order) needsLease() bool { return o.call.Lease != "" && o.lease == nil }

// placeOrder gets the order's call past its gate, with spares as far as they go, and takes
// more for up to that many following calls. With tryAgain, the gate has refused only the
// control of the snapshot, or only the size of the block.
func (m *Manager) placeOrder(ctx context.Context, p *Permit, o *order, following int) (_ *Refusal, tryAgain bool, _ error) {
	if !p.Request.Tracked {
		if p.spares.checkOut(o, p.Ends, m.timing.recentSendDelay()) {
			m.spares.giveBack(ctx, &p.Request, p.spares)
			o.now = m.now()
		}
		defer func() {
			if p.spares.checkIn(o) {
				m.spares.giveBack(ctx, &p.Request, p.spares)
			}
		}()
	}
	if o.block != nil && !o.needsLease() {
		o.block.Spend(o.call.Costs)
		p.addFromBlock(o, "")
		return nil, false, nil
	}

	snap := m.gates.last(o.ref)
	ownSnap := m.gates.last(p.own)
	view := p.spares.outlook(ownSnap.state.Latency)
	if following > 0 && o.needsLease() {
		refusal := o.stillBusy(snap, view)
		if refusal != nil {
			return refusal, false, nil
		}
	}
	if !isCalm(ownSnap.control, o.now) || !isCalm(m.gates.last(p.shared).control, o.now) {
		following = 0 // each reply may stop the calls after it
	}
	if len(m.gates.sharedLimits(p.shared)) > 0 {
		o.leastLife = m.timing.blockLifeForTwoGates(p)
	}
	ask, fresh := m.planOrder(o, snap, view, p.expectedCalls(following, ownSnap, view, o))

	decision, err := m.recounter.askStore(ctx, o.ref.name, *ask, o.now)
	if err != nil {
		if ask.Lease != "" {
			// It may have been granted. If not, refunding the lease does nothing.
			p.Grants = append(p.Grants, Grant{Shared: o.ref.shared, Control: ask.Control, At: o.now, request: ask})
		}
		return nil, false, err
	}
	if decision.Verdict == gate.Granted {
		answered := m.now()
		o.receive(p, ask, fresh, &decision, answered)
		m.keepDelay(p, o, &decision, answered)
	}
	if _, err := m.gates.record(o.ref, decision.State.Control, decision.State, o.now); err != nil {
		return nil, false, err
	}
	blockTooLarge := fresh != nil && decision.Verdict == gate.Full
	if decision.Verdict == gate.Stale || blockTooLarge {
		return nil, true, nil
	}
	return o.ref.refusalFor(&decision, snap, ask, o.now), false, nil
}

// keepDelay holds p to the [gate.Request.Delay] with which it was granted. A store with a clock
// of its own may have decided as late as it answered.
func (m *Manager) keepDelay(p *Permit, o *order, decision *gate.Decision, answered gate.Instant) {
	decided := o.now
	if decision.At != o.now {
		decided = answered
		m.timing.observeStore(answered.Sub(o.now))
	}
	if o.call.Delay > 0 {
		p.notBefore = max(p.notBefore, decided.Add(o.call.Delay))
	}
}

// stillBusy returns the refusal of a gate that has only just been seen with every lease taken.
func (o *order) stillBusy(snap *snapshot, view outlook) *Refusal {
	age := o.now.Sub(snap.seenAt)
	busyFor := min(time.Duration(o.call.Concurrency)*busyForEach, maxBusyFor)
	if view.held == 0 || view.releasedAt >= snap.seenAt || age < 0 || age >= busyFor {
		return nil
	}
	inFlight, firstExpiry := snap.state.InFlight(o.now)
	if inFlight < o.call.Concurrency {
		return nil
	}
	return concurrencyRefusal(o.call.Concurrency, snap.state, firstExpiry)
}

// isCalm reports whether the API's replies have lately given no sign of trouble.
func isCalm(c *control.Control, now gate.Instant) bool {
	for _, quota := range c.ReportedQuotas {
		if quota.Until > now {
			return false
		}
	}
	throttling := c.Throttles > 0 || len(c.Waits) > 0
	failing := c.Breaker.Failures > 0 || c.Breaker.Open()
	return !throttling && !failing && c.ExternalUsage.Until <= now
}

// A demand counts the calls that follow one in its worker.
type demand struct {
	// all of them are waiting. atOnce can start now, and soon within blockUse.
	all, atOnce, soon int64
}

// expectedCalls says when the calls that follow o's will start, given the key's gate.
func (p *Permit) expectedCalls(following int, ownSnap *snapshot, view outlook, o *order) demand {
	all := int64(following)
	concurrency := p.own.inForce(ownSnap.control).Concurrency
	if concurrency == 0 {
		return demand{all: all, atOnce: all, soon: all}
	}

	var free int
	if o.needsLease() {
		inFlight, _ := ownSnap.state.InFlight(o.now)
		free = min(max(0, concurrency-inFlight-1), gate.MaxSpareLeases)
	}
	d := demand{all: all, atOnce: min(all, int64(view.idle+free))}
	d.soon = d.atOnce
	// A count in a reply is compared with the meter as it was at the grant, so the calls of
	// an API that states counts must not be made long after it.
	if view.plainReply && view.latency > 0 {
		passedOn := int64(time.Duration(view.held+free) * blockUse / view.latency)
		d.soon = min(all, d.atOnce+passedOn)
	}
	return d
}

// planOrder returns what to ask the store for, and the new block if that holds one.
func (m *Manager) planOrder(o *order, snap *snapshot, view outlook, d demand) (*gate.Request, *gate.Block) {
	ask := o.call
	var fresh *gate.Block
	if o.block != nil {
		ask.Costs = make([]int64, len(ask.Limits))
	} else {
		fresh = o.planBlock(snap.state, d)
	}
	if fresh != nil {
		ask = fresh.Request
	}

	if !o.needsLease() {
		ask.Lease = ""
		ask.Concurrency = 0
		return &ask, fresh
	}
	if d.all > 0 && view.latency > 0 && view.latency <= keepFor/2 {
		ask.LeaseFor += keepFor
	}
	// The snapshot may not show the leases that are free, and the store grants only those.
	withSlots := min(d.all, snap.state.SpareCalls(&o.call, immediateShare, o.now))
	for range min(withSlots, int64(ask.Concurrency-1), gate.MaxSpareLeases) {
		ask.SpareLeases = append(ask.SpareLeases, m.newLease(false))
	}
	return &ask, fresh
}

// planBlock returns a block for the call and those that follow, or nil if it should go alone.
func (o *order) planBlock(state *gate.State, d demand) *gate.Block {
	if o.call.Delay > 0 {
		return nil // the calls must be spaced
	}
	ahead := o.call
	ahead.Lead += blockLife
	if d.soon > d.atOnce && d.soon <= state.SpareCalls(&ahead, cautiousShare, o.now) {
		return gate.NewBlock(&o.call, d.soon, blockLife)
	}
	share := int64(immediateShare)
	if o.ref.shared {
		share = cautiousShare
	}
	atOnce := o.call
	atOnce.Lead += o.leastLife
	spare := min(d.atOnce, state.SpareCalls(&atOnce, share, o.now))
	if spare == 0 {
		return nil
	}
	return gate.NewBlock(&o.call, spare, o.leastLife)
}

// receive gives p its part of a grant, and leaves the rest in the order.
func (o *order) receive(p *Permit, ask *gate.Request, fresh *gate.Block, decision *gate.Decision, now gate.Instant) {
	if ask.Lease != "" && !p.Request.Tracked {
		granted := lease{
			id:          ask.Lease,
			asked:       o.now,
			until:       o.now.Add(ask.LeaseFor),
			concurrency: ask.Concurrency,
			keepable:    ask.LeaseFor > o.call.LeaseFor,
		}
		o.lease = new(granted)
		for _, id := range ask.SpareLeases {
			if decision.State.Holds(id) {
				granted.id = id
				o.spareLeases = append(o.spareLeases, granted)
			}
		}
		o.newLeases = 1 + len(o.spareLeases)
	}

	switch {
	case fresh != nil:
		fresh.At = decision.At
		o.block = &block{
			Block:   fresh,
			asked:   o.now,
			expires: o.now.Add(ask.Lead + p.Request.Own.Margin/2),
			took:    now.Sub(o.now),
			grant:   newGrant(o.ref, ask, o.call.Costs, decision),
			saved:   decision.WaitSaved,
		}
		p.addFromBlock(o, ask.Lease)
	case o.block != nil:
		o.block.Spend(o.call.Costs)
		p.addFromBlock(o, "")
		p.waitFor(decision.WaitSaved)
	default:
		grant := newGrant(o.ref, ask, o.call.Costs, decision)
		grant.request.SpareLeases = nil // they are settled apart from this call
		p.add(o, grant)
		p.waitFor(decision.WaitSaved)
	}
}

// addFromBlock gives p the slot that the order's block has paid for. withLease names the
// call's lease if the same request brought it.
func (p *Permit) addFromBlock(o *order, withLease string) {
	b := o.block
	part := b.Part(o.call.Costs)
	part.Lease = withLease
	grant := b.grant
	grant.request = &part
	p.add(o, grant)
	p.waitFor(b.saved)
	p.Expires = min(p.Expires, b.expires)
	if b.asked < p.Issued {
		p.excludedWait -= b.took // the next permit may have to wait for the store again
	}
}

// add gives p a grant, and the order's lease.
func (p *Permit) add(o *order, grant Grant) {
	o.granted = true
	p.Grants = append(p.Grants, grant)
	if o.lease != nil {
		p.lease = o.lease
	}
}

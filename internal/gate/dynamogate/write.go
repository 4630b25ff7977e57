package dynamogate

import (
	"slices"
	"time"

	"github.com/sluice/sluice/internal/gate"
	"github.com/sluice/sluice/internal/table"
)

// An expression is at most 4 KB. These bounds, with maxLimits, keep within it.
const (
	maxMarkRemovals  = 64
	maxLeaseRemovals = 16
)

// ttlSlack is added whenever the TTL is raised, so that few writes raise it.
const ttlSlack = 24 * time.Hour

// A write is one conditional update, planned from a copy that may be stale.
type write struct {
	table.Update
	from *snapshot
	now  gate.Instant
}

// newWrite plans a change to the item that from is a copy of, and to no other.
func newWrite(from *snapshot, now gate.Instant) *write {
	w := &write{from: from, now: now}
	w.Require(w.Path(attrIncarnation), "=", table.N(from.incarnation))
	w.Add(w.Path(attrWrites), 1)
	return w
}

// planReplace writes s whole, over exactly the item that from shows.
func planReplace(from *snapshot, state *gate.State, now gate.Instant) *write {
	w := &write{from: from, now: now}
	if from.exists() {
		w.Require(w.Path(attrIncarnation), "=", table.N(from.incarnation))
		w.Require(w.Path(attrWrites), "=", table.N(from.state.Writes))
	} else {
		w.RequireMissing(w.Path(attrIncarnation))
	}
	leases := table.Item{}
	for _, lease := range state.Leases {
		leases[lease.ID] = table.N(lease.Until)
	}
	w.Set(w.Path(table.Format), table.N(format))
	w.Set(w.Path(attrIncarnation), table.N(max(int64(now), from.incarnation+1)))
	w.Set(w.Path(attrWrites), table.N(from.state.Writes+1))
	w.Set(w.Path(attrControl), table.S(state.Control))
	w.Set(w.Path(attrLeases), table.M(leases))
	w.Set(w.Path(attrLatency), table.N(state.Latency/time.Microsecond))
	w.Set(w.Path(table.TTL), table.N(max(state.Until, now).Add(ttlSlack)/second))
	for i := range state.Meters {
		w.Set(w.Path(meterName(state.Meters[i].ID)), table.M(encodeMeter(&state.Meters[i])))
	}
	for _, old := range from.state.Meters {
		if !slices.ContainsFunc(state.Meters, func(meter gate.Meter) bool { return meter.ID == old.ID }) {
			w.Remove(w.Path(meterName(old.ID)))
		}
	}
	return w
}

// planAcquire writes the grant that from shows room for.
func planAcquire(from *snapshot, req *gate.Request, now gate.Instant) *write {
	after := from.state.Clone()
	after.Spend(req, now)
	if !from.exists() {
		return planReplace(from, after, now)
	}
	w := newWrite(from, now)
	w.Require(w.Path(attrControl), "=", table.S(req.Control))
	for i := range req.Limits {
		limit := &req.Limits[i]
		cost := req.CostOf(i)
		if cost > 0 {
			w.charge(limit, req, cost, after)
			w.requireRoom(req, i)
		}
	}
	if req.Lease != "" {
		w.acquireLease(req)
	}
	w.removeOldMarks()
	w.extendTTL(after.Until)
	return w
}

// planSettle writes a settlement.
func planSettle(from *snapshot, settlement *gate.Settlement, now gate.Instant) *write {
	after := from.state.Clone()
	after.Settle(settlement, now)
	w := newWrite(from, now)
	w.release(settlement)
	for i := range settlement.Grant.Limits {
		change := settlement.Correction(i)
		switch {
		case change > 0:
			w.charge(&settlement.Grant.Limits[i], &settlement.Grant, change, after)
		case change < 0:
			w.credit(settlement, i)
		}
	}
	w.extendTTL(after.Until)
	return w
}

// planRelease writes a settlement that only hands back a lease. That needs no copy.
func planRelease(settlement *gate.Settlement) *write {
	w := &write{}
	w.Add(w.Path(attrWrites), 1)
	w.release(settlement)
	return w
}

// planSweep removes expired leases that are too many for one grant to remove.
func planSweep(from *snapshot, now gate.Instant) *write {
	w := newWrite(from, now)
	expired := from.expiredLeases(now)
	for _, lease := range expired[:min(len(expired), 8*maxLeaseRemovals)] {
		w.Remove(w.Path(attrLeases, lease.ID))
	}
	return w
}

// charge spends cost against l; after is the state that the copy predicts.
func (w *write) charge(limit *gate.Limit, req *gate.Request, cost int64, after *gate.State) {
	meter := meterName(limit.Meter)
	if !w.from.hasMeter(limit.Meter) {
		w.RequireMissing(w.Path(meter))
		w.Set(w.Path(meter), table.M(encodeMeter(after.Meter(limit.Meter))))
		return
	}
	spent := w.Path(meter, attrSpent)
	switch {
	case !limit.Algorithm.Refills():
		// Before Spent changes, for stand-ins that let a clause see an earlier one.
		w.SetIfMissing(w.Path(meter, markName(limit.Expiry(w.now.Add(req.Lead), req.Margin))), spent)
	case w.from.state.Meter(limit.Meter).Full <= w.now:
		// An update has no max(), so the copy picks a side and the condition checks it.
		w.Require(w.Path(meter, attrFull), "<=", table.N(w.now))
		w.Set(w.Path(meter, attrFull), table.N(w.now.Add(limit.Refill(cost))))
	default:
		w.Require(w.Path(meter, attrFull), ">", table.N(w.now))
		w.Add(w.Path(meter, attrFull), limit.Refill(cost).Microseconds())
	}
	if limit.Algorithm.Refills() {
		w.Set(w.Path(meter, attrCharged), table.N(w.now))
	}
	w.Add(spent, cost)
}

// requireRoom makes the write conditional on limit i having room. Marks are
// history, so a stale copy gives a lower ceiling, never an unsafe one, and the
// condition holds however many others wrote in between.
func (w *write) requireRoom(req *gate.Request, i int) {
	limit := &req.Limits[i]
	cost := req.CostOf(i)
	if !w.from.hasMeter(limit.Meter) {
		return
	}
	meter := meterName(limit.Meter)
	m := w.from.state.Meter(limit.Meter)
	if limit.Algorithm.Refills() {
		w.Require(w.Path(meter, attrFull), "<=", table.N(w.now.Add(limit.Tolerance(cost, req.Urgent, req.Margin+req.Lead))))
	} else {
		w.Require(w.Path(meter, attrSpent), "<=", table.N(m.Spent+limit.Quota(req.Urgent)-m.Used(limit, w.now)-cost))
	}
	if req.Ceilings != nil && req.Ceilings[i] != 0 {
		w.Require(w.Path(meter, attrSpent), "<=", table.N(req.Ceilings[i]-cost))
	}
}

// credit gives back part of a grant. It never lowers Spent, which stale copies
// would go on taking as their base.
func (w *write) credit(settlement *gate.Settlement, i int) {
	limit := &settlement.Grant.Limits[i]
	meter := meterName(limit.Meter)
	if limit.Algorithm.Refills() {
		if w.from.hasMeter(limit.Meter) {
			w.rewind(settlement, i)
		}
	} else if mark := markName(limit.Expiry(settlement.At.Add(settlement.Grant.Lead), settlement.Grant.Margin)); w.from.hasMark(limit.Meter, mark) {
		w.Add(w.Path(meter, creditPrefix+mark), -settlement.Correction(i))
	}
}

// rewind credits a bucket. An unsent grant is worth less as time passes, and this
// write may be held up, so its worth is reckoned as of the bucket's last charge.
func (w *write) rewind(settlement *gate.Settlement, i int) {
	id := settlement.Grant.Limits[i].Meter
	meter := meterName(id)
	charged := w.from.charged[id]
	now := max(w.now, charged)
	if settlement.Unsent && charged == 0 {
		w.RequireMissing(w.Path(meter, attrCharged))
	} else if settlement.Unsent {
		w.Require(w.Path(meter, attrCharged), "<=", table.N(now))
	}
	w.Add(w.Path(meter, attrFull), -settlement.Rewind(i, now).Microseconds())
}

func (w *write) acquireLease(req *gate.Request) {
	own := w.Path(attrLeases, req.Lease)
	w.RequireMissing(own)
	w.Set(own, table.N(w.now.Add(req.LeaseFor)))

	// The room that expired leases make counts only if this write is the one
	// that removes them.
	room := req.Concurrency
	needed := req.Concurrency > 0 && len(w.from.state.Leases) >= req.Concurrency
	for _, lease := range w.from.expiredLeases(w.now) {
		w.Remove(w.Path(attrLeases, lease.ID))
		if needed {
			w.RequirePresent(w.Path(attrLeases, lease.ID))
			room++
		}
	}
	if req.Concurrency > 0 {
		w.Require("size("+w.Path(attrLeases)+")", "<", table.N(room))
	}
}

func (w *write) release(settlement *gate.Settlement) {
	if settlement.Latency > 0 {
		w.Set(w.Path(attrLatency), table.N(settlement.Latency/time.Microsecond))
	}
	if settlement.Grant.Lease == "" {
		w.Once = true // nothing would tell a repeat from the first
		return
	}
	own := w.Path(attrLeases, settlement.Grant.Lease)
	w.RequirePresent(own)
	w.Remove(own)
}

func (w *write) removeOldMarks() {
	removed := 0
	for _, meter := range w.from.state.Meters {
		for _, e := range w.from.entries[meter.ID] {
			if e.until <= w.now && removed < maxMarkRemovals {
				w.Remove(w.Path(meterName(meter.ID), e.name))
				removed++
			}
		}
	}
}

// extendTTL raises the TTL if it comes within half the slack of until, which
// leaves room for whatever other workers add to a bucket meanwhile.
func (w *write) extendTTL(until gate.Instant) {
	if until == w.from.state.Until && until > w.now.Add(ttlSlack/2) {
		return
	}
	ttl := table.N(max(until, w.now).Add(ttlSlack) / second)
	w.Require(w.Path(table.TTL), "<=", ttl)
	w.Set(w.Path(table.TTL), ttl)
}

func (it *snapshot) expiredLeases(now gate.Instant) []gate.Lease {
	live, _ := it.state.InFlight(now)
	return it.state.Leases[:len(it.state.Leases)-live] // sorted by expiry
}

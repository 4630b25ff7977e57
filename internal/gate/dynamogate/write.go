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
	from *item
	now  gate.Instant
}

// newWrite plans a change to the item that from is a copy of, and to no other.
func newWrite(from *item, now gate.Instant) *write {
	w := &write{from: from, now: now}
	w.Require(w.Path(attrBirth), "=", table.N(from.birth))
	w.Add(w.Path(attrWrites), 1)
	return w
}

// planStore writes s whole, over exactly the item that from shows.
func planStore(from *item, s *gate.State, now gate.Instant) *write {
	w := &write{from: from, now: now}
	if from.exists() {
		w.Require(w.Path(attrBirth), "=", table.N(from.birth))
		w.Require(w.Path(attrWrites), "=", table.N(from.state.Writes))
	} else {
		w.RequireMissing(w.Path(attrBirth))
	}
	leases := table.Item{}
	for _, l := range s.Leases {
		leases[l.ID] = table.N(l.Until)
	}
	w.Set(w.Path(table.Format), table.N(format))
	w.Set(w.Path(attrBirth), table.N(max(int64(now), from.birth+1)))
	w.Set(w.Path(attrWrites), table.N(from.state.Writes+1))
	w.Set(w.Path(attrControl), table.S(s.Control))
	w.Set(w.Path(attrLeases), table.M(leases))
	w.Set(w.Path(attrLatency), table.N(s.Latency/time.Microsecond))
	w.Set(w.Path(table.TTL), table.N(max(s.Until, now).Add(ttlSlack)/second))
	for i := range s.Meters {
		w.Set(w.Path(meterName(s.Meters[i].ID)), table.M(encodeMeter(&s.Meters[i])))
	}
	for _, old := range from.state.Meters {
		if !slices.ContainsFunc(s.Meters, func(m gate.Meter) bool { return m.ID == old.ID }) {
			w.Remove(w.Path(meterName(old.ID)))
		}
	}
	return w
}

// planTake writes the grant that from shows room for.
func planTake(from *item, r *gate.Request, now gate.Instant) *write {
	after := from.state.Clone()
	after.Spend(r, now)
	if !from.exists() {
		return planStore(from, after, now)
	}
	w := newWrite(from, now)
	w.Require(w.Path(attrControl), "=", table.S(r.Control))
	for i := range r.Limits {
		l := &r.Limits[i]
		cost := r.CostOf(i)
		if cost > 0 {
			w.charge(l, r, cost, after)
			w.requireRoom(r, i)
		}
	}
	if r.Lease != "" {
		w.lease(r)
	}
	w.removeOldMarks()
	w.keepUntil(after.Until)
	return w
}

// planSettle writes a settlement.
func planSettle(from *item, s *gate.Settlement, now gate.Instant) *write {
	after := from.state.Clone()
	after.Settle(s, now)
	w := newWrite(from, now)
	w.release(s)
	for i := range s.Grant.Limits {
		change := s.Correction(i)
		switch {
		case change > 0:
			w.charge(&s.Grant.Limits[i], &s.Grant, change, after)
		case change < 0:
			w.credit(s, i)
		}
	}
	w.keepUntil(after.Until)
	return w
}

// planRelease writes a settlement that only hands back a lease. That needs no copy.
func planRelease(s *gate.Settlement) *write {
	w := &write{}
	w.Add(w.Path(attrWrites), 1)
	w.release(s)
	return w
}

// planSweep removes expired leases that are too many for one grant to remove.
func planSweep(from *item, now gate.Instant) *write {
	w := newWrite(from, now)
	expired := from.expiredLeases(now)
	for _, l := range expired[:min(len(expired), 8*maxLeaseRemovals)] {
		w.Remove(w.Path(attrLeases, l.ID))
	}
	return w
}

// charge spends cost against l; after is the state that the copy predicts.
func (w *write) charge(l *gate.Limit, r *gate.Request, cost int64, after *gate.State) {
	meter := meterName(l.Meter)
	if !w.from.hasMeter(l.Meter) {
		w.RequireMissing(w.Path(meter))
		w.Set(w.Path(meter), table.M(encodeMeter(after.Meter(l.Meter))))
		return
	}
	spent := w.Path(meter, attrSpent)
	switch {
	case !l.Algorithm.Refills():
		// Before Spent changes, for stand-ins that let a clause see an earlier one.
		w.SetIfMissing(w.Path(meter, markName(l.Expiry(w.now.Add(r.Lead), r.Margin))), spent)
	case w.from.state.Meter(l.Meter).Full <= w.now:
		// An update has no max(), so the copy picks a side and the condition checks it.
		w.Require(w.Path(meter, attrFull), "<=", table.N(w.now))
		w.Set(w.Path(meter, attrFull), table.N(w.now.Add(l.Refill(cost))))
	default:
		w.Require(w.Path(meter, attrFull), ">", table.N(w.now))
		w.Add(w.Path(meter, attrFull), l.Refill(cost).Microseconds())
	}
	if l.Algorithm.Refills() {
		w.Set(w.Path(meter, attrCharged), table.N(w.now))
	}
	w.Add(spent, cost)
}

// requireRoom makes the write conditional on limit i having room. Marks are
// history, so a stale copy gives a lower ceiling, never an unsafe one, and the
// condition holds however many others wrote in between.
func (w *write) requireRoom(r *gate.Request, i int) {
	l := &r.Limits[i]
	cost := r.CostOf(i)
	if !w.from.hasMeter(l.Meter) {
		return
	}
	meter := meterName(l.Meter)
	m := w.from.state.Meter(l.Meter)
	if l.Algorithm.Refills() {
		w.Require(w.Path(meter, attrFull), "<=", table.N(w.now.Add(l.Tolerance(cost, r.Urgent, r.Margin+r.Lead))))
	} else {
		w.Require(w.Path(meter, attrSpent), "<=", table.N(m.Spent+l.Quota(r.Urgent)-m.Used(l, w.now)-cost))
	}
	if r.Ceilings != nil && r.Ceilings[i] != 0 {
		w.Require(w.Path(meter, attrSpent), "<=", table.N(r.Ceilings[i]-cost))
	}
}

// credit gives back part of a grant. It never lowers Spent, which stale copies
// would go on taking as their base.
func (w *write) credit(s *gate.Settlement, i int) {
	l := &s.Grant.Limits[i]
	meter := meterName(l.Meter)
	if l.Algorithm.Refills() {
		if w.from.hasMeter(l.Meter) {
			w.rewind(s, i)
		}
	} else if mark := markName(l.Expiry(s.At.Add(s.Grant.Lead), s.Grant.Margin)); w.from.hasMark(l.Meter, mark) {
		w.Add(w.Path(meter, creditPrefix+mark), -s.Correction(i))
	}
}

// rewind credits a bucket. An unsent grant is worth less as time passes, and this
// write may be held up, so its worth is reckoned as of the bucket's last charge.
func (w *write) rewind(s *gate.Settlement, i int) {
	id := s.Grant.Limits[i].Meter
	meter := meterName(id)
	charged := w.from.charged[id]
	now := max(w.now, charged)
	if s.Unsent && charged == 0 {
		w.RequireMissing(w.Path(meter, attrCharged))
	} else if s.Unsent {
		w.Require(w.Path(meter, attrCharged), "<=", table.N(now))
	}
	w.Add(w.Path(meter, attrFull), -s.Rewind(i, now).Microseconds())
}

func (w *write) lease(r *gate.Request) {
	own := w.Path(attrLeases, r.Lease)
	w.RequireMissing(own)
	w.Set(own, table.N(w.now.Add(r.LeaseFor)))

	// The room that expired leases make counts only if this write is the one
	// that removes them.
	room := r.Concurrency
	needed := r.Concurrency > 0 && len(w.from.state.Leases) >= r.Concurrency
	for _, l := range w.from.expiredLeases(w.now) {
		w.Remove(w.Path(attrLeases, l.ID))
		if needed {
			w.RequirePresent(w.Path(attrLeases, l.ID))
			room++
		}
	}
	if r.Concurrency > 0 {
		w.Require("size("+w.Path(attrLeases)+")", "<", table.N(room))
	}
}

func (w *write) release(s *gate.Settlement) {
	if s.Latency > 0 {
		w.Set(w.Path(attrLatency), table.N(s.Latency/time.Microsecond))
	}
	if s.Grant.Lease == "" {
		w.Once = true // nothing would tell a repeat from the first
		return
	}
	own := w.Path(attrLeases, s.Grant.Lease)
	w.RequirePresent(own)
	w.Remove(own)
}

func (w *write) removeOldMarks() {
	removed := 0
	for _, m := range w.from.state.Meters {
		for _, e := range w.from.entries[m.ID] {
			if e.until <= w.now && removed < maxMarkRemovals {
				w.Remove(w.Path(meterName(m.ID), e.name))
				removed++
			}
		}
	}
}

// keepUntil raises the TTL if it comes within half the slack of until, which
// leaves room for whatever other workers add to a bucket meanwhile.
func (w *write) keepUntil(until gate.Instant) {
	if until == w.from.state.Until && until > w.now.Add(ttlSlack/2) {
		return
	}
	ttl := table.N(max(until, w.now).Add(ttlSlack) / second)
	w.Require(w.Path(table.TTL), "<=", ttl)
	w.Set(w.Path(table.TTL), ttl)
}

func (it *item) expiredLeases(now gate.Instant) []gate.Lease {
	live, _ := it.state.InFlight(now)
	return it.state.Leases[:len(it.state.Leases)-live] // sorted by expiry
}

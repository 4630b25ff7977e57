package control

// Editing limits
//
// A gate keeps one meter for each shape of limit (see [Terms]). If only a limit's amount
// changes, it keeps its meter. Any other edit, such as 100/day to 700/week, another match,
// or a move from each key to all keys, makes a limit whose meter is empty. That would hand
// out quota which the provider has already counted as spent.
//
// So each new limit is backfilled: its meter is charged with the past calls that the old
// meters remember. They remember only so much, and in doubt a call counts, dated as late
// as it may have been made. An edit may therefore waste some quota, but frees none.
// docs/operations.md, under "Editing limits", has the rules as users see them.
//
//	edit.go           [Gate.Apply], which makes an edit. Start here.
//	edit_history.go   A history is past calls over time, read from a meter and replayed onto another.
//	edit_source.go    A source is an old limit with its history. Which sources may have counted
//	                  a new limit's calls, and how many calls do they show between them?
//	edit_backfill.go  Charges one new limit with those calls.
//	edit_overflow.go  Holds what a token bucket is too small to be charged with.
//	edit_retired.go   Remembers removed limits, so that removing one and putting it back frees nothing.
//
// The rest is for limits that move between a key's gate and the API's. A limit on the API's
// gate (scope: api) binds all keys together, and is called shared.
//
//	edit_keys.go      To the API: adds up the calls of all keys for a new shared limit.
//	edit_tally.go     To the keys: each key counts its own part of every shared limit, just in case.
//	edit_upgrade.go   The same move, for calls made by a release that kept no tallies.
//	edit_memo.go      Tells a new shared limit from an old one whose gate has expired.
//
// Package permit decides when to edit, and reads and writes the gates; see its edit.go.

import (
	"maps"
	"slices"

	"github.com/sluice/sluice/internal/gate"
)

// A Gate is the stored state of one gate, with its control decoded.
type Gate struct {
	Control *Control
	State   *gate.State
}

// A Change puts other terms in force at one gate.
type Change struct {
	Terms Terms
	// OtherScope holds the limits that the other gate has after the change: the API's if
	// this is a key's gate, and a key's if it is the API's.
	OtherScope []gate.Limit

	// Tallies and APIGate are for a change to a key's gate.
	Tallies Terms
	APIGate *Gate
	// Keys and Untallied are for a change to the API's gate. Either may be nil.
	Keys      *KeyTotals
	Untallied *Untallied
}

// inUse returns the limits of both gates after the change.
func (c *Change) inUse() []gate.Limit {
	return slices.Concat(c.Terms.Limits, c.OtherScope)
}

// charges reports whether calls are charged to the meter after the change.
func (c *Change) charges(meter gate.MeterID) bool {
	return c.Terms.has(meter) || c.Tallies.has(meter)
}

// Apply returns a copy of g with the change made. A limit whose shape is unchanged keeps
// its meter, and any other is charged with every remembered call that it may cover.
func (g Gate) Apply(change Change, now gate.Instant) Gate {
	next := g.caughtUp(change.inUse(), now)
	known := next.allSources(now)

	// A retired limit may be put back later, and must then know these calls too.
	for _, retired := range next.Control.Edits.Retired {
		l := retired.limit()
		if !change.charges(l.Meter) {
			next.newBackfill(l, known, change, now).chargePastCalls()
		}
	}
	for _, l := range change.Terms.Limits {
		fill := next.newBackfill(l, known, change, now)
		fill.chargePastCalls()
		if !g.Control.Terms.has(l.Meter) {
			fill.inheritReportedQuota()
		}
	}
	for _, tally := range change.Tallies.Limits {
		fill := next.newBackfill(tally, known, change, now)
		fill.relaxed = nil // a tally holds only the key's own calls
		fill.chargePastCalls()
	}

	next.Control.Edits = next.editStateAfter(change, now)
	next.Control.Terms = change.Terms
	next.Control.Tallies = change.Tallies
	next.dropUnused(now)
	return next
}

// BackfillFollower is [Gate.Apply] for a follower, which keeps to its own terms as well
// as the stored ones, and leaves the control as it is. It returns a copy of g's state in
// which the follower's new limits are backfilled, or nil if there is nothing to charge.
func (g Gate) BackfillFollower(change Change, now gate.Instant) *gate.State {
	change.OtherScope = slices.Concat(change.OtherScope, g.Control.Terms.Limits) // those stay in use
	var next *gate.State
	for _, l := range change.Terms.Limits {
		alreadyCounting := g.Control.Terms.has(l.Meter) || g.State.Meter(l.Meter).ID != 0
		if alreadyCounting && change.Keys.forMeter(l.Meter) == nil {
			continue
		}

		scratch := g.caughtUp(change.inUse(), now)
		scratch.newBackfill(l, scratch.allSources(now), change, now).chargePastCalls()
		meter := scratch.State.Meter(l.Meter)
		if meter.Used(&l, now) <= g.State.Meter(l.Meter).Used(&l, now) {
			continue
		}

		if next == nil {
			next = g.State.Clone()
		}
		putMeter(next, *meter, scratch.State.Until)
	}
	return next
}

// putMeter stores a meter in state, and has the store keep the gate at least until then.
func putMeter(state *gate.State, meter gate.Meter, until gate.Instant) {
	state.Meters = slices.DeleteFunc(state.Meters, func(old gate.Meter) bool { return old.ID == meter.ID })
	state.Meters = append(state.Meters, meter)
	state.Until = max(state.Until, until)
}

// dropUnused removes the meters and reported quotas that can no longer matter, and has
// the store keep the gate for as long as the rest does.
func (g Gate) dropUnused(now gate.Instant) {
	c := g.Control
	kept := Terms{Limits: slices.Concat(c.Terms.Limits, c.Tallies.Limits)}
	for _, retired := range c.Edits.Retired {
		kept.Limits = append(kept.Limits, retired.limit())
		g.State.Until = max(g.State.Until, retired.Until)
	}
	for _, relaxed := range c.Edits.Relaxed {
		g.State.Until = max(g.State.Until, relaxed.Until)
	}

	maps.DeleteFunc(c.Edits.Inherited, func(meter gate.MeterID, _ int64) bool { return !kept.has(meter) })
	c.ReportedQuotas = slices.DeleteFunc(c.ReportedQuotas, func(q ReportedQuota) bool { return !kept.has(q.Meter) })
	for _, quota := range c.ReportedQuotas {
		g.State.Until = max(g.State.Until, quota.Until)
	}

	// A meter of no known limit may be a follower's, so it stays while it holds any calls.
	g.State.Meters = slices.DeleteFunc(g.State.Meters, func(m gate.Meter) bool {
		holdsCalls := m.FullAt > now || m.Used(&gate.Limit{Algorithm: gate.SlidingWindow}, now) > 0
		return m.Spent == 0 || (!holdsCalls && !kept.has(m.ID))
	})
}

package control

import (
	"maps"
	"slices"

	"github.com/sluice/sluice/internal/gate"
)

// A Gate is a stored state, with its control decoded.
type Gate struct {
	Control *Control
	State   *gate.State
}

// A Change puts other terms in force at one gate.
type Change struct {
	Terms Terms
	// Beside holds the limits of the other scope after the change: the API's for a
	// key's gate, and a key's for the API's.
	Beside []gate.Limit

	// Tallies and API, the API's gate, are for a change to a key's gate.
	Tallies Terms
	API     *Gate
	// Keys and Untallied are for a change to the API's gate. Either may be nil.
	Keys      *KeyCalls
	Untallied *Untallied
}

func (c *Change) inUse() []gate.Limit { return slices.Concat(c.Terms.Limits, c.Beside) }

// counts reports whether calls are charged to the meter after the change.
func (c *Change) counts(meter gate.MeterID) bool { return c.Terms.has(meter) || c.Tallies.has(meter) }

// Apply returns a copy of g with the change made. No edit frees quota: a limit
// whose shape is unchanged keeps its meter, and any other is charged with every
// remembered call that it may cover, dated as late as that may have been made.
func (g Gate) Apply(change Change, now gate.Instant) Gate {
	next := g.upToDate(change.inUse(), now)
	known := next.known(now)
	// A retired limit may come back, and must then know these calls too.
	for _, r := range next.Control.Edits.Retired {
		l := r.limit()
		if !change.counts(l.Meter) {
			next.carryTo(l, known, change, now).spending()
		}
	}
	for _, l := range change.Terms.Limits {
		c := next.carryTo(l, known, change, now)
		c.spending()
		if !g.Control.Terms.has(l.Meter) {
			c.reported()
		}
	}
	for _, tally := range change.Tallies.Limits {
		c := next.carryTo(tally, known, change, now)
		c.lifted = nil // a tally holds the key's own calls
		c.spending()
	}
	next.Control.Edits = next.retire(change, now)
	next.Control.Terms = change.Terms
	next.Control.Tallies = change.Tallies
	next.dropUnused(now)
	return next
}

// Join returns a copy of g's state for a guest, which keeps its own terms beside the
// stored ones. Its limits that are new here start as they would after the change.
// The result is nil if there is nothing to carry.
func (g Gate) Join(change Change, now gate.Instant) *gate.State {
	change.Beside = slices.Concat(change.Beside, g.Control.Terms.Limits) // those stay in use
	var joined *gate.State
	for _, l := range change.Terms.Limits {
		counting := g.Control.Terms.has(l.Meter) || g.State.Meter(l.Meter).ID != 0
		if counting && change.Keys.of(l.Meter) == nil {
			continue
		}
		edited := g.upToDate(change.inUse(), now)
		edited.carryTo(l, edited.known(now), change, now).spending()
		m := edited.State.Meter(l.Meter)
		if m.Used(&l, now) <= g.State.Meter(l.Meter).Used(&l, now) {
			continue
		}
		if joined == nil {
			joined = g.State.Clone()
		}
		Gate{State: joined}.put(*m, edited.State.Until)
	}
	return joined
}

func (g Gate) carryTo(l gate.Limit, known sources, change Change, now gate.Instant) *carry {
	c := &carry{Gate: g, limit: &l, margin: change.Terms.Margin, inUse: change.inUse(), known: known, now: now}
	c.keys = change.Keys.of(l.Meter)
	if change.API != nil && !spans(g.Control.Terms.Limits, &l) {
		c.lifted = change.API.liftedTo(&l, now)
	}
	return c
}

// upToDate returns a copy of g in which every meter holds all the known calls.
func (g Gate) upToDate(inUse []gate.Limit, now gate.Instant) Gate {
	next := Gate{Control: g.Control.Edit(now), State: g.State.Clone()}
	next.Control.Edits.Inherited = maps.Clone(next.Control.Edits.Inherited)
	next.catchUp(inUse, now)
	return next
}

// sources returns the limits and tallies that calls are charged to.
func (g Gate) sources(now gate.Instant) sources {
	var all sources
	for _, l := range g.Control.Terms.Limits {
		all = append(all, g.source(l, g.Control.Terms.Margin, now))
	}
	for _, l := range g.Control.Tallies.Limits {
		s := g.source(l, g.Control.Terms.Margin, now)
		s.tally = true
		all = append(all, s)
	}
	return all
}

func (g Gate) retired(which []Retired, now gate.Instant) sources {
	var all sources
	for _, r := range which {
		s := g.source(r.limit(), r.Terms.Margin, now)
		s.tally = r.Tally
		all = append(all, s)
	}
	return all
}

// known returns every source of a gate that is up to date.
func (g Gate) known(now gate.Instant) sources {
	return slices.Concat(g.sources(now), g.retired(g.Control.Edits.Retired, now))
}

// put stores a meter, and keeps the gate until then.
func (g Gate) put(m gate.Meter, until gate.Instant) {
	g.State.Meters = slices.DeleteFunc(g.State.Meters, func(old gate.Meter) bool { return old.ID == m.ID })
	g.State.Meters = append(g.State.Meters, m)
	g.State.Until = max(g.State.Until, until)
}

// dropUnused removes the meters and allowances that can no longer matter. A meter
// of no known limit that still holds something may be a guest's, and stays.
func (g Gate) dropUnused(now gate.Instant) {
	remembered := Terms{Limits: slices.Concat(g.Control.Terms.Limits, g.Control.Tallies.Limits)}
	for _, r := range g.Control.Edits.Retired {
		remembered.Limits = append(remembered.Limits, r.limit())
		g.State.Until = max(g.State.Until, r.Until)
	}
	for _, lifted := range g.Control.Edits.Lifted {
		g.State.Until = max(g.State.Until, lifted.Until)
	}
	maps.DeleteFunc(g.Control.Edits.Inherited, func(meter gate.MeterID, _ int64) bool { return !remembered.has(meter) })
	g.Control.ReportedQuotas = slices.DeleteFunc(g.Control.ReportedQuotas, func(a ReportedQuota) bool { return !remembered.has(a.Meter) })
	for _, a := range g.Control.ReportedQuotas {
		g.State.Until = max(g.State.Until, a.Until)
	}
	g.State.Meters = slices.DeleteFunc(g.State.Meters, func(m gate.Meter) bool {
		holds := m.Full > now || m.Used(&gate.Limit{Algorithm: gate.SlidingWindow}, now) > 0
		return m.Spent == 0 || (!holds && !remembered.has(m.ID))
	})
}

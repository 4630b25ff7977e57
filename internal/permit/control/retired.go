package control

import (
	"slices"

	"github.com/sluice/sluice/internal/gate"
)

// maxRetired bounds the item. Past it, the limits that end soonest are forgotten.
const maxRetired = 8

// Edits is what a gate remembers of its earlier terms, for as long as their
// spending matters. A release that does not know it drops it, and loses only that.
type Edits struct {
	Retired []Retired `json:"r,omitempty"`
	// At is the time of the last edit, and Marks each meter's total just after it.
	// The retired meters hold every known call up to then.
	At    gate.Instant           `json:"t,omitempty"`
	Marks map[gate.MeterID]int64 `json:"m,omitempty"`
	// Overflows has at most one for each meter.
	Overflows []Overflow `json:"o,omitempty"`

	// Lifted is kept on an API's gate. Inherited, on a key's, is how much of each
	// meter's total was taken from there.
	Lifted    []Lifted               `json:"l,omitempty"`
	Inherited map[gate.MeterID]int64 `json:"i,omitempty"`
}

// A Retired limit is no longer in force, and its meter is no longer charged.
type Retired struct {
	// Terms has the one limit, and the margin by which it was charged.
	Terms Terms        `json:"t"`
	Until gate.Instant `json:"u"`
	Tally bool         `json:"y,omitempty"`
}

func (r *Retired) limit() gate.Limit { return r.Terms.Limits[0] }

// live returns e without what has expired.
func (e Edits) live(now gate.Instant) Edits {
	e.Retired = slices.DeleteFunc(slices.Clone(e.Retired), func(r Retired) bool { return r.Until <= now || len(r.Terms.Limits) != 1 })
	e.Lifted = slices.DeleteFunc(slices.Clone(e.Lifted), func(l Lifted) bool { return l.Until <= now })
	e.Overflows = slices.DeleteFunc(slices.Clone(e.Overflows), func(o Overflow) bool { return o.Until <= now })
	// An empty list would still be stored.
	if len(e.Lifted) == 0 {
		e.Lifted = nil
	}
	if len(e.Overflows) == 0 {
		e.Overflows = nil
	}
	if len(e.Retired) == 0 {
		return Edits{Overflows: e.Overflows, Lifted: e.Lifted, Inherited: e.Inherited}
	}
	return e
}

// catchUp charges the retired meters with the calls made since the last edit.
func (g Gate) catchUp(inUse []gate.Limit, now gate.Instant) {
	edits := g.Control.Edits
	var recent sources
	for _, s := range g.sources(now) {
		recent = append(recent, s.after(edits.At, edits.Marks[s.Meter], now))
	}
	for _, r := range edits.Retired {
		l := r.limit()
		missed := recent.relatedTo(&l, inUse).historyFor(&l)
		m, until := missed.charge(*g.State.Meter(l.Meter), &l, r.Terms.Margin, now)
		g.putCharged(m, &l, until, now)
	}
}

// retire returns the edits once a change is in force. g has the old terms, and meters
// that are up to date.
func (g Gate) retire(change Change, now gate.Instant) Edits {
	old := g.Control.Terms
	retired := slices.DeleteFunc(slices.Clone(g.Control.Edits.Retired), func(r Retired) bool { return change.counts(r.limit().Meter) })
	for _, s := range g.sources(now) {
		alone, ok := storedAlone(s.Limit)
		if ok && !change.counts(s.Meter) && !s.isEmpty() {
			terms := Terms{Limits: []gate.Limit{alone}, Margin: old.Margin}
			retired = append(retired, Retired{Terms: terms, Until: g.mattersUntil(&s, now), Tally: s.tally})
		}
	}
	slices.SortStableFunc(retired, func(a, b Retired) int { return b.Until.Time().Compare(a.Until.Time()) })
	edits := Edits{
		Retired: retired[:min(len(retired), maxRetired)], At: now, Marks: map[gate.MeterID]int64{},
		Overflows: g.Control.Edits.Overflows, Lifted: g.lift(change, now), Inherited: g.Control.Edits.Inherited,
	}
	for _, l := range slices.Concat(change.Terms.Limits, change.Tallies.Limits) {
		spent := g.State.Meter(l.Meter).Spent
		if spent > 0 {
			edits.Marks[l.Meter] = spent
		}
	}
	return edits.live(now)
}

// storedAlone returns l as it is read back if it is stored by itself. That fails for
// the second of two limits with one shape, but the first has seen the same calls.
func storedAlone(l gate.Limit) (gate.Limit, bool) {
	alone, err := gate.Prepare(l)
	if err != nil {
		return l, false
	}
	return alone[0], alone[0].Meter == l.Meter
}

// mattersUntil is when the calls made up to an instant have left a limit in force.
func (g Gate) mattersUntil(s *source, last gate.Instant) gate.Instant {
	return max(last.Add(s.Period+s.Period/refillSteps+g.Control.Terms.Margin), g.State.Meter(s.Meter).Full)
}

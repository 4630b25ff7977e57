package control

import (
	"maps"
	"slices"

	"github.com/sluice/sluice/internal/gate"
)

// maxRetired bounds the stored item. Past it, the limits that expire soonest are forgotten.
const maxRetired = 8

// editState is what a gate remembers of its earlier limits, for as long as the calls
// made under them matter. An older release drops it, and loses nothing else.
type editState struct {
	Retired []retiredLimit `json:"r,omitempty"`
	// At is the time of the last edit. The retired meters hold every known call up to then.
	At gate.Instant `json:"t,omitempty"`
	// SpentAtEdit has the total of each active meter just after that edit, from which the
	// next edit works out the calls that the retired meters have missed.
	SpentAtEdit map[gate.MeterID]int64 `json:"m,omitempty"`
	// Overflows has at most one for each meter.
	Overflows []overflow `json:"o,omitempty"`

	// Relaxed is set only on an API's gate.
	Relaxed []relaxedLimit `json:"l,omitempty"`
	// Inherited, on a key's gate, is how much of each meter's total came from the API's gate.
	Inherited map[gate.MeterID]int64 `json:"i,omitempty"`
}

// A retiredLimit was removed by an edit. Its meter is kept, but calls are not charged to it.
type retiredLimit struct {
	// Terms has just this limit, and the margin with which it was charged.
	Terms Terms        `json:"t"`
	Until gate.Instant `json:"u"`
	Tally bool         `json:"y,omitempty"`
}

func (r *retiredLimit) limit() gate.Limit { return r.Terms.Limits[0] }

// unexpired returns a copy of e without what has expired.
func (e editState) unexpired(now gate.Instant) editState {
	e.Retired = without(e.Retired, func(r retiredLimit) bool { return r.Until <= now || len(r.Terms.Limits) != 1 })
	e.Relaxed = without(e.Relaxed, func(r relaxedLimit) bool { return r.Until <= now })
	e.Overflows = without(e.Overflows, func(o overflow) bool { return o.Until <= now })

	// Only a zero editState is left out of the stored text, so empty lists must be nil.
	if len(e.Relaxed) == 0 {
		e.Relaxed = nil
	}
	if len(e.Overflows) == 0 {
		e.Overflows = nil
	}
	if len(e.Retired) == 0 {
		return editState{Overflows: e.Overflows, Relaxed: e.Relaxed, Inherited: e.Inherited}
	}
	return e
}

// caughtUp returns a copy of g in which the retired meters have been charged with the
// calls made since the last edit, so that every meter holds all the known calls.
func (g Gate) caughtUp(inUse []gate.Limit, now gate.Instant) Gate {
	next := Gate{Control: g.Control.Unexpired(now), State: g.State.Clone()}
	edits := &next.Control.Edits
	edits.Inherited = maps.Clone(edits.Inherited)

	var recent sources
	for _, s := range next.activeSources(now) {
		recent = append(recent, s.sinceEdit(edits.At, edits.SpentAtEdit[s.Meter], now))
	}
	for _, retired := range edits.Retired {
		l := retired.limit()
		missed := recent.relatedTo(&l, inUse).historyFor(&l)
		meter, until := missed.replay(*next.State.Meter(l.Meter), &l, retired.Terms.Margin, now)
		next.putBackfilled(meter, &l, until, now)
	}
	return next
}

// editStateAfter returns the state to store with a change, in which the limits that it
// removes are retired. g must still have the old terms, and meters that are backfilled.
func (g Gate) editStateAfter(change Change, now gate.Instant) editState {
	old := g.Control.Edits
	retired := without(old.Retired, func(r retiredLimit) bool { return change.charges(r.limit().Meter) })
	for _, s := range g.activeSources(now) {
		alone, sameMeter := standalone(s.Limit)
		if !sameMeter || change.charges(s.Meter) || s.isEmpty() {
			continue
		}
		retired = append(retired, retiredLimit{
			Terms: Terms{Limits: []gate.Limit{alone}, Margin: g.Control.Terms.Margin},
			Until: g.countsUntil(&s, now),
			Tally: s.tally,
		})
	}
	slices.SortStableFunc(retired, func(a, b retiredLimit) int { return b.Until.Time().Compare(a.Until.Time()) })

	next := editState{
		Retired:     retired[:min(len(retired), maxRetired)],
		At:          now,
		SpentAtEdit: map[gate.MeterID]int64{},
		Overflows:   old.Overflows,
		Relaxed:     g.relaxedAfter(change, now),
		Inherited:   old.Inherited,
	}
	for _, l := range slices.Concat(change.Terms.Limits, change.Tallies.Limits) {
		spent := g.State.Meter(l.Meter).Spent
		if spent > 0 {
			next.SpentAtEdit[l.Meter] = spent
		}
	}
	return next.unexpired(now)
}

// countsUntil is when the calls made up to lastCall stop counting against an active limit.
func (g Gate) countsUntil(s *source, lastCall gate.Instant) gate.Instant {
	window := s.Period + s.Period/stepsPerPeriod + g.Control.Terms.Margin
	return max(lastCall.Add(window), g.State.Meter(s.Meter).FullAt)
}

package control

import (
	"slices"

	"github.com/sluice/sluice/internal/gate"
)

// KeyTotals adds up what the gates of an API's keys remember of the calls that its new
// shared limits cover. Its size does not grow with the number of keys.
type KeyTotals struct {
	inUse  []gate.Limit
	now    gate.Instant
	limits []*limitTotals
}

// limitTotals is the part of [KeyTotals] that is for one shared limit.
type limitTotals struct {
	limit gate.Limit
	// possiblyOld says that the limit may have been in force all along, so that only
	// calls which surely fall under it are counted.
	possiblyOld bool

	// own is the calls that the keys counted themselves.
	own history
	// withoutTallies is own without what only tallies counted, which the API's gate knows too.
	withoutTallies history
	// inherited is the calls that keys took from the API's gate in an earlier edit.
	inherited history
	// partial says that some key has counted only a part of its calls.
	partial bool
	// usedUp says that a key whose gate was not read may have spent the whole limit.
	usedUp bool
	// lowestReported has the source with the lowest reported quota of any key, if there is one.
	lowestReported sources
}

// NewKeyTotals returns empty totals for a change to g, an API's gate. It returns nil if
// that gate knows all the calls itself, so that no key need be read.
func (g Gate) NewKeyTotals(change Change, now gate.Instant) *KeyTotals {
	t := &KeyTotals{inUse: change.inUse(), now: now}
	// A bucket or a fixed window forgets calls that another shape would still count.
	sliding := without(g.Control.Terms.Limits, func(l gate.Limit) bool { return !isSliding(&l) })
	include := func(l gate.Limit) {
		knownHere := g.Control.Terms.hasShapeOf(l) || subsumes(sliding, &l)
		if !knownHere && t.forMeter(l.Meter) == nil {
			t.limits = append(t.limits, &limitTotals{limit: l})
		}
	}

	for _, l := range change.Terms.Limits {
		include(l)
	}
	if len(t.limits) == 0 {
		return nil
	}
	for _, retired := range g.Control.Edits.unexpired(now).Retired {
		include(retired.limit())
	}
	return t
}

// forMeter returns nil for a limit that takes nothing from the keys. t may be nil.
func (t *KeyTotals) forMeter(meter gate.MeterID) *limitTotals {
	if t == nil {
		return nil
	}
	for _, totals := range t.limits {
		if totals.limit.Meter == meter {
			return totals
		}
	}
	return nil
}

// MarkPossiblyOld records that these limits may have been in force all along. Charging
// them with every call that they may cover would then block them for no reason.
func (t *KeyTotals) MarkPossiblyOld(limits []gate.Limit) {
	old := oneOfEachShape(limits)
	for _, totals := range t.limits {
		if old.hasShapeOf(totals.limit) {
			totals.possiblyOld = true
		}
	}
}

// AnySurelyNew reports whether some limit is known to be new.
func (t *KeyTotals) AnySurelyNew() bool {
	return slices.ContainsFunc(t.limits, func(totals *limitTotals) bool { return !totals.possiblyOld })
}

// Add adds the calls of one key.
func (t *KeyTotals) Add(key Gate) {
	key = key.caughtUp(t.inUse, t.now)
	own, inherited := key.splitInherited(key.allSources(t.now))
	withoutTallies := own.filter(func(s *source) bool { return !s.tally })

	for _, totals := range t.limits {
		l := &totals.limit
		if totals.possiblyOld {
			var sure history
			for _, s := range own {
				sure = maxOf(sure, s.surelyIn(l, t.now))
			}
			totals.own = sumOf(totals.own, sure.coarsen(l.Period, t.now))
			continue
		}

		callsIn := func(known sources) history {
			return known.relatedTo(l, t.inUse).historyFor(l).coarsen(l.Period, t.now)
		}
		ownCalls := callsIn(own)
		totals.own = sumOf(totals.own, ownCalls)
		totals.withoutTallies = sumOf(totals.withoutTallies, callsIn(withoutTallies))
		totals.inherited = maxOf(totals.inherited, callsIn(inherited)) // every key inherited the same calls
		if len(ownCalls) > 0 && !own.subsume(l) {
			totals.partial = true
		}
		candidates := slices.Concat(totals.lowestReported, withoutTallies)
		totals.lowestReported = candidates.lowestReported(l, t.inUse, t.now)
	}
}

// AddUnlisted records that there may be keys whose gates cannot be found, and which lose
// the dropped limits in this edit. They may have spent any amount under those, so a new
// limit that may replace one starts used up. AddUnlisted reports whether any does.
func (t *KeyTotals) AddUnlisted(dropped []gate.Limit) (anyUsedUp bool) {
	for _, totals := range t.limits {
		l := &totals.limit
		asLong := emptySources(dropped).filter(func(s *source) bool { return s.Period >= l.Period })
		totals.usedUp = !totals.possiblyOld && len(asLong.relatedTo(l, t.inUse)) > 0
		anyUsedUp = anyUsedUp || totals.usedUp
	}
	return anyUsedUp
}

// mergeWith returns all the limit's calls, given those that the API's gate knows.
func (t *limitTotals) mergeWith(atAPI history, now gate.Instant) history {
	if t.usedUp {
		return history{{now, t.limit.Capacity()}}
	}
	atAPI = maxOf(atAPI, t.inherited)
	if t.partial || len(t.inherited) > 0 {
		// The API's gate and the keys may each know calls that the other does not.
		return sumOf(atAPI, t.withoutTallies)
	}
	return maxOf(atAPI, t.own)
}

// isEmpty reports whether the keys add nothing to the limit. t may be nil.
func (t *limitTotals) isEmpty() bool {
	return t == nil || (len(t.own) == 0 && len(t.inherited) == 0 && !t.usedUp)
}

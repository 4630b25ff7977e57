package control

import (
	"slices"

	"github.com/sluice/sluice/internal/gate"
)

// KeyCalls adds up what an API's keys know of the calls that its new limits cover.
// Its size does not grow with the number of keys.
type KeyCalls struct {
	inUse  []gate.Limit
	now    gate.Instant
	limits []*keyCalls
}

// keyCalls is that for one limit.
type keyCalls struct {
	limit gate.Limit
	// own is what the keys counted themselves. Of that, limited leaves out the
	// tallies, whose calls the API's gate knows. inherited came from the API's gate.
	own, limited, inherited history
	// partial says that some key knows only a part of its calls, and unknown that
	// some key's gate was not read.
	partial, unknown bool
	// doubted says that the limit may not be new, so that only sure calls count.
	doubted bool
	// tightest has the lowest count that the provider gave for any key, if it gave one.
	tightest sources
}

// KeyCallsFor returns an empty sum for a change to g, an API's gate. It is nil if the
// gate knows all the calls itself.
func (g Gate) KeyCallsFor(change Change, now gate.Instant) *KeyCalls {
	k := &KeyCalls{inUse: change.inUse(), now: now}
	// A bucket or a fixed window forgets calls that another shape would still count.
	rolling := slices.DeleteFunc(slices.Clone(g.Control.Terms.Limits), func(l gate.Limit) bool { return !rolls(&l) })
	include := func(l gate.Limit) {
		if !g.Control.Terms.hasShapeOf(l) && !spans(rolling, &l) && k.of(l.Meter) == nil {
			k.limits = append(k.limits, &keyCalls{limit: l})
		}
	}
	for _, l := range change.Terms.Limits {
		include(l)
	}
	if len(k.limits) == 0 {
		return nil
	}
	for _, r := range g.Control.Edits.live(now).Retired {
		include(r.limit())
	}
	return k
}

// of returns nil for a limit that takes nothing from the keys.
func (k *KeyCalls) of(meter gate.MeterID) *keyCalls {
	if k == nil {
		return nil
	}
	for _, calls := range k.limits {
		if calls.limit.Meter == meter {
			return calls
		}
	}
	return nil
}

// InFlightCost takes in that these limits may have been in force all along. Counting every
// call that they may cover would then block them for no reason.
func (k *KeyCalls) InFlightCost(limits []gate.Limit) {
	doubted := oneOfEachShape(limits)
	for _, calls := range k.limits {
		calls.doubted = calls.doubted || doubted.hasShapeOf(calls.limit)
	}
}

// AreSure reports whether some limit is known to be new.
func (k *KeyCalls) AreSure() bool {
	return slices.ContainsFunc(k.limits, func(calls *keyCalls) bool { return !calls.doubted })
}

// Add takes in one key's gate.
func (k *KeyCalls) Add(key Gate) {
	key = key.upToDate(k.inUse, k.now)
	own, inherited := key.splitInherited(key.known(k.now))
	limited := own.where(func(s *source) bool { return !s.tally })
	for _, calls := range k.limits {
		l := &calls.limit
		if calls.doubted {
			var sure history
			for _, s := range own {
				sure = larger(sure, s.surelyIn(l, k.now))
			}
			calls.own = sum(calls.own, sure.inSteps(l.Period, k.now))
			continue
		}
		historyOf := func(known sources) history {
			return known.relatedTo(l, k.inUse).historyFor(l).inSteps(l.Period, k.now)
		}
		all := historyOf(own)
		calls.own = sum(calls.own, all)
		calls.limited = sum(calls.limited, historyOf(limited))
		calls.inherited = larger(calls.inherited, historyOf(inherited))
		calls.partial = calls.partial || (len(all) > 0 && !own.span(l))
		calls.tightest = slices.Concat(calls.tightest, limited).tightestFor(l, k.inUse, k.now)
	}
}

// AddUnknown takes in that there may be keys whose gates cannot be read, and which
// have dropped some limits. They may have spent anything under those, so a new limit
// that may take the place of one starts used up. It reports whether any does.
func (k *KeyCalls) AddUnknown(dropped []gate.Limit) (usedUp bool) {
	for _, calls := range k.limits {
		l := &calls.limit
		asLong := sourcesOf(dropped).where(func(s *source) bool { return s.Period >= l.Period })
		calls.unknown = !calls.doubted && len(asLong.relatedTo(l, k.inUse)) > 0
		usedUp = usedUp || calls.unknown
	}
	return usedUp
}

// with returns all the calls, given those that the API's gate knows.
func (c *keyCalls) with(here history, now gate.Instant) history {
	if c.unknown {
		return history{{now, c.limit.Capacity()}}
	}
	here = larger(here, c.inherited)
	if c.partial || len(c.inherited) > 0 {
		return sum(here, c.limited)
	}
	return larger(here, c.own)
}

func (c *keyCalls) isEmpty() bool {
	return c == nil || (len(c.own)+len(c.inherited) == 0 && !c.unknown)
}

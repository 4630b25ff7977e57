package control

import (
	"slices"

	"github.com/sluice/sluice/internal/gate"
)

// maxTallies stops guests with ever other limits from growing a key's gate.
const maxTallies = 12

// TalliesFor returns the tallies of a key with those limits, whose API has the
// shared ones. A tally is a limit that is counted and never refuses. It holds the
// key's own part of a limit on all keys, in case that limit moves to the keys.
// There is none where a limit of the key remembers the same calls.
func TalliesFor(own, shared []gate.Limit) Terms {
	var tallies Terms
	for _, l := range shared {
		tally := tallyOf(l)
		remembers := func(other gate.Limit) bool {
			return other.Meter == tally.Meter || rolls(&other) && other.Period >= l.Period && other.Counts == l.Counts && other.Match == l.Match
		}
		if !slices.ContainsFunc(own, remembers) && !slices.ContainsFunc(tallies.Limits, remembers) {
			tallies.Limits = append(tallies.Limits, tally)
		}
	}
	return tallies
}

// rolls reports whether l remembers every call for its whole period.
func rolls(l *gate.Limit) bool {
	return l.Algorithm == gate.SlidingWindow || l.Algorithm == gate.SlidingLog
}

// tallyOf is a window, since a bucket forgets calls, and no log, which may be long.
func tallyOf(l gate.Limit) gate.Limit {
	l.Burst = 0
	l.Reserve = 0
	if l.Algorithm != gate.FixedWindow {
		l.Algorithm = gate.SlidingWindow
	}
	tally, _ := storedAlone(l)
	return tally
}

// Counted returns the limits and then c's tallies, which is all that a call is charged to.
func (c *Control) Counted(limits []gate.Limit) []gate.Limit {
	counted := Terms{Limits: slices.Clip(limits)}
	for _, tally := range c.Tallies.Limits {
		if !counted.has(tally.Meter) {
			tally.Amount = gate.MaxAmount
			tally.Tally = true
			counted.Limits = append(counted.Limits, tally)
		}
	}
	return counted.Limits
}

// WithTallies returns a copy of g, a key's gate, with the tallies that it lacks for the
// shared limits, if there are any and they fit. They bind no one, so any worker may add them.
func (g Gate) WithTallies(shared []gate.Limit, now gate.Instant) (Gate, bool) {
	if len(shared) == 0 {
		return g, false
	}
	c := g.Control
	missing := TalliesFor(slices.Concat(c.Terms.Limits, c.Tallies.Limits), shared).Limits
	if len(missing) == 0 || len(c.Tallies.Limits)+len(missing) > maxTallies {
		return g, false
	}
	tallies := Terms{Limits: slices.Concat(c.Tallies.Limits, missing)}
	return g.Apply(Change{Terms: c.Terms, Tallies: tallies, Beside: shared}, now), true
}

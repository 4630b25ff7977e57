package control

import (
	"slices"

	"github.com/sluice/sluice/internal/gate"
)

// maxTallies keeps a series of followers, each with different limits, from growing a
// key's gate without bound.
const maxTallies = 12

// TalliesFor returns the tallies for a key with its own limits, whose API has the shared
// ones. A tally is a limit that counts calls and never refuses one. It holds the key's
// part of a shared limit, in case an edit moves that limit to the keys. None is needed
// where one of the key's own limits remembers the same calls.
func TalliesFor(own, shared []gate.Limit) Terms {
	var tallies Terms
	for _, l := range shared {
		tally := tallyOf(l)
		remembersSame := func(other gate.Limit) bool {
			if other.Meter == tally.Meter {
				return true
			}
			return isSliding(&other) && other.Period >= l.Period && other.Counts == l.Counts && other.Match == l.Match
		}
		if !slices.ContainsFunc(own, remembersSame) && !slices.ContainsFunc(tallies.Limits, remembersSame) {
			tallies.Limits = append(tallies.Limits, tally)
		}
	}
	return tallies
}

// isSliding reports whether l remembers every call for a whole period.
func isSliding(l *gate.Limit) bool {
	return l.Algorithm == gate.SlidingWindow || l.Algorithm == gate.SlidingLog
}

// tallyOf returns the tally for a shared limit. It is always a window, since a bucket
// forgets calls and a log may grow long.
func tallyOf(l gate.Limit) gate.Limit {
	l.Burst = 0
	l.Reserve = 0
	if l.Algorithm != gate.FixedWindow {
		l.Algorithm = gate.SlidingWindow
	}
	tally, _ := standalone(l)
	return tally
}

// AppendTallies returns all that a call is charged to: the limits, and then c's tallies.
// It leaves the array of limits as it is.
func (c *Control) AppendTallies(limits []gate.Limit) []gate.Limit {
	charged := Terms{Limits: slices.Clip(limits)}
	for _, tally := range c.Tallies.Limits {
		if !charged.has(tally.Meter) {
			tally.Amount = gate.MaxAmount
			tally.Tally = true
			charged.Limits = append(charged.Limits, tally)
		}
	}
	return charged.Limits
}

// AddMissingTallies returns a copy of g, a key's gate, with the tallies that it lacks for
// the shared limits. If it lacks none, or they do not fit, it returns g itself. Tallies
// refuse nothing, so any worker may add them, even a follower.
func (g Gate) AddMissingTallies(shared []gate.Limit, now gate.Instant) (next Gate, added bool) {
	if len(shared) == 0 {
		return g, false
	}
	c := g.Control
	missing := TalliesFor(slices.Concat(c.Terms.Limits, c.Tallies.Limits), shared).Limits
	if len(missing) == 0 || len(c.Tallies.Limits)+len(missing) > maxTallies {
		return g, false
	}
	tallies := Terms{Limits: slices.Concat(c.Tallies.Limits, missing)}
	return g.Apply(Change{Terms: c.Terms, Tallies: tallies, OtherScope: shared}, now), true
}

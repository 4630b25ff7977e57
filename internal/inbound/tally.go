package inbound

import "sync/atomic"

// A Tally counts a rule's decisions in this process.
type Tally struct {
	allowed, soft, refused, shadowed, storeDown, penalties atomic.Uint64
}

// Counts are the totals of a [Tally]. Each request that a rule decides adds to
// one of the first five.
type Counts struct {
	Allowed uint64
	// Soft counts the requests that were allowed beyond the stated limit.
	Soft    uint64
	Refused uint64
	// Shadowed counts those that were over the limit, but were let through by a dry
	// run (Envoy's shadow mode) or by quota mode.
	Shadowed uint64
	// StoreDown counts those for which the store did not answer.
	StoreDown uint64
	// Penalties is how many this process imposed.
	Penalties uint64
}

// Counts returns the totals so far.
func (t *Tally) Counts() Counts {
	return Counts{
		Allowed:   t.allowed.Load(),
		Soft:      t.soft.Load(),
		Refused:   t.refused.Load(),
		Shadowed:  t.shadowed.Load(),
		StoreDown: t.storeDown.Load(),
		Penalties: t.penalties.Load(),
	}
}

// addToTallies counts each check's outcome. refused is about the request as a whole.
func addToTallies(checks []Check, refused bool) {
	for i := range checks {
		c := &checks[i]
		tally := c.Rule.Tally
		switch {
		case c.outcome == storeDown:
			tally.storeDown.Add(1)
		case c.outcome == overLimit && refused && !c.Rule.policy.ShadowMode:
			tally.refused.Add(1)
		case c.outcome == overLimit:
			tally.shadowed.Add(1)
		case c.outcome == overSoftLimit:
			tally.soft.Add(1)
		case !refused:
			tally.allowed.Add(1)
		}
	}
}

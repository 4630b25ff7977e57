package control

import (
	"slices"

	"github.com/sluice/sluice/internal/gate"
)

// Untallied describes the calls that an earlier release, which kept no tallies, made
// under an API's shared limits. Only the API's gate knows them, and it does not know
// which key made them. If such a limit moves to the keys, each key inherits them all.
type Untallied struct {
	// Before is when the keys began to keep tallies.
	Before gate.Instant `json:"b"`
	// KeyLimits has limits that every key had until then. Each key has counted its own
	// calls under those, and need not inherit them.
	KeyLimits Terms `json:"h,omitzero"`
}

// NewUntallied assumes that every key had these limits, until [Untallied.Narrow] says otherwise.
func NewUntallied(limits []gate.Limit, now gate.Instant) *Untallied {
	return &Untallied{Before: now, KeyLimits: oneOfEachShape(limits)}
}

// Narrow records that some key had only these limits.
func (u *Untallied) Narrow(limits []gate.Limit) {
	u.KeyLimits.Limits = slices.DeleteFunc(u.KeyLimits.Limits, func(l gate.Limit) bool { return !subsumes(limits, &l) })
}

// A relaxedLimit is a shared limit that was removed or loosened while it held untallied
// calls. It may have moved to the keys, and any one key may have made all those calls.
type relaxedLimit struct {
	Meter gate.MeterID `json:"m"`
	// Used is what the limit held at the time of the edit, At.
	Used int64        `json:"h"`
	At   gate.Instant `json:"t"`
	// Until is when the untallied calls stop counting.
	Until gate.Instant `json:"u"`
	// KeyLimits is a copy of [Untallied.KeyLimits].
	KeyLimits Terms `json:"k,omitzero"`
}

// HasRelaxedLimits reports whether a key's new limit may have calls to inherit from
// this gate, which is an API's.
func (c *Control) HasRelaxedLimits(now gate.Instant) bool {
	return len(c.Edits.unexpired(now).Relaxed) > 0
}

// relaxedAfter returns the relaxed limits that g has once the change is made.
func (g Gate) relaxedAfter(change Change, now gate.Instant) []relaxedLimit {
	relaxed := g.Control.Edits.Relaxed
	if change.Untallied == nil {
		return relaxed
	}
	for _, old := range g.activeSources(now) {
		asStrict := func(l gate.Limit) bool {
			return l.Amount <= old.Amount && l.Capacity() <= old.Capacity() && subsumes([]gate.Limit{l}, &old.Limit)
		}
		until := g.countsUntil(&old, change.Untallied.Before)
		if until <= now || old.isEmpty() || slices.ContainsFunc(change.Terms.Limits, asStrict) {
			continue
		}
		relaxed = append(relaxed, relaxedLimit{
			Meter:     old.Meter,
			Used:      old.history.total(),
			At:        now,
			Until:     until,
			KeyLimits: change.Untallied.KeyLimits,
		})
	}
	// The oldest are kept, since they held the most untallied calls.
	return relaxed[:min(len(relaxed), maxRetired)]
}

// relaxedSources returns what g, an API's gate, knows of the calls that a key may have
// made before it had the limit l. There is a group for each edit, the oldest first.
func (g Gate) relaxedSources(l *gate.Limit, now gate.Instant) []sources {
	edits := g.Control.Edits.unexpired(now)
	known := slices.Concat(g.activeSources(now), g.retiredSources(edits.Retired, now))

	var groups []sources
	var lastEdit gate.Instant
	for _, relaxed := range edits.Relaxed {
		i := slices.IndexFunc(known, func(s source) bool { return s.Meter == relaxed.Meter })
		if i < 0 || subsumes(relaxed.KeyLimits.Limits, l) {
			continue
		}
		if relaxed.At != lastEdit {
			groups = append(groups, nil)
			lastEdit = relaxed.At
		}
		s := known[i]
		s.history = s.history.asOf(relaxed.At, relaxed.Used)
		groups[len(groups)-1] = append(groups[len(groups)-1], s)
	}
	return groups
}

// splitInherited separates a key's own calls from those that it inherited from the API's
// gate. Other keys inherited the same calls, so those must not be added up over the keys.
func (g Gate) splitInherited(known sources) (own, inherited sources) {
	for _, s := range known {
		amount := g.Control.Edits.Inherited[s.Meter]
		if 0 < amount && amount <= s.spent {
			older := s
			s.spent -= amount
			s.reported.Ceiling -= amount
			s.history, older.history = s.history.split(s.spent)
			inherited = append(inherited, older)
		}
		own = append(own, s)
	}
	return own, inherited
}

package control

import (
	"slices"

	"github.com/sluice/sluice/internal/gate"
)

// Untallied describes the calls that a release without tallies made under an API's
// limits. Only the API's gate knows them, and not whose they were.
type Untallied struct {
	// Before is when the keys began to tally.
	Before gate.Instant `json:"b"`
	// Had has limits that every key had then, and so counted those calls by.
	Had Terms `json:"h,omitzero"`
}

// NewUntallied starts by taking every key to have had the limits; see [Untallied.Narrow].
func NewUntallied(limits []gate.Limit, now gate.Instant) *Untallied {
	return &Untallied{Before: now, Had: oneOfEachShape(limits)}
}

// Narrow takes in that some key had only these limits.
func (u *Untallied) Narrow(limits []gate.Limit) {
	u.Had.Limits = slices.DeleteFunc(u.Had.Limits, func(l gate.Limit) bool { return !spans(limits, &l) })
}

// A Lifted limit held untallied calls when it was removed from an API's gate or
// loosened there. It may have moved to the keys, and any key may have made them all.
type Lifted struct {
	Meter gate.MeterID `json:"m"`
	// Used is what the limit held At the edit, which matters Until then.
	Used  int64        `json:"h"`
	At    gate.Instant `json:"t"`
	Until gate.Instant `json:"u"`
	// Had is [Untallied.Had].
	Had Terms `json:"k,omitzero"`
}

// HasLifted reports whether a new limit of a key may have calls to take from this API's gate.
func (c *Control) HasLifted(now gate.Instant) bool { return len(c.Edits.live(now).Lifted) > 0 }

// lift returns the lifted limits once a change is in force.
func (g Gate) lift(change Change, now gate.Instant) []Lifted {
	lifted := g.Control.Edits.Lifted
	if change.Untallied == nil {
		return lifted
	}
	for _, s := range g.sources(now) {
		asStrict := func(l gate.Limit) bool {
			return l.Amount <= s.Amount && l.Capacity() <= s.Capacity() && spans([]gate.Limit{l}, &s.Limit)
		}
		until := g.mattersUntil(&s, change.Untallied.Before)
		if until > now && !s.isEmpty() && !slices.ContainsFunc(change.Terms.Limits, asStrict) {
			lifted = append(lifted, Lifted{Meter: s.Meter, Used: s.history.total(), At: now, Until: until, Had: change.Untallied.Had})
		}
	}
	// The oldest are kept, since they held the most untallied calls.
	return lifted[:min(len(lifted), maxRetired)]
}

// liftedTo returns what an API's gate knows of the calls that a key may have made
// before it had l. There is a group for each edit, the oldest first.
func (g Gate) liftedTo(l *gate.Limit, now gate.Instant) []sources {
	edits := g.Control.Edits.live(now)
	known := slices.Concat(g.sources(now), g.retired(edits.Retired, now))
	var groups []sources
	var last gate.Instant
	for _, lifted := range edits.Lifted {
		i := slices.IndexFunc(known, func(s source) bool { return s.Meter == lifted.Meter })
		if i < 0 || spans(lifted.Had.Limits, l) {
			continue
		}
		if lifted.At != last {
			groups = append(groups, nil)
			last = lifted.At
		}
		s := known[i]
		s.history = s.history.upTo(lifted.At, lifted.Used)
		groups[len(groups)-1] = append(groups[len(groups)-1], s)
	}
	return groups
}

// splitInherited parts a key's own calls from those that it took from the API's
// gate, which other keys took too.
func (g Gate) splitInherited(known sources) (own, inherited sources) {
	for _, s := range known {
		taken := g.Control.Edits.Inherited[s.Meter]
		if 0 < taken && taken <= s.spent {
			older := s
			s.spent -= taken
			s.reported.Ceiling -= taken
			s.history, older.history = s.history.split(s.spent)
			inherited = append(inherited, older)
		}
		own = append(own, s)
	}
	return own, inherited
}

package control

import (
	"cmp"
	"encoding/json"
	"slices"

	"github.com/sluice/sluice/internal/gate"
)

// maxOthers bounds [Memo.Others]. A limit that falls out is new when it comes back.
const maxOthers = 32

// A Memo is what must be known of an API after its gate has expired. Without it, a
// limit on all keys that is new would look like one that had a quiet spell.
// It is the control of a gate of its own, which no call passes.
type Memo struct {
	Format int `json:"v"`
	// Terms has the limits on all keys of the worker that started last, and LimitsVersion is
	// that of the first worker which had them, or zero while only guests have.
	Terms         Terms        `json:"t"`
	LimitsVersion gate.Instant `json:"s,omitempty"`
	// Others has limits on all keys that no edit has removed, and so may still be
	// some worker's: a guest's, or those that a guest lacked.
	Others Terms `json:"o,omitzero"`
	// Keys has the limits of a key that is not named.
	Keys Terms `json:"k,omitzero"`
	// Untallied is set if a release without tallies made calls under limits on all keys.
	Untallied *Untallied `json:"u,omitempty"`
}

// IsNew says that m was not stored: the store is new, or was last used by a release
// that keeps no memo.
func (m *Memo) IsNew() bool { return m.Format == 0 }

// Record takes in that a worker starts with these limits on all keys, and these on each.
func (m *Memo) Record(shared, perKey []gate.Limit, limitsVersion gate.Instant) {
	if limitsVersion != 0 && limitsVersion < m.LimitsVersion {
		return // its configuration has been replaced
	}
	if limitsVersion != 0 || m.IsNew() {
		m.Keys = oneOfEachShape(perKey)
	}
	next := oneOfEachShape(shared)
	if next.Equal(m.Terms) {
		m.LimitsVersion = cmp.Or(m.LimitsVersion, limitsVersion)
		return
	}
	others := m.Others.Limits
	if m.LimitsVersion == 0 || limitsVersion == 0 { // a guest edits nothing, and no one edits a guest's
		others = slices.Concat(m.Terms.Limits, others)
	}
	others = slices.DeleteFunc(slices.Clone(others), func(l gate.Limit) bool { return next.has(l.Meter) })
	m.Others = oneOfEachShape(others[:min(len(others), maxOthers)])
	m.Terms = next
	m.LimitsVersion = limitsVersion
}

// Known returns the limits on all keys that may have been in force.
func (m *Memo) Known() []gate.Limit { return slices.Concat(m.Terms.Limits, m.Others.Limits) }

// DroppedByKeys returns the limits that the keys had, and that perKey does not make up for.
func (m *Memo) DroppedByKeys(perKey []gate.Limit) []gate.Limit {
	return slices.DeleteFunc(slices.Clone(m.Keys.Limits), func(l gate.Limit) bool { return spans(perKey, &l) })
}

func oneOfEachShape(limits []gate.Limit) Terms {
	var t Terms
	for _, l := range limits {
		alone, _ := storedAlone(l)
		if !t.has(alone.Meter) {
			t.Limits = append(t.Limits, alone)
		}
	}
	return t
}

// DecodeMemo reads a stored memo.
func DecodeMemo(text string) (*Memo, error) {
	var m Memo
	if err := decode(text, &m, &m.Format, "an API's memo"); err != nil {
		return nil, err
	}
	return &m, nil
}

// Encode gives the stored form. Equal memos give equal text.
func (m Memo) Encode() string {
	m.Format = format
	text, _ := json.Marshal(m) // it holds only numbers and strings
	return string(text)
}

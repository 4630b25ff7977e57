// Package control is what workers agree on about a key besides its spending:
// the limits in force, pauses, the provider's own counts and the breaker.
//
// It travels as the text of [gate.State.Control], on which every grant is
// conditional. So the stores know nothing of it, and yet no worker is granted a
// call by a view that is out of date. Everything here is pure.
package control

import (
	"encoding/json"
	"fmt"
	"slices"
	"time"

	"github.com/sluice/sluice/internal/gate"
)

const format = 1

// A Control is the decoded text. Its JSON names are short because DynamoDB
// bills each write by the item's size.
type Control struct {
	Format int   `json:"v"`
	Terms  Terms `json:"t"`
	// LimitsVersion dates the terms. A worker replaces only terms no newer than its own.
	LimitsVersion gate.Instant `json:"s,omitempty"`

	Pauses []Pause `json:"p,omitempty"`
	// Throttles counts the refusals in a row that named no wait.
	Throttles      int             `json:"n,omitempty"`
	Waits          []WaitStreak    `json:"w,omitempty"`
	ReportedQuotas []ReportedQuota `json:"a,omitempty"`
	Breaker        Breaker         `json:"b,omitzero"`
	ExternalUsage  ExternalUsage   `json:"r,omitzero"`

	Edits Edits `json:"e,omitzero"`
	// Tallies is for a key's gate; see [TalliesFor].
	Tallies Terms `json:"y,omitzero"`
}

// Decode reads a stored control.
func Decode(text string) (*Control, error) {
	var c Control
	if err := decode(text, &c, &c.Format, "a gate's control"); err != nil {
		return nil, err
	}
	return &c, nil
}

// decode reads text into value, whose format field is version, and refuses a later format.
func decode(text string, value any, version *int, what string) error {
	if err := json.Unmarshal([]byte(text), value); err != nil {
		return fmt.Errorf("reading %s: %w", what, err)
	}
	if *version > format {
		return fmt.Errorf("%s has format %d, and this release reads up to %d: upgrade", what, *version, format)
	}
	return nil
}

// Encode gives the stored form. Equal controls give equal text.
func (c Control) Encode() string {
	c.Format = format
	text, _ := json.Marshal(c) // it holds only numbers and strings
	return string(text)
}

// Edit returns a copy to change, without what has expired.
func (c *Control) Edit(now gate.Instant) *Control {
	next := *c
	next.Pauses = slices.DeleteFunc(slices.Clone(c.Pauses), func(p Pause) bool { return p.Until <= now })
	next.ReportedQuotas = slices.DeleteFunc(slices.Clone(c.ReportedQuotas), func(a ReportedQuota) bool { return a.Until <= now })
	next.Edits = c.Edits.live(now)
	if next.ExternalUsage.Until <= now {
		next.ExternalUsage = ExternalUsage{}
	}
	return &next
}

// memory is how long streaks of failures and throttles are kept for an idle key.
const memory = time.Hour

// Until is how long the store must keep c.
func (c *Control) Until(now gate.Instant) gate.Instant {
	until := max(now, c.Breaker.Until)
	for _, p := range c.Pauses {
		until = max(until, p.Until)
	}
	for _, a := range c.ReportedQuotas {
		until = max(until, a.Until)
	}
	return until.Add(memory)
}

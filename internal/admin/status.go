package admin

import (
	"time"

	"github.com/sluice/sluice/internal/gate"
	"github.com/sluice/sluice/internal/permit"
)

// A Status describes the queue and the APIs at one moment.
type Status struct {
	At   time.Time   `json:"at"`
	APIs []APIStatus `json:"apis"`
	// Queue counts the messages in the queue, of every API. Those that have yet to
	// reach a line, or wait a short time for another attempt, are in no Backlog.
	Queue int `json:"queue"`
	// Dead is the DLQ's size.
	Dead int `json:"dead"`
	// Notes say what the status leaves out.
	Notes []string `json:"notes,omitempty"`
}

// An APIStatus is one API, and its keys that have a backlog, recent use or an override.
type APIStatus struct {
	Name   string `json:"name"`
	Paused bool   `json:"paused"`
	// Shared is the gate of all keys together.
	Shared Gate `json:"shared"`
	Outlook
	// InFlight counts the calls of all the keys that were looked at.
	InFlight int         `json:"in_flight"`
	Keys     []KeyStatus `json:"keys"`
	// KeysOmitted counts the keys that may be in use and are not in Keys.
	KeysOmitted int `json:"keys_omitted,omitempty"`
}

// A KeyStatus is one key. The jobs that have no key share the empty one.
type KeyStatus struct {
	Key    string `json:"key"`
	Paused bool   `json:"paused"`
	Gate
	// InFlight is known for a deployed stack only where there is a Concurrency.
	InFlight    int `json:"in_flight"`
	Concurrency int `json:"concurrency,omitempty"`
	Outlook
	// Waiting is set if the next call cannot go now. It reads on from "waiting for".
	Waiting      string    `json:"waiting_for,omitempty"`
	WaitingUntil time.Time `json:"waiting_until,omitzero"`
}

// An Outlook is a backlog, and the time by which it should be done.
type Outlook struct {
	// Backlog counts, roughly, the jobs in line. Scheduled are those that wait for
	// their not_before or a distant attempt.
	Backlog   int `json:"backlog"`
	Scheduled int `json:"scheduled"`
	// Finish is when the last job in line should start. It is zero during a pause,
	// and if it depends on jobs that were not counted.
	Finish time.Time `json:"finish,omitzero"`
	// Partial says that Backlog is only a part, and ScheduledPartial that Scheduled may be.
	Partial          bool `json:"partial,omitempty"`
	ScheduledPartial bool `json:"scheduled_partial,omitempty"`
}

// A Gate is the limits of a key or an API, and what else stops its calls.
type Gate struct {
	Limits []LimitUse `json:"limits"`
	// Overridden says that an operator set the limits.
	Overridden bool `json:"overridden"`
	// ThrottledUntil is the end of the last of the pauses that the API asked for.
	ThrottledUntil time.Time `json:"throttled_until,omitzero"`
	Breaker        *Breaker  `json:"breaker,omitempty"`
}

// A Breaker describes a circuit breaker that is open. Once Until has passed, the
// next call tests whether the API has recovered.
type Breaker struct {
	Cause string    `json:"cause"`
	Until time.Time `json:"until"`
}

// A LimitUse is how much of a limit is spent.
type LimitUse struct {
	Limit    string  `json:"limit"`
	Period   float64 `json:"period_s"`
	Used     int64   `json:"used"`
	Capacity int64   `json:"capacity"`
	// ProviderLeft is set while the API's own count leaves less than ours.
	ProviderLeft *int64 `json:"provider_left,omitempty"`
}

func gateOf(usage permit.Usage, now gate.Instant) Gate {
	g := Gate{Limits: make([]LimitUse, len(usage.Terms.Limits))}
	for i := range usage.Terms.Limits {
		limit := &usage.Terms.Limits[i]
		meter := usage.State.Meter(limit.Meter)
		g.Limits[i] = LimitUse{
			Limit:    limit.String(),
			Period:   limit.Period.Seconds(),
			Used:     meter.Used(limit, now),
			Capacity: limit.Capacity(),
		}
		if reported, ok := usage.Control.ReportedQuota(limit.Meter, now); ok {
			g.Limits[i].ProviderLeft = new(max(0, reported.Ceiling-meter.Spent))
		}
	}
	for _, pause := range usage.Control.Pauses {
		if pause.Until > now {
			g.ThrottledUntil = later(g.ThrottledUntil, pause.Until.Time())
		}
	}
	breaker := &usage.Control.Breaker
	if breaker.Open() {
		g.Breaker = &Breaker{Cause: breaker.Cause, Until: breaker.Until.Time()}
	}
	return g
}

// fullest returns the fraction in use, from 0 to 1, of the limit that has least left.
func (g *Gate) fullest() (fraction float64) {
	for _, limit := range g.Limits {
		fraction = max(fraction, float64(limit.Used)/float64(limit.Capacity))
	}
	return fraction
}

// stopped reports whether something other than a limit stops the key's calls.
func (k *KeyStatus) stopped() bool {
	return k.Paused || k.Breaker != nil || !k.ThrottledUntil.IsZero()
}

func (k *KeyStatus) idle() bool {
	jobs := k.Backlog + k.Scheduled + k.InFlight
	return jobs == 0 && k.fullest() == 0 && k.Breaker == nil && k.ThrottledUntil.IsZero()
}

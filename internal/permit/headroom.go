package permit

import (
	"slices"
	"time"

	"github.com/sluice/sluice/internal/gate"
	"github.com/sluice/sluice/internal/permit/control"
)

// A Headroom is how one limit binds calls that are all alike.
type Headroom struct {
	// Now is how many of the calls fit at once, and Most how many ever can.
	Now, Most int64
	// Spacing is the mean time between calls that the limit forces in the long run.
	Spacing time.Duration

	limit *gate.Limit
	ref   gateRef
}

// Refusal is what a call that waits for the limit until an instant is told.
func (h *Headroom) Refusal(until gate.Instant) *Refusal {
	return h.ref.refusal(LimitFull, "the limit of "+h.limit.String(), until)
}

// Headroom describes each limit that covers a, as it stands at an instant.
func (f *Forecast) Headroom(a *Request, at gate.Instant) []Headroom {
	var all []Headroom
	for _, s := range []scratchCopy{f.own, f.shared} {
		terms := s.inForce(s.control)
		for i := range terms.Limits {
			l := &terms.Limits[i]
			cost := a.cost(l)
			quota := l.Quota(a.Urgent)
			if cost == 0 || cost > quota {
				continue
			}
			meter := s.state.Meter(l.Meter)
			left := quota - meter.Used(l, at)
			if reported, ok := s.control.ReportedQuota(l.Meter, at); ok {
				left = min(left, reported.Ceiling-meter.Spent)
			}
			h := Headroom{Now: max(0, left) / cost, Most: quota / cost, limit: l, ref: s.gateRef}
			h.Spacing = cycle(l, terms.Margin) / time.Duration(h.Most)
			if l.Algorithm.Refills() {
				h.Spacing = l.Refill(cost)
			}
			if l.Algorithm == gate.LeakyBucket {
				h.Most = 1
			}
			all = append(all, h)
		}
	}
	return all
}

// cycle is how often a window that is kept full gives its quota back.
func cycle(l *gate.Limit, margin time.Duration) time.Duration {
	const meanMonth = 2_629_746 * time.Second
	switch {
	case l.Algorithm == gate.FixedWindow && l.Monthly:
		return meanMonth
	case l.Algorithm == gate.FixedWindow:
		return l.Period
	}
	return l.Expiry(0, margin).Sub(0)
}

// AllEndpoints returns a forecast of its own in which no limit with a match binds.
func (f *Forecast) AllEndpoints() *Forecast {
	return &Forecast{own: f.own.withoutMatches(), shared: f.shared.withoutMatches(), taken: f.taken}
}

func (s scratchCopy) withoutMatches() scratchCopy {
	terms := s.inForce(s.control)
	terms.Limits = slices.DeleteFunc(slices.Clone(terms.Limits), func(l gate.Limit) bool { return l.Match != "" })
	c := *s.control
	c.Terms = terms
	s.terms = terms
	return newScratchCopy(s.gateRef, s.snapshot, control.Gate{Control: &c, State: s.state})
}

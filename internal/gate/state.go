package gate

import (
	"slices"
	"time"
)

// State is all that a store keeps for one key. The zero State is an unused key.
type State struct {
	Meters []Meter
	Leases []Lease
	// Control is text that the store compares and never reads: the limits in
	// force, pauses, the breaker. Every grant is conditional on it, so a change
	// reaches each worker with its next request.
	Control string
	// Latency is how long the key's calls take, as last reported.
	Latency time.Duration
	// Until is when nothing here matters any more and the store may drop it.
	Until Instant
	// Writes changes with every write, and is zero only for an unused key.
	Writes int64
}

// A Lease is one call in flight.
type Lease struct {
	ID    string
	Until Instant
}

// unused stands in for a meter that was never charged. It is never written.
var unused Meter

// Meter returns the meter with that id, for reading only.
func (s *State) Meter(id MeterID) *Meter {
	for i := range s.Meters {
		if s.Meters[i].ID == id {
			return &s.Meters[i]
		}
	}
	return &unused
}

func (s *State) ensure(id MeterID) *Meter {
	m := s.Meter(id)
	if m != &unused {
		return m
	}
	s.Meters = append(s.Meters, Meter{ID: id})
	return &s.Meters[len(s.Meters)-1]
}

// Holds reports whether the lease is there, expired or not.
func (s *State) Holds(lease string) bool {
	return lease != "" && slices.ContainsFunc(s.Leases, func(l Lease) bool { return l.ID == lease })
}

// InFlight counts the leases that have not expired, and says when the first does.
func (s *State) InFlight(now Instant) (n int, first Instant) {
	for _, l := range s.Leases {
		if l.Until > now {
			n++
			if n == 1 || l.Until < first {
				first = l.Until
			}
		}
	}
	return n, first
}

// Decide says whether r would be granted, and changes nothing. Pass the result
// to [State.Describe] for the rest of the answer.
func (s *State) Decide(r *Request, now Instant) (d Decision) {
	s.decide(&d, r, now)
	return d
}

// decide fills in d, which must be zero. A Decision is large enough that
// returning one shows in the memory store's speed.
func (s *State) decide(d *Decision, r *Request, now Instant) {
	d.Verdict = Granted
	d.At = now
	if s.Holds(r.Lease) {
		return
	}
	if s.Writes != 0 && s.Control != r.Control {
		d.Verdict = Stale
		d.Control = s.Control
		return
	}
	for i := range r.Limits {
		l := &r.Limits[i]
		cost := r.CostOf(i)
		if cost == 0 {
			continue
		}
		m := s.Meter(l.Meter)
		wait := m.wait(l, r, cost, now)
		if wait > d.Wait {
			d.Verdict = Full
			d.Wait = wait
			d.Limit = i
		} else if d.Verdict == Granted && r.Ceilings != nil && r.Ceilings[i] != 0 && m.Spent+cost > r.Ceilings[i] {
			d.Verdict = Capped
			d.Limit = i
		}
	}
	if d.Verdict == Granted && r.Concurrency > 0 {
		n, first := s.InFlight(now)
		if n >= r.Concurrency {
			d.Verdict = Busy
			d.Wait = first.Sub(now)
		}
	}
}

// Describe completes d from the state that d left behind.
func (s *State) Describe(d *Decision, r *Request) {
	refused := d.Verdict == Full || d.Verdict == Capped
	found := false
	for i := range r.Limits {
		if (r.CostOf(i) == 0 && !r.DescribeAll) || (refused && i != d.Limit) {
			continue
		}
		l := &r.Limits[i]
		left, reset := s.Meter(l.Meter).standing(l, r.Urgent, d.At)
		if !found || left < d.Remaining {
			d.Limit = i
			d.Remaining = left
			d.Reset = reset
			found = true
		}
	}
	if r.Report {
		d.State = s.Clone()
	}
}

// Acquire decides r, and spends what it grants.
func (s *State) Acquire(r *Request, now Instant) (d Decision) {
	s.decide(&d, r, now)
	if d.Verdict == Granted && !s.Holds(r.Lease) {
		s.Spend(r, now)
	}
	s.Describe(&d, r)
	return d
}

// Spend charges r whether or not there is room.
func (s *State) Spend(r *Request, now Instant) {
	if s.Control != r.Control { // a write would take the cache line from other cores
		s.Control = r.Control
	}
	s.Writes++
	for i := range r.Limits {
		l := &r.Limits[i]
		cost := r.CostOf(i)
		if cost > 0 {
			s.Until = max(s.Until, s.ensure(l.Meter).charge(l, r, cost, now))
		}
	}
	if r.Lease != "" {
		s.Leases = slices.DeleteFunc(s.Leases, func(l Lease) bool { return l.Until <= now })
		s.Leases = append(s.Leases, Lease{ID: r.Lease, Until: now.Add(r.LeaseFor)})
		s.Until = max(s.Until, now.Add(r.LeaseFor))
	}
}

// Settle applies a settlement, and reports whether it counted.
func (s *State) Settle(end *Settlement, now Instant) bool {
	r := &end.Grant
	if s.Writes == 0 || (r.Lease != "" && !s.Holds(r.Lease)) {
		return false
	}
	s.Writes++
	s.Leases = slices.DeleteFunc(s.Leases, func(l Lease) bool { return l.ID == r.Lease })
	if end.Latency > 0 {
		s.Latency = end.Latency
	}
	for i := range r.Limits {
		l := &r.Limits[i]
		change := end.Correction(i)
		switch {
		case change > 0:
			s.Until = max(s.Until, s.ensure(l.Meter).charge(l, r, change, now))
		case change < 0:
			s.ensure(l.Meter).credit(end, i, now)
		}
	}
	return true
}

// Accepts reports whether the key has the control that a starts from, or is unused.
func (s *State) Accepts(a Amendment) bool { return s.Writes == 0 || s.Control == a.From }

// Amend applies a if s accepts it, and reports whether it did.
func (s *State) Amend(a Amendment) bool {
	if !s.Accepts(a) {
		return false
	}
	s.Writes++
	s.Control = a.To
	s.Until = max(s.Until, a.Until)
	return true
}

// Clone returns a copy that shares no memory with s.
func (s *State) Clone() *State {
	c := *s
	c.Meters = slices.Clone(s.Meters)
	c.Leases = slices.Clone(s.Leases)
	for i := range c.Meters {
		c.Meters[i].Buckets = slices.Clone(c.Meters[i].Buckets)
	}
	return &c
}

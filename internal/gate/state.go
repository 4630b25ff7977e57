package gate

import (
	"slices"
	"time"
)

// State is all that a store keeps for one key. The zero State is an unused key.
type State struct {
	Meters []Meter
	Leases []Lease
	// Control is text that the store compares but does not interpret. It holds the
	// limits in force, pauses and the breaker. Every grant is conditional on it, so
	// a change reaches each worker with its next request.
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

// emptyMeter stands in for a meter that was never charged. It is never written.
var emptyMeter Meter

// Meter returns the meter with that id, for reading only.
func (s *State) Meter(id MeterID) *Meter {
	for i := range s.Meters {
		if s.Meters[i].ID == id {
			return &s.Meters[i]
		}
	}
	return &emptyMeter
}

// ensureMeter returns the meter with that id for writing, and adds it if need be.
func (s *State) ensureMeter(id MeterID) *Meter {
	meter := s.Meter(id)
	if meter != &emptyMeter {
		return meter
	}
	s.Meters = append(s.Meters, Meter{ID: id})
	return &s.Meters[len(s.Meters)-1]
}

// Holds reports whether the lease is there, expired or not.
func (s *State) Holds(lease string) bool {
	return lease != "" && slices.ContainsFunc(s.Leases, func(l Lease) bool { return l.ID == lease })
}

// InFlight counts the leases that have not expired, and says when the first of
// them will.
func (s *State) InFlight(now Instant) (n int, first Instant) {
	for _, lease := range s.Leases {
		if lease.Until > now {
			n++
			if n == 1 || lease.Until < first {
				first = lease.Until
			}
		}
	}
	return n, first
}

// Left is how much of one of req's limits could be spent at once, by any number of calls. A leaky
// bucket admits one call at a time, and so never has anything left.
func (s *State) Left(limit *Limit, req *Request, now Instant) int64 {
	left := limit.Quota(req.Urgent) - s.Meter(limit.Meter).Used(limit, now)
	switch limit.Algorithm {
	case LeakyBucket:
		return 0
	case TokenBucket:
		left -= limit.regainedIn(req.Margin + req.Lead) // see [Limit.Tolerance]
	}
	return max(0, left)
}

// Decide says whether req would be granted, and changes nothing. Pass the result
// to [State.Describe] for the rest of the answer.
func (s *State) Decide(req *Request, now Instant) (decision Decision) {
	s.decide(&decision, req, now)
	return decision
}

// decide fills in decision, which must be zero. A Decision is large enough that
// returning one would slow the memory store measurably.
func (s *State) decide(decision *Decision, req *Request, now Instant) {
	decision.Verdict = Granted
	decision.At = now
	if s.Holds(req.Lease) {
		return // the request is a repeat of one that was granted
	}
	if s.Writes != 0 && s.Control != req.Control {
		decision.Verdict = Stale
		decision.Control = s.Control
		return
	}

	for i := range req.Limits {
		limit := &req.Limits[i]
		cost := req.CostOf(i)
		if cost == 0 {
			continue
		}
		meter := s.Meter(limit.Meter)
		wait := meter.wait(limit, req, cost, now)
		switch {
		case wait > decision.Wait:
			decision.Verdict = Full
			decision.Wait = wait
			decision.Limit = i
		case decision.Verdict == Granted && req.overCeiling(i, meter.Spent+cost):
			decision.Verdict = Capped
			decision.Limit = i
		}
	}

	if decision.Verdict == Granted && req.Concurrency > 0 {
		inFlight, firstExpiry := s.InFlight(now)
		if inFlight >= req.Concurrency {
			decision.Verdict = Busy
			decision.Wait = firstExpiry.Sub(now)
		}
	}
}

// Describe fills in the decision's Limit, Remaining, Reset and State. Call it on
// the state as it is after the decision.
func (s *State) Describe(decision *Decision, req *Request) {
	refused := decision.Verdict == Full || decision.Verdict == Capped
	found := false
	for i := range req.Limits {
		if req.CostOf(i) == 0 && !req.DescribeAll {
			continue
		}
		if refused && i != decision.Limit {
			continue
		}
		limit := &req.Limits[i]
		left, reset := s.Meter(limit.Meter).remaining(limit, req.Urgent, decision.At)
		if !found || left < decision.Remaining {
			decision.Limit = i
			decision.Remaining = left
			decision.Reset = reset
			found = true
		}
	}
	if req.Report {
		decision.State = s.Clone()
	}
}

// Acquire decides req, and spends what it grants.
func (s *State) Acquire(req *Request, now Instant) (decision Decision) {
	s.decide(&decision, req, now)
	if decision.Verdict == Granted && !s.Holds(req.Lease) {
		s.Spend(req, now)
	}
	s.Describe(&decision, req)
	return decision
}

// Spend charges req whether or not there is room.
func (s *State) Spend(req *Request, now Instant) {
	if s.Control != req.Control { // a write would take the cache line from other cores
		s.Control = req.Control
	}
	s.Writes++
	for i := range req.Limits {
		limit := &req.Limits[i]
		cost := req.CostOf(i)
		if cost > 0 {
			until := s.ensureMeter(limit.Meter).charge(limit, req, cost, now)
			s.Until = max(s.Until, until)
		}
	}
	if req.Lease != "" {
		s.addLeases(req, now)
	}
}

// addLeases adds the request's leases, and drops the expired ones.
func (s *State) addLeases(req *Request, now Instant) {
	until := now.Add(req.LeaseFor)
	s.Leases = slices.DeleteFunc(s.Leases, func(lease Lease) bool { return lease.Until <= now })
	s.Leases = append(s.Leases, Lease{ID: req.Lease, Until: until})
	for _, id := range req.SpareLeases {
		if len(s.Leases) < req.Concurrency {
			s.Leases = append(s.Leases, Lease{ID: id, Until: until})
		}
	}
	s.Until = max(s.Until, until)
}

// Settle applies a settlement, unless the key is unused or the lease is gone.
func (s *State) Settle(settlement *Settlement, now Instant) (applied bool) {
	req := &settlement.Grant
	if s.Writes == 0 || (req.Lease != "" && !s.Holds(req.Lease)) {
		return false
	}
	s.Writes++
	s.Leases = slices.DeleteFunc(s.Leases, func(lease Lease) bool {
		return lease.ID == req.Lease || slices.Contains(req.SpareLeases, lease.ID)
	})
	if settlement.Latency > 0 {
		s.Latency = settlement.Latency
	}
	for i := range req.Limits {
		limit := &req.Limits[i]
		change := settlement.Correction(i)
		switch {
		case change > 0:
			until := s.ensureMeter(limit.Meter).charge(limit, settlement.Surcharge(), change, now)
			s.Until = max(s.Until, until)
		case change < 0 && (!limit.Algorithm.Refills() || settlement.CreditsBuckets(s.Control)):
			s.ensureMeter(limit.Meter).credit(settlement, i, now)
		}
		if settlement.Arrived != 0 && limit.Recounts() && req.CostOf(i) > 0 {
			s.ensureMeter(limit.Meter).recount(settlement, i)
		}
	}
	return true
}

// Accepts reports whether the key is unused, or has the control that the amendment
// starts from.
func (s *State) Accepts(amendment Amendment) bool {
	return s.Writes == 0 || s.Control == amendment.From
}

// Amend applies the amendment if s accepts it.
func (s *State) Amend(amendment Amendment) (applied bool) {
	if !s.Accepts(amendment) {
		return false
	}
	s.Writes++
	s.Control = amendment.To
	s.Until = max(s.Until, amendment.Until)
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

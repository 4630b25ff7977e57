package gate

import (
	"cmp"
	"slices"
	"time"
)

// A MeterID names a meter within its key.
type MeterID uint32

// A Meter is what was spent against one limit. The fields that a decision writes
// come first, so that they share a cache line in the memory store.
type Meter struct {
	// Spent is the total ever charged. Refunds do not lower it.
	Spent int64
	// Full is when a token or leaky bucket is full again.
	Full Instant
	// Total is the sum of Buckets, or an exact token bucket's remainder; see [MakeExact].
	Total int64
	// Buckets is a window's spending by expiry, earliest first.
	Buckets []Bucket
	ID      MeterID
}

// A Bucket is an amount that counts against a window Until an instant.
type Bucket struct {
	Until  Instant
	Amount int64
}

// live returns the buckets that still count, and their sum.
func (m *Meter) live(now Instant) ([]Bucket, int64) {
	buckets := m.Buckets
	held := m.Total
	for len(buckets) > 0 && buckets[0].Until <= now {
		buckets, held = buckets[1:], held-buckets[0].Amount
	}
	return buckets, held
}

// Used is how much of l is in use.
func (m *Meter) Used(l *Limit, now Instant) int64 {
	if !l.Algorithm.Refills() {
		_, held := m.live(now)
		return held
	}
	if m.Full <= now {
		return 0
	}
	if l.exact {
		return m.exactUsed(l, now)
	}
	// Half a unit of grace covers the rounding in Refill, never a whole one.
	units := float64(m.Full-now) / l.interval()
	return int64(units + 1 - min(0.5, (units+1)/l.interval()))
}

// wait is the time until l has room for what r asks of it.
func (m *Meter) wait(l *Limit, r *Request, cost int64, now Instant) time.Duration {
	if l.Algorithm.Refills() {
		if m.Full <= now {
			return 0
		}
		if l.exact {
			return m.exactWait(l, l.Quota(r.Urgent)-cost, r.Margin+r.Lead, now)
		}
		return max(0, m.Full.Sub(now)-l.Tolerance(cost, r.Urgent, r.Margin+r.Lead))
	}
	buckets, held := m.live(now)
	room := now
	for _, b := range buckets {
		if held+cost <= l.Quota(r.Urgent) {
			break
		}
		room = b.Until
		held = held - b.Amount
	}
	return room.Sub(now)
}

// standing is what l has left, and the time until it has more.
func (m *Meter) standing(l *Limit, urgent bool, now Instant) (int64, time.Duration) {
	used := m.Used(l, now)
	buckets, _ := m.live(now)
	switch {
	case l.Algorithm == LeakyBucket && m.Full > now:
		return 0, m.Full.Sub(now)
	case l.Algorithm == LeakyBucket:
		return 1, 0
	case l.exact && used > 0:
		return max(0, l.Quota(urgent)-used), m.exactWait(l, min(used, l.Quota(urgent))-1, 0, now)
	case l.Algorithm == TokenBucket && used > 0:
		return max(0, l.Quota(urgent)-used), max(0, m.Full.Sub(now)-l.Refill(min(used, l.Quota(urgent))-1))
	case len(buckets) > 0:
		return max(0, l.Quota(urgent)-used), buckets[0].Until.Sub(now)
	}
	return l.Quota(urgent), 0
}

// charge spends cost whether or not there is room, and returns the instant at
// which that stops mattering.
func (m *Meter) charge(l *Limit, r *Request, cost int64, now Instant) Instant {
	m.Spent += cost
	if l.exact {
		m.exactCharge(l, cost, now)
		return m.Full
	}
	if l.Algorithm.Refills() {
		m.Full = max(m.Full, now).Add(l.Refill(cost))
		return m.Full
	}
	live, held := m.live(now)
	if len(live) > 0 {
		m.Buckets = live
		m.Total = held
	} else {
		m.Buckets = m.Buckets[:0]
		m.Total = 0 // reuse the array
	}
	until := r.expiry(l, now)
	m.Add(until, cost)
	return until
}

// Add adds amount to the bucket that expires at until, making it if need be.
func (m *Meter) Add(until Instant, amount int64) {
	i, found := m.find(until)
	if !found {
		m.Buckets = slices.Insert(m.Buckets, i, Bucket{Until: until})
	}
	m.Buckets[i].Amount += amount
	m.Total += amount
}

// credit gives back what a settlement frees of limit i.
func (m *Meter) credit(s *Settlement, i int, now Instant) {
	l := &s.Grant.Limits[i]
	if l.exact {
		m.exactCredit(l, -s.Correction(i), s.lost(now))
		return
	}
	if l.Algorithm.Refills() {
		m.Full = m.Full.Add(-s.Rewind(i, now))
		return
	}
	if at, found := m.find(s.Grant.expiry(l, s.At)); found {
		amount := min(-s.Correction(i), m.Buckets[at].Amount)
		m.Buckets[at].Amount -= amount
		m.Total -= amount
		if m.Buckets[at].Amount == 0 { // it would take room, and its expiry would free nothing
			m.Buckets = slices.Delete(m.Buckets, at, at+1)
		}
	}
}

func (m *Meter) find(until Instant) (int, bool) {
	last := len(m.Buckets) - 1
	if last >= 0 && m.Buckets[last].Until == until {
		return last, true
	}
	return slices.BinarySearchFunc(m.Buckets, until, func(b Bucket, t Instant) int { return cmp.Compare(b.Until, t) })
}

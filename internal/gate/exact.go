package gate

import (
	"math"
	"math/bits"
	"time"
)

// A token bucket usually rounds each charge up to a microsecond, so that a shared
// store can apply it by adding one number. At 300,000 calls a second that loses a
// sixth of the rate. An exact bucket carries the remainder to the next charge: it
// is truly full [Meter.BucketSum]/[Limit.Amount] of a microsecond before [Meter.FullAt].

// MakeExact makes the token buckets among limits exact. Only a store that keeps a
// [State] as it is, and changes it by its methods, can hold such a limit.
func MakeExact(limits []Limit) {
	for i := range limits {
		limits[i].exact = limits[i].Algorithm == TokenBucket
	}
}

// mulDiv divides a×b+extra by c without overflow. The quotient is capped at most.
func mulDiv(a, b, extra, c, most int64) (quotient, remainder int64) {
	high, low := bits.Mul64(uint64(a), uint64(b))
	low, carry := bits.Add64(low, uint64(extra), 0)
	high += carry
	if high >= uint64(c) {
		return most, 0
	}
	q, r := bits.Div64(high, low, uint64(c))
	return int64(min(q, uint64(most))), int64(r)
}

// exactRefill is [Limit.Refill] without rounding: whole microseconds, and parts that
// are each 1/Amount of a microsecond.
func (l *Limit) exactRefill(cost int64) (whole time.Duration, parts int64) {
	micros, parts := mulDiv(cost, l.Period.Microseconds(), 0, l.Amount, MaxPeriod.Microseconds())
	return time.Duration(micros) * time.Microsecond, parts
}

// remainder is the parts carried from the last charge. They may have been counted
// when the limit's amount was higher, so they are capped at just under a microsecond.
func (m *Meter) remainder(limit *Limit) int64 { return min(m.BucketSum, limit.Amount-1) }

// exactUsed counts a unit that is partly back as used. The bucket must not be full.
func (m *Meter) exactUsed(limit *Limit, now Instant) int64 {
	period := limit.Period.Microseconds()
	used, _ := mulDiv(int64(m.FullAt-now)-1, limit.Amount, limit.Amount-m.remainder(limit)+period-1, period, math.MaxInt64)
	return used
}

// exactWait is the time until at most used units are in use, less margin's worth.
func (m *Meter) exactWait(limit *Limit, used int64, margin time.Duration, now Instant) time.Duration {
	tolerance, parts := limit.exactRefill(used)
	if parts+m.remainder(limit) >= limit.Amount {
		tolerance += time.Microsecond
	}
	return max(0, m.FullAt.Sub(now)-max(0, tolerance-margin))
}

func (m *Meter) exactCharge(limit *Limit, cost int64, now Instant) {
	if m.FullAt <= now {
		m.FullAt = now
		m.BucketSum = 0
	}
	whole, parts := limit.exactRefill(cost)
	m.shift(limit, whole, parts)
}

// exactCredit refunds cost, less the refill time that is lost; see [Settlement.lostRefill].
func (m *Meter) exactCredit(limit *Limit, cost int64, lost time.Duration) {
	whole, parts := limit.exactRefill(cost)
	if whole >= lost {
		m.shift(limit, lost-whole, -parts)
	}
}

// shift makes the bucket full later by whole and parts.
func (m *Meter) shift(limit *Limit, whole time.Duration, parts int64) {
	m.FullAt = m.FullAt.Add(whole)
	m.BucketSum = m.remainder(limit) - parts
	if m.BucketSum < 0 {
		m.FullAt++
		m.BucketSum += limit.Amount
	} else if m.BucketSum >= limit.Amount {
		m.FullAt--
		m.BucketSum -= limit.Amount
	}
}

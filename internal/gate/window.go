package gate

import (
	"math"
	"time"
)

// windowBuckets is how many buckets a sliding window has. Up to one bucket of
// time goes unused in each window, and each live bucket takes room in the store.
const windowBuckets = 60

// BucketWidth is the grain to which a sliding window or log rounds expiries up.
func (l *Limit) BucketWidth() time.Duration {
	if l.Algorithm == SlidingLog {
		return time.Microsecond
	}
	return (l.Period / windowBuckets).Truncate(time.Microsecond)
}

// Expiry is the instant at which a grant dated at stops counting against a
// window. The call may reach the API up to margin later than its date, or, by
// another clock, half of margin earlier.
func (l *Limit) Expiry(at Instant, margin time.Duration) Instant {
	if l.Algorithm == FixedWindow {
		return l.WindowEnd(at.Add(margin)).Add(margin / 2)
	}
	width := Instant(0).Add(l.BucketWidth())
	return (at.Add(l.Period+margin) + width - 1) / width * width
}

// expiry is [Limit.Expiry] for a grant of r's that was decided at that instant.
func (r *Request) expiry(limit *Limit, at Instant) Instant {
	dated := at.Add(r.Lead)
	if limit.Algorithm == FixedWindow {
		return limit.Expiry(dated.Add(r.WallOffset), r.Margin).Add(-r.WallOffset)
	}
	return limit.Expiry(dated, r.Margin)
}

// WindowEnd is the end of the fixed window that holds at.
func (l *Limit) WindowEnd(at Instant) Instant {
	if l.Zone == nil && !l.Monthly {
		period := Instant(0).Add(l.Period)
		return (at/period + 1) * period
	}
	t := at.Time()
	if l.Zone != nil {
		t = t.In(l.Zone)
	}
	y, m, d := t.Date()
	switch {
	case l.Monthly:
		return midnight(y, m+1, 1, t.Location())
	case l.Period%day == 0:
		const daysFromMondayToEpoch = 3 // so that weeks begin on Monday
		days := int(l.Period / day)
		today := int(time.Date(y, m, d, 0, 0, 0, 0, time.UTC).Unix()/86400) + daysFromMondayToEpoch
		return midnight(y, m, d+days-today%days, t.Location())
	default:
		start := midnight(y, m, d, t.Location())
		return min(start.Add(at.Sub(start).Truncate(l.Period)+l.Period), midnight(y, m, d+1, t.Location()))
	}
}

// midnight is the first instant of a local day. Where the clocks skip
// midnight, time.Date may answer with the evening before; where they repeat it,
// with the second one.
func midnight(y int, m time.Month, d int, zone *time.Location) Instant {
	t := time.Date(y, m, d, 0, 0, 0, 0, zone)
	if t.Hour() > 12 {
		_, t = t.ZoneBounds()
	} else if before := t.Add(-time.Second); before.Day() == t.Day() {
		_, summer := before.Zone()
		_, winter := t.Zone()
		t = t.Add(time.Duration(winter-summer) * time.Second)
	}
	return At(t)
}

// interval is the time, in microseconds, in which a bucket regains one unit.
func (l *Limit) interval() float64 {
	return float64(l.Period/time.Microsecond) / float64(l.Amount)
}

// Refill is the time in which a token or leaky bucket regains cost.
func (l *Limit) Refill(cost int64) time.Duration {
	micros := min(math.Ceil(float64(cost)*l.interval()), float64(MaxPeriod/time.Microsecond))
	return time.Duration(micros) * time.Microsecond
}

// Tolerance is how far from full a bucket may be and still admit cost. Calls
// can bunch up by margin on their way, so that much of the burst goes unused.
func (l *Limit) Tolerance(cost int64, urgent bool, margin time.Duration) time.Duration {
	if l.Algorithm == LeakyBucket {
		return 0
	}
	spare := float64(l.Quota(urgent) - cost)
	interval := l.interval()
	// Refill rounds up; give that back, or the last unit of a burst would wait.
	rounding := min(spare*(math.Ceil(interval)-interval), interval/2)
	return max(0, time.Duration(math.Ceil(spare*interval+rounding))*time.Microsecond-margin)
}

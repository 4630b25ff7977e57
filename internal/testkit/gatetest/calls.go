package gatetest

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"github.com/sluice/sluice/internal/gate"
)

// A Call is a granted call as the API saw it.
type Call struct {
	At   gate.Instant
	Cost int64
}

// CheckCalls returns an error that says where calls break l, if they do. It does its
// own counting, and shares only the calendar with the code that it checks.
//
// A bucket with no burst to give up cannot keep calls from bunching on their
// way, so one call may come early by up to jitter.
func CheckCalls(l gate.Limit, calls []Call, jitter time.Duration) error {
	calls = slices.SortedStableFunc(slices.Values(calls), func(a, b Call) int { return cmp.Compare(a.At, b.At) })
	for i, first := range calls {
		var sum, largest int64
		for _, last := range calls[i:] {
			sum += last.Cost
			largest = max(largest, last.Cost)
			most, bounded := mostAdmitted(&l, first.At, last.At, largest, jitter)
			if !bounded {
				break
			}
			if sum > most {
				return fmt.Errorf("%s as a %s: %d spent in the %v from %s, where %d may be",
					l, l.Algorithm, sum, last.At.Sub(first.At), first.At.Time().Format(time.RFC3339Nano), most)
			}
		}
	}
	return nil
}

// mostAdmitted is the most that l admits from first to last, both included.
func mostAdmitted(
	l *gate.Limit, first, last gate.Instant, largest int64, jitter time.Duration,
) (most int64, bounded bool) {
	span := last.Sub(first)
	switch l.Algorithm {
	case gate.FixedWindow:
		return l.Amount, last < l.WindowEnd(first)
	case gate.TokenBucket, gate.LeakyBucket:
		regained := func(d time.Duration) int64 { return int64(float64(d) * float64(l.Amount) / float64(l.Period)) }
		// The gate keeps whole microseconds, so it may be early by one for each unit
		// of the burst, and by half a unit at most.
		rounding := min(time.Duration(l.Burst)*time.Microsecond, l.Period/time.Duration(2*l.Amount)) + 2*time.Microsecond
		return max(l.Burst+regained(span+rounding), largest+regained(span+jitter+rounding)), true
	}
	return l.Amount, span < l.Period
}

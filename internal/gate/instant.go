package gate

import "time"

// An Instant is a wall-clock time in microseconds since the Unix epoch. Stores
// keep instants because workers share no monotonic clock, and because Lua and
// some DynamoDB stand-ins hold numbers as float64, which is exact at this size.
type Instant int64

// At converts t.
func At(t time.Time) Instant { return Instant(t.UnixMicro()) }

// Time converts i, in UTC.
func (i Instant) Time() time.Time { return time.UnixMicro(int64(i)).UTC() }

// Add returns the instant d after i.
func (i Instant) Add(d time.Duration) Instant { return i + Instant(d/time.Microsecond) }

// Sub returns the time from earlier to i.
func (i Instant) Sub(earlier Instant) time.Duration {
	return time.Duration(i-earlier) * time.Microsecond
}

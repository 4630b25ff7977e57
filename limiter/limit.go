package limiter

import (
	"time"

	"github.com/sluice/sluice/internal/gate"
)

// An Algorithm is the way in which a limit spreads its amount over its period.
type Algorithm uint8

// The algorithms. Every store has all of them.
const (
	// SlidingWindow never allows more than the amount in any span of one period.
	// It keeps about 60 counters, and leaves up to a sixtieth of the time unused.
	SlidingWindow Algorithm = iota
	// SlidingLog holds the same bound exactly, and keeps an entry for each grant.
	SlidingLog
	// FixedWindow starts again at the end of each period, so twice the amount
	// can pass around that moment.
	FixedWindow
	// TokenBucket allows a burst, and then a steady rate.
	TokenBucket
	// LeakyBucket spaces grants evenly, with no burst.
	LeakyBucket
)

// String returns a name such as "token-bucket".
func (a Algorithm) String() string { return gate.Algorithm(a).String() }

// A Limit allows Amount in each Period.
type Limit struct {
	Amount    int64
	Period    time.Duration
	Algorithm Algorithm
	// Burst is the size of a TokenBucket. Zero means Amount.
	Burst int64
	// Zone aligns a FixedWindow to local midnight. Nil aligns it to the Unix epoch.
	Zone *time.Location
	// Monthly makes a FixedWindow follow the calendar's months. Parse sets it for
	// "N/month", along with a Period of 31 days for the other algorithms.
	Monthly bool
	// Counts names the cost that the limit spends, such as "tokens"; see [Count].
	// Empty means calls.
	Counts string
}

// Parse reads a rate such as "60/minute", "5,000 per day" or "100/10s", in any
// letter case. The result is a SlidingWindow.
func Parse(rate string) (Limit, error) {
	l, err := gate.ParseRate(rate)
	return Limit{Amount: l.Amount, Period: l.Period, Monthly: l.Monthly}, err
}

// MustParse is [Parse] for rates written in the source. It panics on a mistake.
func MustParse(rates ...string) []Limit {
	limits := make([]Limit, len(rates))
	for i, rate := range rates {
		limit, err := Parse(rate)
		if err != nil {
			panic("limiter: " + err.Error())
		}
		limits[i] = limit
	}
	return limits
}

// String gives the rate, such as "60/minute".
func (l Limit) String() string { return l.gate().String() }

func (l Limit) gate() gate.Limit {
	return gate.Limit{
		Amount:    l.Amount,
		Period:    l.Period,
		Algorithm: gate.Algorithm(l.Algorithm),
		Burst:     l.Burst,
		Zone:      l.Zone,
		Monthly:   l.Monthly,
		Counts:    l.Counts,
	}
}

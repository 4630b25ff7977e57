package control

import (
	"slices"
	"time"

	"github.com/sluice/sluice/internal/gate"
	"github.com/sluice/sluice/internal/reply"
)

const (
	// minPause keeps "Retry-After: 0" from becoming a busy loop.
	minPause = 250 * time.Millisecond
	// maxPause caps a wait that cannot be meant, unless a limit is longer still.
	maxPause = 25 * time.Hour
	// maxLateness is how late servers are seen to reopen.
	maxLateness = time.Second

	// A throttle that names no wait pauses for firstGuess, doubling to lastGuess.
	firstGuess = time.Second
	lastGuess  = 15 * time.Minute
	// triesOfAWait is how often a stated wait may prove wrong before the pause doubles.
	triesOfAWait = 8

	// maxPauses bounds the item. Past it, a pause covers the whole key.
	maxPauses = 16
)

// A Pause stops calls to one endpoint, or with none named, to all.
type Pause struct {
	Endpoint string       `json:"e,omitempty"`
	Until    gate.Instant `json:"u"`
}

// PausedUntil is when the pauses that cover endpoint end; zero if there is none.
func (c *Control) PausedUntil(endpoint string) (until gate.Instant) {
	for _, p := range c.Pauses {
		if p.Endpoint == "" || p.Endpoint == endpoint {
			until = max(until, p.Until)
		}
	}
	return until
}

// A WaitStreak counts the throttles in a row that named a wait for one
// endpoint, or for the whole key. All but the last of those waits proved wrong.
type WaitStreak struct {
	Endpoint string `json:"e,omitempty"`
	// Short counts the waits of under a second, and Long the others.
	Short int `json:"s,omitempty"`
	Long  int `json:"l,omitempty"`
}

// add counts one more wait, and returns the least pause that it leads to. Zero,
// or a fraction of a second, has said nothing once it proves wrong, so the pauses
// double. A longer wait gets more tries: servers reopen late, and another program
// may have taken the room.
func (s *WaitStreak) add(wait time.Duration) time.Duration {
	if wait < firstGuess {
		s.Short++
		return doubled(minPause, s.Short-1)
	}
	s.Long++
	return doubled(firstGuess, (s.Long-1)/triesOfAWait)
}

// streak returns an endpoint's streak, to change. A new one may replace the oldest.
func (c *Control) streak(endpoint string) *WaitStreak {
	c.Waits = slices.Clone(c.Waits) // other copies of c share the array
	i := slices.IndexFunc(c.Waits, func(s WaitStreak) bool { return s.Endpoint == endpoint })
	if i >= 0 {
		return &c.Waits[i]
	}
	if len(c.Waits) == maxPauses {
		c.Waits = c.Waits[1:]
	}
	c.Waits = append(c.Waits, WaitStreak{Endpoint: endpoint})
	return &c.Waits[len(c.Waits)-1]
}

// doubled doubles d so many times, up to lastGuess.
func doubled(d time.Duration, times int) time.Duration {
	const enough = 12 // takes minPause past lastGuess
	return min(d<<min(times, enough), lastGuess)
}

// ApplyThrottle pauses endpoint for as long as v asks, or as a throttle that names no
// wait suggests. Jitter, from 0 to 1, only ever adds. No pause is shortened.
func (c *Control) ApplyThrottle(v *reply.Verdict, endpoint string, jitter float64, now gate.Instant) {
	wait := max(v.Wait, v.MinWait)
	// Calls that were in flight together are one refusal, not a streak.
	newRefusal := v.Outcome == reply.Throttled && c.PausedUntil(endpoint) <= now
	switch {
	case newRefusal && v.HasWait:
		wait = max(wait, c.streak(endpoint).add(wait))
	case newRefusal:
		guess := doubled(firstGuess, c.Throttles)
		wait = max(wait, guess)
		if guess < lastGuess {
			c.Throttles++
		}
	case wait == 0 && (v.Outcome != reply.Throttled || !v.HasWait):
		return
	}
	wait = min(max(wait, minPause), max(maxPause, c.Terms.Longest()))
	wait += c.Terms.Margin/2 + time.Duration(jitter*float64(min(wait/10, maxLateness)))
	c.pause(endpoint, now.Add(wait))
}

// EndThrottling records that the API has handled a call.
func (c *Control) EndThrottling() {
	c.Throttles = 0
	c.Waits = nil
}

func (c *Control) pause(endpoint string, until gate.Instant) {
	if c.PausedUntil(endpoint) >= until {
		return
	}
	if len(c.Pauses) >= maxPauses {
		endpoint = ""
	}
	c.Pauses = slices.DeleteFunc(c.Pauses, func(p Pause) bool {
		return (endpoint == "" || p.Endpoint == endpoint) && p.Until <= until
	})
	c.Pauses = append(c.Pauses, Pause{Endpoint: endpoint, Until: until})
}

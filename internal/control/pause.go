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

// Heed pauses endpoint for as long as v asks, or as a throttle that names no
// wait suggests. Jitter, from 0 to 1, only ever adds. No pause is shortened.
func (c *Control) Heed(v *reply.Verdict, endpoint string, jitter float64, now gate.Instant) {
	wait := max(v.Wait, v.MinWait)
	switch {
	case v.Outcome != reply.Throttled && wait == 0:
		return
	case v.HasWait || v.Outcome != reply.Throttled:
		wait = min(max(wait, minPause), max(maxPause, c.Terms.Longest()))
	case c.PausedUntil(endpoint) > now:
		// Calls that were in flight together are one refusal, not a streak.
		if wait == 0 {
			return
		}
	default:
		wait = max(wait, min(firstGuess<<c.Throttles, lastGuess))
		if firstGuess<<c.Throttles < lastGuess {
			c.Throttles++
		}
	}
	wait += c.Terms.Margin/2 + time.Duration(jitter*float64(min(wait/10, maxLateness)))
	c.pause(endpoint, now.Add(wait))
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

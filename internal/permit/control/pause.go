package control

import (
	"slices"
	"time"

	"github.com/sluice/sluice/internal/gate"
	"github.com/sluice/sluice/internal/reply"
)

const (
	// minPause is the shortest pause, whatever a reply asks for.
	minPause = 250 * time.Millisecond
	// triesPerWait is generous because a stated wait can fail and still be honest:
	// servers reopen late, and another program may have taken the room.
	triesPerWait = 8
	// maxThrottles is where [Control.Throttles] stops. Ten doublings take a second past
	// the back-off's ceiling, so counting further would change nothing.
	maxThrottles = 10
	// maxJitter is how late servers are seen to reopen.
	maxJitter = time.Second
	// maxPauses bounds the stored item. Past it, a new pause covers the whole key.
	maxPauses = 16
)

var backoff = reply.Backoff{Floor: minPause, Ceiling: 15 * time.Minute, TriesPerWait: triesPerWait}

// A Pause stops the calls to one endpoint, or all calls if it names none.
type Pause struct {
	Endpoint string       `json:"e,omitempty"`
	Until    gate.Instant `json:"u"`
}

// A waitStreak counts the throttles in a row that stated a wait for one endpoint, or
// for the whole key. All but the last of those waits have proved wrong.
type waitStreak struct {
	Endpoint string `json:"e,omitempty"`
	// Short counts the waits of under a second, and Long the others.
	Short int `json:"s,omitempty"`
	Long  int `json:"l,omitempty"`
}

// PausedUntil is when the pauses that cover endpoint end. It is zero if there is none.
func (c *Control) PausedUntil(endpoint string) gate.Instant {
	var until gate.Instant
	for _, pause := range c.Pauses {
		if pause.Endpoint == "" || pause.Endpoint == endpoint {
			until = max(until, pause.Until)
		}
	}
	return until
}

// ApplyThrottle pauses endpoint for as long as v asks, and for longer if throttles keep
// coming. It never shortens a pause. Jitter, from 0 to 1, only ever adds to the pause.
func (c *Control) ApplyThrottle(v *reply.Verdict, endpoint string, jitter float64, now gate.Instant) {
	throttled := v.Outcome == reply.Throttled
	wait := v.RequestedWait()
	// A throttle that arrives during a pause is for a call that was already in flight,
	// so it does not lengthen the streak.
	if throttled && c.PausedUntil(endpoint) <= now {
		wait = backoff.Pause(v, c.countThrottle(v, endpoint))
	}
	wantsPause := wait != 0 || (throttled && v.HasWait)
	if !wantsPause {
		return
	}

	// A wait beyond MaxWait is believed if one of the limits is as long.
	longest := max(reply.MaxWait, c.Terms.Longest())
	wait = min(max(wait, minPause), longest)
	spread := min(wait/10, maxJitter)
	wait += c.Terms.Margin/2 + time.Duration(jitter*float64(spread))
	c.addPause(endpoint, now.Add(wait))
}

// EndThrottling records that the API has handled a call, which ends every streak of throttles.
func (c *Control) EndThrottling() {
	c.Throttles = 0
	c.Waits = nil
}

// countThrottle adds v to the streak of its kind, and returns how many came before it.
func (c *Control) countThrottle(v *reply.Verdict, endpoint string) (repeats int) {
	if !v.HasWait {
		repeats = c.Throttles
		if c.Throttles < maxThrottles {
			c.Throttles++
		}
		return repeats
	}
	streak := c.streakFor(endpoint)
	if v.HasShortWait() {
		streak.Short++
		return streak.Short - 1
	}
	streak.Long++
	return streak.Long - 1
}

// streakFor returns an endpoint's streak, for the caller to change. If there are too
// many streaks, a new one replaces the oldest.
func (c *Control) streakFor(endpoint string) *waitStreak {
	c.Waits = slices.Clone(c.Waits) // other copies of c share the array
	i := slices.IndexFunc(c.Waits, func(s waitStreak) bool { return s.Endpoint == endpoint })
	if i >= 0 {
		return &c.Waits[i]
	}
	if len(c.Waits) == maxPauses {
		c.Waits = c.Waits[1:]
	}
	c.Waits = append(c.Waits, waitStreak{Endpoint: endpoint})
	return &c.Waits[len(c.Waits)-1]
}

// addPause pauses endpoint, and drops the pauses that this makes redundant.
func (c *Control) addPause(endpoint string, until gate.Instant) {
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

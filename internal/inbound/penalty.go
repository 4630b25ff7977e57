package inbound

import (
	"context"
	"crypto/rand"
	"fmt"
	"strconv"
	"strings"
	"time"

	"github.com/sluice/sluice/internal/gate"
)

const (
	// penaltyPrefix begins the control of a penalized key. The penalty's end
	// follows, in Unix microseconds on the store's clock, and then a token by which
	// its author knows it. It stays after its end, until the key expires or the next
	// penalty replaces it.
	penaltyPrefix = "v1 penalized-until "
	// maxEventValue bounds what an event, which may wait in a queue, holds of a
	// value that the client chose.
	maxEventValue = 1024
)

// An Event says that a client came under a penalty.
type Event struct {
	Rule string `json:"rule"`
	// Client holds the values that make up the client's key.
	Client []string  `json:"client"`
	Until  time.Time `json:"until"`
}

// penaltyEnd is zero for a control that states no penalty.
func penaltyEnd(control string) gate.Instant {
	text, ok := strings.CutPrefix(control, penaltyPrefix)
	if !ok {
		return 0
	}
	text, _, _ = strings.Cut(text, " ")
	micros, _ := strconv.ParseInt(text, 10, 64)
	return gate.Instant(micros)
}

func (g *Guard) penaltyLeft(c *Check) time.Duration {
	if c.control == "" || c.Rule.policy.Penalty == nil {
		return 0
	}
	return max(0, penaltyEnd(c.control).Sub(g.client.Now()))
}

// strike counts a refusal, and imposes the penalty after the last one allowed.
// Refusals under a penalty are not counted, so a flood costs the store a bounded
// number of writes, and does not lengthen the penalty.
func (g *Guard) strike(ctx context.Context, c *Check) {
	penalty := c.Rule.policy.Penalty
	if penalty == nil || c.penalized {
		return
	}
	r := c.Rule.strike
	r.Control = c.control
	var d gate.Decision
	if err := g.client.Acquire(ctx, &d, c.key, &r); err != nil || d.Verdict == gate.Stale || d.Remaining > 0 {
		return
	}
	until := d.StoreTime().Add(penalty.For)
	mine := fmt.Sprintf("%s%d %.8s", penaltyPrefix, until, rand.Text())
	control, err := g.client.Amend(ctx, c.key, gate.Amendment{From: c.control, To: mine, Until: until})
	if err != nil || control != mine {
		return
	}
	c.penalized = true
	c.Rule.Tally.penalties.Add(1)
	if penalty.Publish != nil {
		penalty.Publish(Event{Rule: c.Rule.Name, Client: clipped(c.Client), Until: g.client.WallTime(until)})
	}
}

func clipped(values []string) []string {
	short := make([]string, len(values))
	for i, v := range values {
		short[i] = strings.Clone(v[:min(len(v), maxEventValue)])
	}
	return short
}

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
	// penaltyPrefix begins the control of a penalized key. The penalty's end follows,
	// in Unix microseconds on the store's clock. Then comes a random token, by which
	// a process knows that it was the one to impose the penalty. The text stays after
	// the penalty's end, until the key expires or the next penalty replaces it.
	penaltyPrefix = "v1 penalized-until "
	// maxEventValue bounds each value in an event's Client. The client chooses those
	// values, and the event may wait in memory for its webhook.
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

// countTowardsPenalty counts a refusal, and imposes the penalty after the last one
// allowed. Refusals under a penalty are not counted, so a flood costs the store a
// bounded number of writes, and does not lengthen the penalty.
func (g *Guard) countTowardsPenalty(ctx context.Context, c *Check) {
	penalty := c.Rule.policy.Penalty
	if penalty == nil || c.penalized {
		return
	}
	request := c.Rule.refusal
	request.Control = c.control
	var decision gate.Decision
	err := g.client.Acquire(ctx, &decision, c.key, &request)
	if err != nil || decision.Verdict == gate.Stale || decision.Remaining > 0 {
		return
	}

	until := decision.StoreTime().Add(penalty.For)
	proposed := fmt.Sprintf("%s%d %.8s", penaltyPrefix, until, rand.Text())
	stored, err := g.client.Amend(ctx, c.key, gate.Amendment{From: c.control, To: proposed, Until: until})
	if err != nil || stored != proposed {
		return // the store failed, or another request imposed the penalty first
	}
	c.penalized = true
	c.Rule.Tally.penalties.Add(1)
	if penalty.Publish != nil {
		penalty.Publish(Event{Rule: c.Rule.Name, Client: truncated(c.Client), Until: g.client.WallTime(until)})
	}
}

func truncated(values []string) []string {
	short := make([]string, len(values))
	for i, v := range values {
		short[i] = strings.Clone(v[:min(len(v), maxEventValue)])
	}
	return short
}

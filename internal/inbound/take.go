package inbound

import (
	"context"
	"time"

	"github.com/sluice/sluice/internal/gate"
)

// maxTries bounds one decision: a retry for each change of control that it meets,
// and one for a soft limit.
const maxTries = 8

func (c *Check) request() gate.Request {
	r := c.Rule.usual
	if c.penalized {
		r = c.Rule.strict
	}
	r.Control = c.control
	r.Cost = max(1, c.Cost)
	return r
}

// take spends c's cost under c's rule, and sets c's outcome.
func (g *Guard) take(ctx context.Context, c *Check) {
	policy := &c.Rule.policy
	d := &c.decision
	if len(policy.Limits) == 0 {
		g.takeUnlimited(c)
		return
	}
	c.control = g.client.Control(c.key)
	c.outcome = down
	urgent := false
	for range maxTries {
		left := g.penaltyLeft(c)
		c.penalized = left > 0
		r := c.request()
		r.Urgent = urgent
		err := g.ask(ctx, d, c.key, &r)
		switch {
		case err != nil:
			return
		case d.Verdict == gate.Stale:
			c.control = d.Control
		case d.Verdict == gate.Granted && urgent:
			c.outcome = soft
			d.Remaining = 0
			return
		case d.Verdict == gate.Granted:
			c.outcome = within
			return
		case policy.SoftPercent > 0 && !urgent && !c.penalized:
			urgent = true
		default:
			c.outcome = over
			c.tooCostly = r.Cost > r.Limits[d.Limit].Quota(urgent)
			if d.Limit >= len(policy.Limits) { // the penalty's limit ends with it
				if c.tooCostly {
					d.Wait = left
					c.tooCostly = false
				}
				d.Wait = min(d.Wait, left)
				d.Reset = min(d.Reset, left)
			}
			return
		}
	}
}

// ask has the store decide r. No store takes a cost that a limit could never grant,
// so that one is refused here, for one period, with what the store says is left.
func (g *Guard) ask(ctx context.Context, d *gate.Decision, key string, r *gate.Request) error {
	i, found := tooSmall(r)
	if !found {
		return g.client.Acquire(ctx, d, key, r)
	}
	look := gate.Request{Limits: r.Limits[i : i+1], Control: r.Control, DescribeAll: true}
	err := g.client.Acquire(ctx, d, key, &look)
	if err != nil || d.Verdict == gate.Stale {
		return err
	}
	d.Verdict = gate.Full
	d.Limit = i
	d.Wait = r.Limits[i].Period
	return nil
}

// tooSmall finds the first limit that could never grant r.
func tooSmall(r *gate.Request) (index int, found bool) {
	for i := range r.Limits {
		if r.Cost > r.Limits[i].Quota(r.Urgent) {
			return i, true
		}
	}
	return 0, false
}

func (g *Guard) takeUnlimited(c *Check) {
	c.outcome = free
	period := c.Rule.policy.Closed
	if period > 0 {
		now := gate.At(time.Now())
		window := gate.Limit{Period: period}
		wait := window.WindowEnd(now).Sub(now)
		c.outcome = over
		c.decision = gate.Decision{Wait: wait, Reset: wait}
	}
}

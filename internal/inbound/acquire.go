package inbound

import (
	"context"
	"time"

	"github.com/sluice/sluice/internal/gate"
)

// maxTries bounds the calls to the store for one check. It tries again each time that
// it finds the key's control changed, and once for the excess of a soft limit.
const maxTries = 8

// request returns what c has to be granted by the store.
func (c *Check) request() gate.Request {
	request := c.Rule.usual
	if c.penalized {
		request = c.Rule.strict
	}
	request.Control = c.control
	request.Cost = max(1, c.Cost)
	return request
}

// acquire spends c's cost under c's rule, and sets c's outcome and decision.
func (g *Guard) acquire(ctx context.Context, c *Check) {
	policy := &c.Rule.policy
	if len(policy.Limits) == 0 {
		c.decideWithoutLimits()
		return
	}

	decision := &c.decision
	c.control = g.client.Control(c.key)
	c.outcome = storeDown // unless a try below gets an answer
	useExcess := false
	for range maxTries {
		penaltyLeft := g.penaltyLeft(c)
		c.penalized = penaltyLeft > 0
		request := c.request()
		request.Urgent = useExcess
		if err := g.acquireOnce(ctx, decision, c.key, &request); err != nil {
			return
		}
		switch {
		case decision.Verdict == gate.Stale:
			// The key's control has changed, and with it perhaps the penalty.
			c.control = decision.Control
		case decision.Verdict == gate.Granted && useExcess:
			c.outcome = overSoftLimit
			decision.Remaining = 0
			return
		case decision.Verdict == gate.Granted:
			c.outcome = withinLimit
			return
		case policy.SoftPercent > 0 && !useExcess && !c.penalized:
			useExcess = true
		default:
			c.setOverLimit(&request, penaltyLeft)
			return
		}
	}
}

// setOverLimit records that request was refused. If a penalty's limit refused it, the
// client need wait no longer than the penalty lasts.
func (c *Check) setOverLimit(request *gate.Request, penaltyLeft time.Duration) {
	decision := &c.decision
	c.outcome = overLimit
	c.tooCostly = request.Cost > request.Limits[decision.Limit].Quota(request.Urgent)
	byPenalty := decision.Limit >= len(c.Rule.policy.Limits)
	if !byPenalty {
		return
	}
	if c.tooCostly {
		decision.Wait = penaltyLeft
		c.tooCostly = false
	}
	decision.Wait = min(decision.Wait, penaltyLeft)
	decision.Reset = min(decision.Reset, penaltyLeft)
}

// acquireOnce has the store decide request. No store accepts a cost that a limit could
// never grant. Such a request is refused here, for one period, and the store is asked
// only how much of that limit is left.
func (g *Guard) acquireOnce(ctx context.Context, decision *gate.Decision, key string, request *gate.Request) error {
	i, found := tooSmallLimit(request)
	if !found {
		return g.client.Acquire(ctx, decision, key, request)
	}
	readOnly := gate.Request{Limits: request.Limits[i : i+1], Control: request.Control, DescribeAll: true}
	err := g.client.Acquire(ctx, decision, key, &readOnly)
	if err != nil || decision.Verdict == gate.Stale {
		return err
	}
	decision.Verdict = gate.Full
	decision.Limit = i
	decision.Wait = request.Limits[i].Period
	return nil
}

// tooSmallLimit finds the first limit that could never grant request.
func tooSmallLimit(request *gate.Request) (index int, found bool) {
	for i := range request.Limits {
		if request.Cost > request.Limits[i].Quota(request.Urgent) {
			return i, true
		}
	}
	return 0, false
}

// decideWithoutLimits needs no store: such a rule allows everything, or nothing.
func (c *Check) decideWithoutLimits() {
	period := c.Rule.policy.Closed
	if period <= 0 {
		c.outcome = unlimited
		return
	}
	now := gate.At(time.Now())
	window := gate.Limit{Period: period}
	wait := window.WindowEnd(now).Sub(now)
	c.outcome = overLimit
	c.decision = gate.Decision{Wait: wait, Reset: wait}
}

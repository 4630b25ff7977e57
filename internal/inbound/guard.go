package inbound

import (
	"cmp"
	"context"
	"errors"
	"strconv"
	"sync/atomic"
	"time"

	"github.com/sluice/sluice/internal/gate"
	"github.com/sluice/sluice/internal/gate/gateclient"
)

const (
	// defaultMaxKeys is about 100 MB at most with one limit a rule.
	defaultMaxKeys = 500_000
	// defaultTimeout is the most that a dead store adds to a request. Less would
	// take a busy store, or a first handshake, for an outage, and fail open.
	defaultTimeout = 250 * time.Millisecond
	// maxWaiting bounds the requests that wait at once, each with its connection.
	maxWaiting = 1024
)

// Options configure a [Guard]. Zero MaxKeys and Timeout have defaults.
type Options struct {
	gateclient.Options
	// FailClosed refuses requests while the store is down.
	FailClosed bool
	// MaxWait is how long a request may wait for room before it is refused.
	MaxWait time.Duration
}

// A Guard decides requests by their rules.
type Guard struct {
	client     *gateclient.Client
	failClosed bool
	maxWait    time.Duration
	waiting    atomic.Int64
}

// NewGuard returns a guard. It needs no closing.
func NewGuard(o Options) *Guard {
	o.MaxKeys, o.Timeout = cmp.Or(o.MaxKeys, defaultMaxKeys), cmp.Or(o.Timeout, defaultTimeout)
	return &Guard{client: gateclient.NewClient(o.Options), failClosed: o.FailClosed, maxWait: o.MaxWait}
}

// Adopt readies a rule for this guard before its first use, or says why the store
// cannot hold its limits.
func (g *Guard) Adopt(r *Rule) error {
	if len(r.strict.Limits) == 0 {
		return nil
	}
	return errors.Join(g.client.Adopt(r.strict.Limits, 0), g.client.Adopt(r.strike.Limits, 0))
}

// A Check is one rule applied to one client. Checks with the same Scope and
// Client share their counts, whatever their rule, which is how counts outlive it.
type Check struct {
	Rule   *Rule
	Scope  string
	Client []string
	// Cost is how many requests this one counts as. Zero is one.
	Cost int64

	key       string
	decision  gate.Decision
	outcome   outcome
	control   string
	penalized bool
	// tooCostly says that one of the rule's own limits can never hold Cost.
	tooCostly bool
}

type outcome uint8

const (
	skipped outcome = iota // not asked, or given back, because another rule refused
	free                   // the rule has no limit
	within
	soft
	over
	down
)

// storeKey gives each part's length, so that no two lists of parts make one key.
func (c *Check) storeKey() string {
	key := make([]byte, 0, 128)
	key = append(append(strconv.AppendInt(key, int64(len(c.Scope)), 10), ':'), c.Scope...)
	for _, part := range c.Client {
		key = append(append(strconv.AppendInt(append(key, ','), int64(len(part)), 10), ':'), part...)
	}
	return string(key)
}

// Decide answers a request to which all of checks apply, and uses them up. A
// refused request spends nothing. The end of ctx cuts short only a wait: if it
// failed the store's call too, a client could fail open by hanging up early.
func (g *Guard) Decide(ctx context.Context, checks []Check) Answer {
	for i := range checks {
		checks[i].key = checks[i].storeKey()
	}
	lasting := context.WithoutCancel(ctx)
	refusal := g.try(lasting, checks)
	for left := g.maxWait; refusal != nil && refusal.outcome == over && refusal.decision.Wait <= left; {
		began := time.Now()
		if !g.sleep(ctx, refusal.decision.Wait) {
			break
		}
		refusal = g.try(lasting, checks)
		left -= time.Since(began)
	}
	if refusal != nil && refusal.outcome == over {
		g.strike(lasting, refusal)
	}
	count(checks, refusal != nil)
	return answer(checks, refusal)
}

func (g *Guard) sleep(ctx context.Context, d time.Duration) bool {
	defer g.waiting.Add(-1)
	if g.waiting.Add(1) > maxWaiting {
		return false
	}
	select {
	case <-time.After(d):
		return true
	case <-ctx.Done():
		return false
	}
}

// try spends under every rule, or returns the check that refuses.
func (g *Guard) try(ctx context.Context, checks []Check) (refusal *Check) {
	for i := range checks {
		checks[i].outcome = skipped
	}
	var spent *Check // the quota rule that has room again first
	quotaLeft := false
	first := g.likelyRefusal(checks)
	for i := 0; i < len(checks) && refusal == nil; i++ {
		c := &checks[(first+i)%len(checks)]
		g.take(ctx, c)
		policy := &c.Rule.policy
		switch {
		case policy.DryRun || c.outcome == free:
		case c.outcome == down && g.failClosed, c.outcome == over && !policy.Quota:
			refusal = c
		case policy.Quota && c.outcome != over:
			quotaLeft = true
		case policy.Quota && (spent == nil || c.decision.Wait < spent.decision.Wait):
			spent = c
		}
	}
	if refusal == nil && !quotaLeft {
		refusal = spent
	}
	if refusal != nil {
		g.giveBack(ctx, checks)
	}
	return refusal
}

// likelyRefusal indexes the check to ask first. If a flood spent under the other
// rules and gave that back, it would reach the store twice with each request, and
// drain their token buckets, which cannot give back all.
func (g *Guard) likelyRefusal(checks []Check) int {
	if len(checks) > 1 {
		for i := range checks {
			if g.looksOver(&checks[i]) {
				return i
			}
		}
	}
	return 0
}

func (g *Guard) looksOver(c *Check) bool {
	policy := &c.Rule.policy
	if policy.DryRun || policy.Quota {
		return false // neither refuses by itself
	}
	if len(policy.Limits) == 0 {
		return policy.Closed > 0
	}
	peek := func(control string) gate.Decision {
		c.control = control
		c.penalized = g.penaltyLeft(c) > 0
		r := c.request()
		r.Urgent = !c.penalized // a soft limit's excess
		if _, found := tooSmall(&r); found {
			return gate.Decision{Verdict: gate.Full}
		}
		return g.client.Peek(c.key, r)
	}
	d := peek("")
	if d.Verdict == gate.Stale {
		d = peek(d.Control)
	}
	return d.Verdict == gate.Full
}

func (g *Guard) giveBack(ctx context.Context, checks []Check) {
	for i := range checks {
		c := &checks[i]
		if c.outcome == within || c.outcome == soft {
			// If this fails, the client has lost one request's worth of quota.
			_ = g.client.Settle(ctx, c.key, gate.Settlement{Grant: c.request(), At: c.decision.At, Unsent: true})
			c.outcome = skipped
		}
	}
}

func count(checks []Check, refused bool) {
	for i := range checks {
		c := &checks[i]
		switch {
		case c.outcome == down:
			c.Rule.Tally.unavailable.Add(1)
		case c.outcome == over && refused && !c.Rule.policy.DryRun:
			c.Rule.Tally.refused.Add(1)
		case c.outcome == over:
			c.Rule.Tally.shadowed.Add(1)
		case c.outcome == soft:
			c.Rule.Tally.soft.Add(1)
		case !refused:
			c.Rule.Tally.allowed.Add(1)
		}
	}
}

// answer describes the refusal or, if there is none, the rule with least left.
// Clients are never told of a rule that cannot refuse them.
func answer(checks []Check, refusal *Check) Answer {
	a := Answer{Allowed: refusal == nil}
	shown := refusal
	for i := range checks {
		c := &checks[i]
		a.StoreDown = a.StoreDown || c.outcome == down
		if c.Rule.policy.DryRun || (c.outcome != within && c.outcome != soft) {
			continue
		}
		a.Soft = a.Soft || c.outcome == soft
		if shown == nil || c.decision.Remaining < shown.decision.Remaining {
			shown = c
		}
	}
	switch {
	case shown == nil:
	case shown.outcome == down:
		a.Rule = shown.Rule.Name
		a.RetryAfter = gateclient.ProbeEvery
	default:
		d := &shown.decision
		a.Rule, a.limit, a.Penalized = shown.Rule.Name, &shown.Rule.shown[d.Limit], shown.penalized
		a.Remaining = d.Remaining
		a.Reset = d.Reset
		a.RetryAfter = d.Wait
		a.tooCostly = shown.tooCostly
	}
	return a
}

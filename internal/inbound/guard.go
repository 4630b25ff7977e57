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
	// defaultMaxKeys takes at most about 100 MB if each rule has one limit.
	defaultMaxKeys = 500_000
	// defaultTimeout is the most that a dead store adds to a request. With less, a busy
	// store or a first handshake would be mistaken for an outage, and fail open.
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
	o.MaxKeys = cmp.Or(o.MaxKeys, defaultMaxKeys)
	o.Timeout = cmp.Or(o.Timeout, defaultTimeout)
	return &Guard{client: gateclient.NewClient(o.Options), failClosed: o.FailClosed, maxWait: o.MaxWait}
}

// Register readies a rule for this guard before its first use, or says why the store
// cannot hold its limits.
func (g *Guard) Register(r *Rule) error {
	if len(r.strict.Limits) == 0 {
		return nil
	}
	return errors.Join(g.client.PrepareLimits(r.strict.Limits, 0), g.client.PrepareLimits(r.refusal.Limits, 0))
}

// A Check is one rule applied to one client. Checks with the same Scope and
// Client share their counts, whatever their rule, so counts survive a reload.
type Check struct {
	Rule   *Rule
	Scope  string
	Client []string
	// Cost is how many requests this one counts as. Zero means one.
	Cost int64

	// The guard fills in the rest as it decides.
	key      string
	decision gate.Decision
	outcome  outcome
	// control is the text that is stored with the key, which states any penalty.
	control   string
	penalized bool
	// tooCostly says that one of the rule's own limits can never hold Cost.
	tooCostly bool
}

// An outcome is what one rule made of a request.
type outcome uint8

const (
	// skipped means that another rule refused, so this one was not tried or was refunded.
	skipped outcome = iota
	unlimited
	withinLimit
	// overSoftLimit allows the request, out of the excess that SoftPercent permits.
	overSoftLimit
	overLimit
	storeDown
)

// spent reports whether c has used some of its rule's quota.
func (c *Check) spent() bool {
	return c.outcome == withinLimit || c.outcome == overSoftLimit
}

// storeKey gives each part's length, so that no two lists of parts make one key.
func (c *Check) storeKey() string {
	key := make([]byte, 0, 128)
	key = appendWithLength(key, c.Scope)
	for _, value := range c.Client {
		key = append(key, ',')
		key = appendWithLength(key, value)
	}
	return string(key)
}

func appendWithLength(key []byte, value string) []byte {
	key = strconv.AppendInt(key, int64(len(value)), 10)
	key = append(key, ':')
	return append(key, value...)
}

// Decide answers a request to which all of checks apply. It keeps its working state
// in checks, so they must not be used again. A refused request spends nothing.
//
// The end of ctx cuts short only a wait. If it failed the store's call too, a client
// could make the guard fail open by hanging up early.
func (g *Guard) Decide(ctx context.Context, checks []Check) Answer {
	for i := range checks {
		checks[i].key = checks[i].storeKey()
	}
	storeCtx := context.WithoutCancel(ctx)
	refusal := g.acquireAll(storeCtx, checks)

	waitLeft := g.maxWait
	for refusal != nil && refusal.outcome == overLimit && refusal.decision.Wait <= waitLeft {
		began := time.Now()
		slept := g.sleep(ctx, refusal.decision.Wait)
		if !slept {
			break
		}
		refusal = g.acquireAll(storeCtx, checks)
		waitLeft -= time.Since(began)
	}

	if refusal != nil && refusal.outcome == overLimit {
		g.countTowardsPenalty(storeCtx, refusal)
	}
	addToTallies(checks, refusal != nil)
	return answerOf(checks, refusal)
}

// sleep gives up if ctx ends, or if too many requests are waiting already.
func (g *Guard) sleep(ctx context.Context, d time.Duration) (slept bool) {
	waiting := g.waiting.Add(1)
	defer g.waiting.Add(-1)
	if waiting > maxWaiting {
		return false
	}
	select {
	case <-time.After(d):
		return true
	case <-ctx.Done():
		return false
	}
}

// acquireAll spends under every rule, or else spends nothing and returns the check
// that refuses.
func (g *Guard) acquireAll(ctx context.Context, checks []Check) (refusal *Check) {
	for i := range checks {
		checks[i].outcome = skipped
	}
	// Quota rules refuse only if none of them has room. The refusal is then that of
	// the one which has room again first.
	var soonestQuota *Check
	someQuotaLeft := false

	first := g.likelyRefusal(checks)
	for i := 0; i < len(checks) && refusal == nil; i++ {
		c := &checks[(first+i)%len(checks)]
		g.acquire(ctx, c)
		policy := &c.Rule.policy
		if policy.ShadowMode || c.outcome == unlimited {
			continue
		}
		switch {
		case c.outcome == storeDown && g.failClosed:
			refusal = c
		case !policy.Quota:
			if c.outcome == overLimit {
				refusal = c
			}
		case c.outcome != overLimit:
			someQuotaLeft = true
		case soonestQuota == nil || c.decision.Wait < soonestQuota.decision.Wait:
			soonestQuota = c
		}
	}

	if refusal == nil && !someQuotaLeft {
		refusal = soonestQuota
	}
	if refusal != nil {
		g.refund(ctx, checks)
	}
	return refusal
}

// likelyRefusal returns the index of the check to try first. If a flood spent under
// the other rules and was then refunded, it would reach the store twice with each
// request. It would also drain their token buckets, which cannot refund everything.
func (g *Guard) likelyRefusal(checks []Check) int {
	if len(checks) > 1 {
		for i := range checks {
			if g.looksOverLimit(&checks[i]) {
				return i
			}
		}
	}
	return 0
}

// looksOverLimit predicts c's outcome from what this process knows, with no request.
func (g *Guard) looksOverLimit(c *Check) bool {
	policy := &c.Rule.policy
	if policy.ShadowMode || policy.Quota {
		return false // neither refuses by itself
	}
	if len(policy.Limits) == 0 {
		return policy.Closed > 0
	}
	decision := g.peek(c, "")
	if decision.Verdict == gate.Stale {
		decision = g.peek(c, decision.Control)
	}
	return decision.Verdict == gate.Full
}

// peek returns the decision that c would get if its key had that control.
func (g *Guard) peek(c *Check, control string) gate.Decision {
	c.control = control
	c.penalized = g.penaltyLeft(c) > 0
	request := c.request()
	request.Urgent = !c.penalized // so that a soft limit's excess counts as room
	if _, found := tooSmallLimit(&request); found {
		return gate.Decision{Verdict: gate.Full}
	}
	return g.client.Peek(c.key, request)
}

func (g *Guard) refund(ctx context.Context, checks []Check) {
	for i := range checks {
		c := &checks[i]
		if c.spent() {
			// If this fails, the client has lost one request's worth of quota.
			_ = g.client.Settle(ctx, c.key, gate.Settlement{Grant: c.request(), At: c.decision.At, Unsent: true})
			c.outcome = skipped
		}
	}
}

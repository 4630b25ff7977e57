package limiter

import (
	"context"
	"errors"
	"net"
	"sync"
	"time"
)

// renewalsPerLease leaves time for a second try if one renewal fails.
const renewalsPerLease = 3

// An openCall keeps a [Transport]'s permit alive for as long as its call is in use. The
// store's errors go to [Config.OnStoreError]: they are no reason to fail a call.
type openCall struct {
	// ctx is the request's own, which the trace does not cancel.
	ctx   context.Context
	trace *requestTrace
	// lease is zero if the permit has none, and then nothing is renewed.
	lease time.Duration

	// permitMu is held during calls to the store, so a read must not need it.
	permitMu sync.Mutex
	permit   Permit

	mu sync.Mutex
	// users counts the round trip, the reads and the writes that are under way.
	users   int
	lastUse time.Time
	// covered is the last use for which the lease has been renewed.
	covered time.Time
	renewal *time.Timer
	// idle says that renewals have stopped until the next use.
	idle bool
}

func newOpenCall(ctx context.Context, trace *requestTrace, p Permit) *openCall {
	c := &openCall{ctx: ctx, trace: trace, permit: p}
	if p.lease != "" {
		c.mu.Lock()
		defer c.mu.Unlock()
		c.lease = p.limiter.baseRequest.LeaseFor
		c.covered = time.Now()
		c.renewal = time.AfterFunc(c.lease/renewalsPerLease, c.renew)
	}
	return c
}

// beginUse says that the caller is waiting for the API, until endUse.
func (c *openCall) beginUse() {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.users++
	if c.idle {
		c.idle = false
		c.renewal.Reset(0)
	}
}

func (c *openCall) endUse() {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.users--
	c.lastUse = time.Now()
}

// renew makes the lease last until one Lease after the call's last use. So a slow
// stream keeps its place, and a body that nobody reads or closes loses it.
func (c *openCall) renew() {
	c.permitMu.Lock()
	defer c.permitMu.Unlock()
	if !c.permit.open {
		return
	}
	lastUse, uncovered := c.uncoveredUse()
	if !uncovered {
		return
	}
	left := c.lease - time.Since(lastUse)
	var err error
	if left > 0 {
		err = c.permit.replaceLease(c.ctx, left)
	}

	c.mu.Lock()
	defer c.mu.Unlock()
	if err == nil {
		c.covered = lastUse
	}
	c.renewal.Reset(c.lease / renewalsPerLease)
}

// uncoveredUse returns the last use, if the lease does not cover it yet. Otherwise
// it leaves the next renewal to beginUse.
func (c *openCall) uncoveredUse() (lastUse time.Time, uncovered bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.users > 0 {
		return time.Now(), true
	}
	c.idle = !c.lastUse.After(c.covered)
	return c.lastUse, !c.idle
}

// end ends the call. The error is nil unless it got no reply, or not all of one.
// Only the first end counts.
func (c *openCall) end(err error) {
	c.permitMu.Lock()
	defer c.permitMu.Unlock()
	if c.renewal != nil {
		c.renewal.Stop()
	}
	switch {
	case err == nil:
		_ = c.permit.Release(c.ctx)
	case c.trace.neverConnected():
		_ = c.permit.Refund(c.ctx)
	case gaveUp(c.ctx, err):
		_ = c.permit.Abandon(c.ctx)
	default:
		_ = c.permit.Release(c.ctx)
	}
	c.trace.close()
}

// gaveUp reports whether our side ended the call, by a timeout or by cancelling it.
// It also looks at the deadline, since http.Client.Timeout can surface here as a
// plain error just before the context ends.
func gaveUp(ctx context.Context, err error) bool {
	if ctx.Err() != nil || errors.Is(err, context.Canceled) {
		return true
	}
	netErr, ok := errors.AsType[net.Error](err)
	if ok && netErr.Timeout() {
		return true
	}
	deadline, hasDeadline := ctx.Deadline()
	return hasDeadline && !time.Now().Before(deadline)
}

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

// A hold keeps a [Transport]'s permit alive for as long as its call is in use. The
// store's errors go to [Config.OnStoreError]: they are no reason to fail a call.
type hold struct {
	// ctx is the request's own, which the wire does not cancel.
	ctx  context.Context
	wire *wire
	// lease is zero if the permit has none, and then nothing is renewed.
	lease time.Duration

	// permitMu is held during calls to the store, so a read must not need it.
	permitMu sync.Mutex
	permit   Permit

	mu sync.Mutex
	// users counts the round trip, the reads and the writes that are under way.
	users   int
	lastUse time.Time
	// covered is the last use that the lease outlasts by a whole Lease.
	covered time.Time
	renewal *time.Timer
	// idle says that renewals have stopped until the next use.
	idle bool
}

func newHold(ctx context.Context, w *wire, p Permit) *hold {
	h := &hold{ctx: ctx, wire: w, permit: p}
	if p.lease != "" {
		h.mu.Lock()
		defer h.mu.Unlock()
		h.lease = p.limiter.plain.LeaseFor
		h.covered = time.Now()
		h.renewal = time.AfterFunc(h.lease/renewalsPerLease, h.renew)
	}
	return h
}

// beginUse says that the caller is waiting for the API, until endUse.
func (h *hold) beginUse() {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.users++
	if h.idle {
		h.idle = false
		h.renewal.Reset(0)
	}
}

func (h *hold) endUse() {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.users--
	h.lastUse = time.Now()
}

// renew makes the lease last until one Lease after the call's last use. So a slow
// stream keeps its place, and a body that nobody reads or closes loses it.
func (h *hold) renew() {
	h.permitMu.Lock()
	defer h.permitMu.Unlock()
	if !h.permit.open {
		return
	}
	lastUse, uncovered := h.uncoveredUse()
	if !uncovered {
		return
	}
	left := h.lease - time.Since(lastUse)
	var err error
	if left > 0 {
		err = h.permit.replaceLease(h.ctx, left)
	}

	h.mu.Lock()
	defer h.mu.Unlock()
	if err == nil {
		h.covered = lastUse
	}
	h.renewal.Reset(h.lease / renewalsPerLease)
}

// uncoveredUse returns the last use, if the lease does not cover it yet. Otherwise
// it leaves the next renewal to beginUse.
func (h *hold) uncoveredUse() (time.Time, bool) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.users > 0 {
		return time.Now(), true
	}
	h.idle = !h.lastUse.After(h.covered)
	return h.lastUse, !h.idle
}

// end ends the call. The error is nil unless it got no reply, or not all of one.
// Only the first end counts.
func (h *hold) end(err error) {
	h.permitMu.Lock()
	defer h.permitMu.Unlock()
	if h.renewal != nil {
		h.renewal.Stop()
	}
	switch {
	case err == nil:
		_ = h.permit.Release(h.ctx)
	case h.wire.untouched():
		_ = h.permit.Refund(h.ctx)
	case gaveUp(h.ctx, err):
		_ = h.permit.Abandon(h.ctx)
	default:
		_ = h.permit.Release(h.ctx)
	}
	h.wire.close()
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

package limiter

import (
	"context"
	"errors"
	"io"
	"net"
	"net/http"
	"sync"
	"time"

	"github.com/sluice/sluice/internal/gate"
)

// renewalsPerLease leaves time for a second try if one renewal fails.
const renewalsPerLease = 3

// A hold keeps a [Transport]'s permit alive for as long as its call lasts. The
// store's errors go to [Config.OnStoreError]: they are no reason to fail a call.
type hold struct {
	wire *wire

	mu      sync.Mutex
	permit  Permit
	renewal *time.Timer // nil without a lease
}

func newHold(w *wire, p Permit) *hold {
	h := &hold{wire: w, permit: p}
	if p.lease != "" {
		h.mu.Lock()
		defer h.mu.Unlock()
		h.renewal = time.AfterFunc(p.limiter.plain.LeaseFor/renewalsPerLease, h.renew)
	}
	return h
}

// renew takes a new lease, whatever the concurrency, and hands back the old one.
// Once the request's context has ended, the lease is left to run out.
func (h *hold) renew() {
	h.mu.Lock()
	defer h.mu.Unlock()
	p, ctx := &h.permit, h.wire.ctx
	if !p.open || ctx.Err() != nil {
		return
	}
	defer h.renewal.Reset(p.limiter.plain.LeaseFor / renewalsPerLease)
	next := p.limiter.plain
	next.Cost, next.Concurrency, next.Lease = 0, 0, newLeaseID()
	for range maxControlChanges {
		var d gate.Decision
		if p.limiter.client.Take(context.WithoutCancel(ctx), &d, p.key, &next) != nil {
			return
		}
		if d.Verdict == gate.Granted {
			_ = p.limiter.client.Settle(ctx, p.key, p.settlement())
			p.lease = next.Lease
			return
		}
		next.Control = d.Control // a pause does not stop a call that is under way
	}
}

// fail ends a call that got no reply, or not all of one.
func (h *hold) fail(err error) {
	h.mu.Lock()
	switch {
	case h.wire.untouched():
		_ = h.permit.Refund(h.wire.ctx)
	case timedOut(h.wire.ctx, err):
		h.permit.open = false
	}
	h.mu.Unlock()
	h.release()
}

func (h *hold) release() {
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.renewal != nil {
		h.renewal.Stop()
	}
	_ = h.permit.Release(h.wire.ctx)
	h.wire.cancel(nil)
}

// timedOut also looks at the deadline, since http.Client.Timeout can surface here
// as a plain cancellation.
func timedOut(ctx context.Context, err error) bool {
	deadline, hasDeadline := ctx.Deadline()
	netErr, ok := errors.AsType[net.Error](err)
	return (ok && netErr.Timeout()) || (hasDeadline && !time.Now().Before(deadline))
}

// until makes the end of resp's body the end of the hold.
func (h *hold) until(resp *http.Response) {
	if resp.Body == nil || resp.Body == http.NoBody {
		resp.Body = http.NoBody
		h.release()
		return
	}
	body := &heldBody{resp.Body, h}
	if upgraded, ok := resp.Body.(io.Writer); ok { // after 101 Switching Protocols
		resp.Body = struct {
			io.ReadCloser
			io.Writer
		}{body, upgraded}
		return
	}
	resp.Body = body
}

type heldBody struct {
	io.ReadCloser
	hold *hold
}

func (b *heldBody) Read(p []byte) (int, error) {
	n, err := b.ReadCloser.Read(p)
	if errors.Is(err, io.EOF) {
		b.hold.release()
	} else if err != nil {
		b.hold.fail(err)
	}
	return n, err
}

func (b *heldBody) Close() error {
	defer b.hold.release()
	return b.ReadCloser.Close()
}

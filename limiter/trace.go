package limiter

import (
	"context"
	"crypto/tls"
	"net/http/httptrace"
	"sync/atomic"
)

// A requestTrace follows one request through net/http, which sends a request again by
// itself if a reused connection turns out to be dead. The API may have seen both
// attempts, so each resend first waits for a slot of its own.
type requestTrace struct {
	// ctx is the context that net/http gets, and parent is between it and the caller's.
	ctx    context.Context
	cancel context.CancelCauseFunc
	parent *delayedContext

	wantedConn atomic.Bool
	gotConn    atomic.Bool
	// written says that the request was written since the last slot was acquired.
	written atomic.Bool
	// stopped says that a resend got no slot, and so was cancelled.
	stopped atomic.Bool
}

func newRequestTrace(ctx context.Context, acquireSlot func() error) *requestTrace {
	t := &requestTrace{parent: newDelayedContext(ctx)}
	ctx, t.cancel = context.WithCancelCause(t.parent)
	t.ctx = httptrace.WithClientTrace(ctx, &httptrace.ClientTrace{
		WroteHeaders: func() { t.written.Store(true) },
		GetConn: func(string) {
			t.wantedConn.Store(true)
			isResend := t.written.Swap(false)
			if !isResend {
				return
			}
			if err := acquireSlot(); err != nil {
				t.cancel(err)
				t.stopped.Store(true)
			}
		},
		GotConn: func(got httptrace.GotConnInfo) {
			t.gotConn.Store(true)
			// HTTP/1 writes on an idle connection without checking the context.
			if t.stopped.Load() && !isHTTP2(got) {
				_ = got.Conn.Close()
			}
		},
	})
	return t
}

// interrupt lets net/http see that the caller's context has ended.
func (t *requestTrace) interrupt() {
	t.parent.propagate()
	<-t.ctx.Done()
}

// close stops watching the caller's context, and ends the one that net/http has.
func (t *requestTrace) close() {
	t.parent.detach()
	t.cancel(nil)
}

func isHTTP2(got httptrace.GotConnInfo) bool {
	conn, ok := got.Conn.(*tls.Conn)
	return ok && conn.ConnectionState().NegotiatedProtocol == "h2"
}

// neverConnected reports whether the request is known never to have had a connection.
func (t *requestTrace) neverConnected() bool { return t.wantedConn.Load() && !t.gotConn.Load() }

// explain replaces the error of a resend that was stopped with the reason why it was.
func (t *requestTrace) explain(err error) error {
	if t.stopped.Load() {
		return context.Cause(t.ctx)
	}
	return err
}

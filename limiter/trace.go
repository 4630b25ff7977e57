package limiter

import (
	"context"
	"crypto/tls"
	"net/http/httptrace"
	"sync/atomic"
)

// A wire follows one request through net/http, which sends a request again,
// unasked, when a connection that it reused turns out to be dead. The API may
// have seen both, so each resend waits for a slot first.
type wire struct {
	ctx    context.Context
	cancel context.CancelCauseFunc
	// request is the parent of ctx.
	request *relay

	sought, connected atomic.Bool
	written           atomic.Bool // since the last slot was taken
	stopped           atomic.Bool
}

func watchWire(ctx context.Context, takeSlot func() error) *wire {
	w := &wire{request: newRelay(ctx)}
	ctx, w.cancel = context.WithCancelCause(w.request)
	w.ctx = httptrace.WithClientTrace(ctx, &httptrace.ClientTrace{
		WroteHeaders: func() { w.written.Store(true) },
		GetConn: func(string) {
			w.sought.Store(true)
			if w.written.Swap(false) {
				if err := takeSlot(); err != nil {
					w.cancel(err)
					w.stopped.Store(true)
				}
			}
		},
		GotConn: func(got httptrace.GotConnInfo) {
			w.connected.Store(true)
			// HTTP/1 writes on an idle connection without a look at the context.
			if w.stopped.Load() && !multiplexed(got) {
				_ = got.Conn.Close()
			}
		},
	})
	return w
}

// interrupt lets net/http see that the request's context has ended.
func (w *wire) interrupt() {
	w.request.pass()
	<-w.ctx.Done()
}

// close lets go of the request's context.
func (w *wire) close() {
	w.request.holdBack()
	w.cancel(nil)
}

func multiplexed(got httptrace.GotConnInfo) bool {
	conn, ok := got.Conn.(*tls.Conn)
	return ok && conn.ConnectionState().NegotiatedProtocol == "h2"
}

// untouched reports that the request is known never to have had a connection.
func (w *wire) untouched() bool { return w.sought.Load() && !w.connected.Load() }

// explain replaces the error of a resend that was stopped with the reason.
func (w *wire) explain(err error) error {
	if w.stopped.Load() {
		return context.Cause(w.ctx)
	}
	return err
}

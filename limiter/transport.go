package limiter

import (
	"context"
	"errors"
	"net/http"
	"strings"
	"sync"
	"time"

	"github.com/sluice/sluice/internal/reply"
)

// A Transport is an [http.RoundTripper] that waits for a permit before each
// request. Each redirect takes a permit of its own, and so does each request that
// net/http sends again by itself. The wait counts towards the request's deadline
// and the client's Timeout.
//
// Under [Config.Concurrency], a permit is held until the response's body is
// closed or read to its end, or until it has gone unread for a [Config.Lease].
// After a timeout or a cancellation the API may still be at work, so that permit is
// held for [Config.Grace] more, unless the reply turns out to be complete.
//
// A reply that asks for a wait, or says that no quota is left, pauses the key for
// every process that shares the store. Where [Transport.Replies] says that it means
// one endpoint, this Transport pauses only that path; where it means every key, this
// Transport pauses the whole host too. It never has more requests awaiting a reply
// than the provider last said were left.
//
// A Transport must not be copied after its first use.
type Transport struct {
	// Limiter is required.
	Limiter *Limiter
	// Base makes the calls. Nil is [http.DefaultTransport].
	Base http.RoundTripper
	// Key says whose quota a request spends. Nil is the URL's host.
	Key func(*http.Request) string
	// Cost, if set, says how much it spends.
	Cost func(*http.Request) []Cost
	// Replies says how one provider words its refusals. Nil reads the common
	// forms: 429, Retry-After, and the RateLimit and X-RateLimit headers.
	Replies *Replies
	// Resends is how many times a throttled request is sent again, each time after
	// the pause, before the caller gets the refusal. A request is not sent again
	// if its body cannot be read twice, or if the pause outlasts its deadline.
	Resends int

	feedback feedback
}

// RoundTrip implements [http.RoundTripper].
func (t *Transport) RoundTrip(req *http.Request) (*http.Response, error) {
	if t.Limiter == nil {
		closeBody(req)
		return nil, errors.New("limiter: the Transport has no Limiter")
	}
	key := hostOf(req)
	if t.Key != nil {
		key = t.Key(req)
	}
	var costs []Cost
	if t.Cost != nil {
		costs = t.Cost(req)
	}

	for resends := 0; ; resends++ {
		resp, resend, err := t.send(req, key, costs, resends)
		if err != nil || !resend || resends >= t.Resends {
			return resp, err
		}
		again, ok := rewound(req)
		if !ok {
			return resp, nil
		}
		_ = resp.Body.Close()
		req = again
	}
}

// send makes one call, and says whether it was throttled and is worth resending.
func (t *Transport) send(req *http.Request, key string, costs []Cost, resends int) (resp *http.Response, resend bool, err error) {
	ctx := req.Context()
	in := scopesOf(hostOf(req), key, req.URL.Path)
	permit, number, err := t.admit(ctx, in, key, costs)
	if err != nil {
		closeBody(req)
		return nil, false, err
	}

	trace := newRequestTrace(ctx, func() error { return t.Limiter.waitWithoutLease(ctx, key, costs) })
	call := newOpenCall(ctx, trace, permit)
	call.beginUse()
	defer call.endUse()
	var (
		verdict reply.Verdict
		pause   time.Duration
	)
	recordReply := sync.OnceFunc(func() { t.feedback.end(in, number, verdict, pause) })
	defer recordReply() // even if Base fails, or panics

	resp, err = t.base().RoundTrip(req.WithContext(trace.ctx))
	if err != nil {
		call.end(err)
		return nil, false, trace.explain(err)
	}

	resp.Request = req // whose context outlives the body, as callers expect
	verdict = t.Replies.read(resp)
	pause = pauseFor(verdict, resends)
	// Pause before releasing, or a waiter would take the lease and be refused too.
	recordReply()
	if verdict.Scope != reply.Endpoint {
		_ = t.Limiter.Pause(context.WithoutCancel(ctx), key, pause) // if this fails, only other processes miss it
	}
	call.endWithBody(resp)
	resend = verdict.Outcome == reply.Throttled && !exceedsDeadline(ctx, pause)
	return resp, resend, nil
}

// admit waits until both the limiter and the provider's earlier replies allow a call, and
// returns the call's number for [feedback.end]. It holds no permit while it waits for the
// provider, since calls to other paths could use it.
func (t *Transport) admit(ctx context.Context, in scopes, key string, costs []Cost) (Permit, uint64, error) {
	for {
		if err := t.feedback.wait(ctx, in); err != nil {
			return Permit{}, 0, err
		}
		permit, err := t.Limiter.Wait(ctx, key, costs...)
		if err != nil {
			return permit, 0, err
		}
		if number, ok := t.feedback.begin(in); ok {
			return permit, number, nil
		}
		_ = permit.Refund(ctx)
	}
}

func hostOf(req *http.Request) string { return strings.ToLower(req.URL.Host) }

func (t *Transport) base() http.RoundTripper {
	if t.Base == nil {
		return http.DefaultTransport
	}
	return t.Base
}

// CloseIdleConnections passes the call of that name on to Base.
func (t *Transport) CloseIdleConnections() {
	if base, ok := t.base().(interface{ CloseIdleConnections() }); ok {
		base.CloseIdleConnections()
	}
}

// rewound returns req with its body back at the start.
func rewound(req *http.Request) (again *http.Request, ok bool) {
	if req.Body == nil || req.Body == http.NoBody {
		return req, true
	}
	if req.GetBody == nil {
		return nil, false
	}
	body, err := req.GetBody()
	clone := *req
	clone.Body = body
	return &clone, err == nil
}

func closeBody(req *http.Request) {
	if req.Body != nil {
		_ = req.Body.Close()
	}
}

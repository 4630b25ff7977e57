package upstream

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"time"

	"github.com/sluice/sluice/internal/reply"
	"github.com/sluice/sluice/internal/secret"
	"github.com/sluice/sluice/internal/upstream/credential"
)

const (
	// maxRenewals ends the free tries of a job that alone is always answered
	// 401, while other jobs show each new token to be good.
	maxRenewals = 5
	// maxRenewedJobs bounds the memory for that.
	maxRenewedJobs = 10_000
)

// An Exchange is a request that is ready to be written. One goroutine at a time
// may use it.
type Exchange struct {
	// CredentialWait is how much of Prepare's time went on secrets and tokens.
	CredentialWait time.Duration

	client *Client
	call   Call
	set    *credential.Credentials
	req    *http.Request
	conn   Conn // nil once used
}

// A Reply is how an exchange ended. Nothing in it holds a secret.
type Reply struct {
	// Response has a status and headers even beside Err, if only the body failed.
	reply.Response
	Verdict reply.Verdict
	Err     error
	// Sent says that the request may have reached the API.
	Sent bool
	// TimedOut says that Sluice stopped waiting, and the API may still be working.
	TimedOut bool
	// Redirect is the job's next call, if the verdict is to follow a redirect.
	Redirect *Hop
	// Renewed says that the credentials were refused and the next call will carry
	// others, so the job should go again at no cost. It does not stay true for an
	// API, or for a job, that is always refused.
	Renewed bool

	release func()
}

// Abandon gives up an exchange without sending. After Send it does nothing.
func (e *Exchange) Abandon() {
	if e.conn != nil {
		e.closeConn()
		e.client.credentials.Release(context.Background(), e.set)
	}
}

func (e *Exchange) closeConn() {
	if e.conn != nil {
		e.conn.Close()
		e.conn = nil
	}
}

// Send writes the request at once, and never more than once. The API's timeout
// covers the request and the whole reply. If the API refuses the credentials,
// renewing them may take as long again. The caller must Release the reply.
func (e *Exchange) Send(ctx context.Context) Reply {
	defer e.client.credentials.Release(ctx, e.set)
	var body spool
	defer body.close()
	r := e.roundTrip(ctx, &body)
	e.closeConn()
	e.client.load(&r, &body)
	target := e.location(&r.Response)
	e.scrub(&r)
	if r.Status == 0 {
		r.Verdict = reply.ReadError(r.Err, r.Sent)
		return r
	}

	r.MayFollow = target != ""
	r.Request = reply.Request{Method: e.req.Method, Body: e.call.Job.Body, MaybeDelivered: e.call.MaybeDelivered}
	r.Verdict = e.call.API.Replies.Read(r.Response, e.client.now())
	r.Redirect = e.hop(r.Verdict.Redirect, target)
	if r.Err != nil {
		r.Verdict.Reason += " (" + r.Err.Error() + ")"
	}
	switch {
	case r.Verdict.Fault == reply.Outage && r.Status < http.StatusBadRequest && errors.Is(r.Err, reply.ErrLocal):
		r.Verdict.Fault = reply.Local
	case r.Verdict.Fault == reply.Credentials:
		r.Renewed = e.renew(ctx)
	case gotPastAuth(&r):
		e.client.credentials.Accepted(ctx, e.set)
	}
	return r
}

// gotPastAuth reports whether a reply shows that the API took the credentials: it
// did the job, or found fault with the job itself.
func gotPastAuth(r *Reply) bool {
	switch r.Status {
	case http.StatusNotFound, http.StatusConflict, http.StatusGone, http.StatusUnprocessableEntity:
		return r.Verdict.Fault == reply.JobFault
	}
	return r.Verdict.Outcome == reply.OK
}

func (e *Exchange) roundTrip(parent context.Context, body *spool) Reply {
	if e.conn == nil {
		return Reply{Err: errors.New("the exchange was already sent or abandoned")}
	}
	if err := parent.Err(); err != nil {
		return Reply{Err: fmt.Errorf("%w (%w)", err, reply.ErrLocal)}
	}
	due := e.client.newDeadline(e.call.API.Timeout)
	ctx, cancel := due.context(parent)
	defer cancel()

	var r Reply
	resp, err := e.conn.RoundTrip(e.req.WithContext(ctx))
	if err == nil {
		r.Status = resp.StatusCode
		r.Header = resp.Header
		r.Damage, err = readBody(body, resp)
	}
	r.Sent = !errors.Is(err, ErrNotSent)
	if err == nil {
		return r
	}

	r.TimedOut = r.Sent && (ctx.Err() != nil || errors.Is(err, context.DeadlineExceeded))
	switch {
	case parent.Err() != nil:
		r.Err = fmt.Errorf("the worker ran out of time: %w (%w)", err, reply.ErrLocal)
	case due.overslept():
		r.Err = blameLocal(errSuspended)
	case ctx.Err() != nil:
		r.Err = fmt.Errorf("no complete reply within %v: %w", e.call.API.Timeout, context.DeadlineExceeded)
	default:
		r.Err = blameLocal(err)
	}
	return r
}

// scrub masks the secrets in r, and then cuts its body to size.
func (e *Exchange) scrub(r *Reply) {
	secrets := &e.set.Secrets
	r.Err = secrets.Error(r.Err)
	for _, name := range e.set.Private {
		for i, value := range r.Header[name] {
			if value == e.set.Header.Get(name) {
				r.Header[name][i] = secret.Mask
			}
		}
	}
	for _, values := range r.Header {
		for i, value := range values {
			values[i] = secrets.String(value)
		}
	}

	read := len(r.Body)
	r.Body = secrets.Bytes(r.Body)
	if len(r.Body) != read {
		r.Header.Del("Content-Length")
	}
	if read == maxRead || r.Damage != reply.Intact {
		r.Body = r.Body[:max(0, len(r.Body)-overread)]
	}
	if read == maxRead || len(r.Body) > maxBody {
		r.Body = r.Body[:min(len(r.Body), maxBody)]
		r.Damage = reply.TooLong
	}
}

// Truncated reports whether the body is only the beginning of what the API sent.
func (r *Reply) Truncated() bool { return r.Damage != reply.Intact }

func (e *Exchange) renew(ctx context.Context) bool {
	ctx, cancel := context.WithTimeout(ctx, e.call.API.Timeout)
	defer cancel()
	ref := e.call.Job.Ref()
	tries, _ := e.client.renewals.Get(ref)
	if !e.client.credentials.Renew(ctx, e.call.API, ref.Key, e.set) || tries >= maxRenewals {
		return false
	}
	e.client.renewals.Add(ref, tries+1)
	return true
}

package upstream

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"strings"

	"github.com/sluice/sluice/internal/credential"
	"github.com/sluice/sluice/internal/job"
	"github.com/sluice/sluice/internal/reply"
	"github.com/sluice/sluice/internal/secret"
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
	client *Client
	call   Call
	set    *credential.Set
	req    *http.Request
	conn   Conn // nil once used
}

// A Reply is how an exchange ended. Nothing in it holds a secret.
type Reply struct {
	// Response has a status and headers even beside Err, if only the body failed.
	reply.Response
	// Truncated says that the body is the beginning of a longer one.
	Truncated bool
	Err       error
	// Sent says that the request may have reached the API.
	Sent bool
	// TimedOut says that Sluice stopped waiting, and the API may still be working.
	TimedOut bool
	// Redirect is where the API points, if that is under its url.
	Redirect *Hop
	// Renewed says that this is a 401 and the next call will carry other
	// credentials, so the job should go again at no cost. It does not stay true
	// for an API, or for a job, that is always answered 401.
	Renewed bool
}

// Abandon gives up an exchange without sending. After Send it does nothing.
func (e *Exchange) Abandon() {
	if e.conn != nil {
		e.conn.Close()
		e.conn = nil
	}
}

// Send writes the request at once, and never more than once. The API's timeout
// covers the request and the whole reply. After a 401, renewing the credentials
// may take as long again.
func (e *Exchange) Send(ctx context.Context) Reply {
	if e.conn == nil {
		return Reply{Err: errors.New("the exchange was already sent or abandoned")}
	}
	r := e.roundTrip(ctx)
	e.Abandon()
	r.Redirect = e.redirect(r.Response)
	e.scrub(&r)
	switch {
	case r.Status == http.StatusUnauthorized:
		r.Renewed = e.renew(ctx)
	case r.Status != 0 && r.Status < http.StatusBadRequest:
		e.client.keeper.Accepted(ctx, e.set)
	}
	return r
}

func (e *Exchange) roundTrip(parent context.Context) Reply {
	if err := parent.Err(); err != nil {
		return Reply{Err: err}
	}
	ctx, cancel := context.WithTimeout(parent, e.call.API.Timeout)
	defer cancel()

	var r Reply
	resp, err := e.conn.RoundTrip(e.req.WithContext(ctx))
	if err == nil {
		r.Status, r.Header = resp.StatusCode, resp.Header
		if r.Body, err = readBody(resp); err != nil {
			err = fmt.Errorf("reading the body of a %d reply: %w", r.Status, err)
		}
	}
	r.Err, r.Sent = err, !errors.Is(err, ErrNotSent)
	r.TimedOut = err != nil && r.Sent && (ctx.Err() != nil || errors.Is(err, context.DeadlineExceeded))
	if r.TimedOut && ctx.Err() != nil && parent.Err() == nil {
		r.Err = fmt.Errorf("no complete reply within %v: %w", e.call.API.Timeout, context.DeadlineExceeded)
	}
	return r
}

// redirect reads a reply's Location, before that is scrubbed.
func (e *Exchange) redirect(r reply.Response) *Hop {
	hop := Hop{Method: e.req.Method, KeepBody: e.call.keepsBody()}
	switch r.Status {
	case http.StatusMovedPermanently, http.StatusFound:
		if hop.Method == http.MethodPost {
			hop = Hop{Method: http.MethodGet}
		}
	case http.StatusSeeOther:
		if hop.KeepBody = false; hop.Method != http.MethodHead {
			hop.Method = http.MethodGet
		}
	case http.StatusTemporaryRedirect, http.StatusPermanentRedirect:
	default:
		return nil
	}
	location := r.Header.Get("Location")
	u, err := e.req.URL.Parse(location)
	if location == "" || err != nil || u.User != nil || !job.Under(e.call.API.URL, u) {
		return nil
	}
	u.Fragment, u.RawFragment = "", ""
	u.RawQuery = strings.ReplaceAll(u.RawQuery, " ", "%20")
	// Prepare adds these parameters again.
	if e.set.QueryName != "" {
		u.RawQuery = withoutParam(u.RawQuery, e.set.QueryName)
	}
	for name := range e.call.API.URL.Query() {
		u.RawQuery = withoutParam(u.RawQuery, name)
	}
	if hop.URL = u.String(); e.set.Secrets.String(hop.URL) != hop.URL {
		return nil
	}
	return &hop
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
	if read == maxRead {
		r.Body, r.Truncated = r.Body[:max(0, len(r.Body)-overread)], true
	}
	if len(r.Body) > maxBody {
		r.Body, r.Truncated = r.Body[:maxBody], true
	}
}

func (e *Exchange) renew(ctx context.Context) bool {
	ctx, cancel := context.WithTimeout(ctx, e.call.API.Timeout)
	defer cancel()
	ref := e.call.Job.Ref()
	tries, _ := e.client.renewals.Get(ref)
	if !e.client.keeper.Renew(ctx, e.call.API, ref.Key, e.set) || tries >= maxRenewals {
		return false
	}
	e.client.renewals.Add(ref, tries+1)
	return true
}

package engine

import (
	"context"
	"errors"
	"io/fs"
	"net/url"
	"strings"
	"sync"
	"time"

	"github.com/sluice/sluice/internal/job"
	"github.com/sluice/sluice/internal/permit"
	"github.com/sluice/sluice/internal/reply"
	"github.com/sluice/sluice/internal/upstream"
)

// maxRenewals bounds the permits that one attempt takes because each ran out
// before the request could be written.
const maxRenewals = 3

var errNoPermit = errors.New("the permit ran out, and there is no other")

// attempt makes t's call under p and records how it ended. It calls freed once
// the permit is handed back, and reports whether the job should wait for another.
func (e *Engine) attempt(t *task, p *permit.Permit, freed func()) (again bool) {
	freed = sync.OnceFunc(freed)
	defer freed()

	now := e.now()
	if t.expired(now) {
		e.keeper.Refund(t.work, p)
		return e.screen(t)
	}
	current, saved, err := e.save(t.work, claimed(*t.record, p, now))
	if !saved {
		e.keeper.Refund(t.work, p)
		if err != nil {
			e.setBack(err, t)
			return false
		}
		t.record = current // a duplicate got there first, or the job was cancelled
		return e.screen(t)
	}
	t.record = current

	o, err := e.call(t, p)
	freed()
	switch {
	case errors.Is(err, errNoPermit):
		return e.advance(t, unclaimed(*t.record))
	case errors.Is(err, upstream.ErrBadJob):
		return e.advance(t, dead(*unclaimed(*t.record), codeInvalid, err.Error(), e.now()))
	case errors.Is(err, fs.ErrNotExist):
		return e.advance(t, dead(*unclaimed(*t.record), codeBodyLost, "its stored body is gone: "+err.Error(), e.now()))
	case err != nil:
		if e.advance(t, unclaimed(*t.record)) {
			e.setBack(err, t)
		}
		return false
	}
	if err := e.record(t, o); err != nil {
		e.setBack(err, t)
		return false
	}
	return e.screen(t)
}

// call makes the request for a claimed job and hands back the permit. An error
// means that nothing was sent, through no fault of the API's.
func (e *Engine) call(t *task, p *permit.Permit) (*outcome, error) {
	ctx := t.work
	if t.lastStart != 0 {
		var cancel context.CancelFunc
		// Connecting may take the API's whole timeout, even if no time is left to send.
		ctx, cancel = context.WithTimeout(ctx, t.lastStart.Sub(e.now())+t.api.Timeout)
		defer cancel()
	}
	j, done, err := e.wholeJob(ctx, &t.env)
	if err != nil {
		e.keeper.Refund(t.work, p)
		return nil, err
	}
	defer done()

	o := &outcome{write: writes(t.record, j)}
	exchange, err := e.o.Upstream.Prepare(ctx, t.request(j))
	switch {
	case errors.Is(err, upstream.ErrUnavailable), errors.Is(err, upstream.ErrBadJob), err != nil && ctx.Err() != nil:
		e.keeper.Refund(t.work, p)
		return nil, err
	case errors.Is(err, upstream.ErrCredentials):
		o.verdict = reply.Verdict{Outcome: reply.Fail, Fault: reply.Credentials, Reason: err.Error()}
	case err != nil:
		o.verdict = reply.ReadError(err, false)
	default:
		defer exchange.Abandon()
		p.Excuse(exchange.CredentialWait)
		if p, err = e.freshPermit(t, p); err != nil {
			return nil, err
		}
		start := time.Now()
		o.reply = exchange.Send(t.work)
		o.latency = time.Since(start)
		o.verdict = o.reply.Verdict
	}
	e.report(t, p, o)
	return o, nil
}

func (t *task) request(j *job.Job) upstream.Call {
	r := t.record
	call := upstream.Call{API: t.api, Job: j, IdempotencyKey: token(r.Ref, r.Accepted, r.Round), Traceparent: t.env.Trace}
	call.MaybeDelivered = r.FirstUnknown != 0 && writes(r, j)
	if to := r.Redirect; to != nil {
		call.Hop = &upstream.Hop{Method: to.Method, URL: to.URL, KeepBody: to.KeepBody}
	}
	return call
}

// freshPermit returns a permit under which the request may be written at once:
// p, unless a slow store or handshake has used up its life. That wastes no slot.
func (e *Engine) freshPermit(t *task, p *permit.Permit) (*permit.Permit, error) {
	for renewals := 0; ; renewals++ {
		err := p.Saved(t.work)
		// The claim must outlast the call, or another worker would make it too.
		if err == nil && p.Ends > t.record.Until {
			err = e.extendClaim(t, p)
		}
		late := !t.inTime(e.now()) || t.expired(e.now())
		if err == nil && !late && e.keeper.Valid(p) {
			return p, nil
		}
		if e.keeper.Refund(t.work, p); err != nil {
			return nil, err
		}
		if late || renewals == maxRenewals {
			return nil, errNoPermit
		}
		if p, _, err = e.take(t); err != nil {
			return nil, err
		} else if p == nil {
			return nil, errNoPermit
		}
	}
}

func (e *Engine) extendClaim(t *task, p *permit.Permit) error {
	next := *t.record
	next.Until = p.Ends.Add(wrapUp)
	current, saved, err := e.save(t.work, &next)
	if saved {
		t.record = current
	} else if err == nil {
		err = errNoPermit // the claim has lapsed, and the stale record will show it
	}
	return err
}

// report hands back the permit with what the call taught, and logs the call.
func (e *Engine) report(t *task, p *permit.Permit, o *outcome) {
	r := t.record
	report := permit.Report{
		Verdict: o.verdict, Latency: o.latency, FirstFailure: r.FirstFailure,
		Unsent: !o.reply.Sent, StillOpen: o.reply.TimedOut && o.reply.Sent, Inconclusive: o.reply.Renewed,
	}
	if p.Request.Costs != nil && o.reply.Err == nil {
		report.Actual = t.api.Actual(o.reply.Body)
	}
	o.probe, o.breaker = p.Probe, e.keeper.Finish(t.work, p, &report)

	e.o.Log.Info("call", "id", r.ID, "api", r.API, "key", r.Key, "attempt", r.Attempts, "status", o.reply.Status,
		"outcome", o.verdict.Outcome, "reason", o.verdict.Reason, "ms", o.latency.Milliseconds(), "trace", t.env.Trace)
	if e.o.Events.Called != nil {
		e.o.Events.Called(Call{
			Ref: r.Ref, Permit: p, Verdict: o.verdict, Status: o.reply.Status, Latency: o.latency, Waited: r.Started.Sub(r.Accepted),
			Renewed: o.reply.Renewed,
		})
	}
}

// record stores a call's outcome. If the claim has lapsed meanwhile, a success
// still stands, unless another call has been claimed or the job has finished.
func (e *Engine) record(t *task, o *outcome) error {
	defer o.reply.Release()
	next := afterCall(*t.record, t.api, o, e.now())
	if next.Error != t.record.Error || next.State.Finished() {
		e.keepReply(t.work, next, &o.reply)
	}
	for range maxRounds {
		current, saved, err := e.save(t.work, next)
		if err != nil {
			return err
		}
		t.record = current
		if saved || next.State != job.Succeeded || current.State != job.Queued || current.Accepted != next.Accepted {
			break
		}
		next.Rev = current.Rev
	}
	return nil
}

// pathUnder returns target's path relative to base, as a job would give it.
func pathUnder(base *url.URL, target string) string {
	u, err := url.Parse(target)
	if err != nil {
		return target
	}
	return strings.TrimPrefix(u.EscapedPath(), strings.TrimSuffix(base.EscapedPath(), "/"))
}

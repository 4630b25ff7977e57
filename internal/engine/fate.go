package engine

import (
	"fmt"
	"time"

	"github.com/sluice/sluice/internal/config"
	"github.com/sluice/sluice/internal/gate"
	"github.com/sluice/sluice/internal/job"
	"github.com/sluice/sluice/internal/jobstore"
	"github.com/sluice/sluice/internal/permit"
	"github.com/sluice/sluice/internal/reply"
	"github.com/sluice/sluice/internal/upstream"
)

// This file holds the pure steps of a job's life. Each returns the next record.

const (
	maxRedirects = 5
	// maxRedirectWaits bounds the redirects that ask for a wait of minRedirectWait
	// or more. They are no loop: the API is still at work on the result.
	maxRedirectWaits = 1000
	minRedirectWait  = 250 * time.Millisecond
	// maxAskedWait caps the wait that a failing API asks of one job.
	maxAskedWait = 25 * time.Hour
	// maxMessage bounds the text of a failure.
	maxMessage = 1000
)

// claimed counts the attempt before the call, so that a crash counts too.
func claimed(r jobstore.Record, p *permit.Permit, now gate.Instant) *jobstore.Record {
	r.State, r.Claim, r.Started, r.Until = job.Running, p.Lease, now, p.Ends.Add(wrapUp)
	r.Attempts++
	return &r
}

// unclaimed undoes claimed, for a call that was not made or does not count.
func unclaimed(r jobstore.Record) *jobstore.Record {
	r.State, r.Until = job.Queued, 0
	r.Attempts--
	return &r
}

// finished ends a job. One that is cancelled in doubt says so.
func finished(r jobstore.Record, state job.State, now gate.Instant) *jobstore.Record {
	doubt := inDoubt(&r)
	r.State = state
	r.Finished = now
	r.Until = 0
	r.Error = nil
	r.Redirect = nil
	if doubt && state == job.Cancelled {
		r.Error = failure(codeUnknown, "may have been delivered before it was cancelled")
	}
	return &r
}

// dead ends a job with a reason. Whatever that is, a write that may have been
// made ends as outcome_unknown, so every other code means that it was not.
func dead(r jobstore.Record, code, message string, now gate.Instant) *jobstore.Record {
	if inDoubt(&r) && code != codeUnknown {
		code = codeUnknown
		message = "may have been delivered by an earlier call; then: " + message
	}
	next := finished(r, job.Dead, now)
	next.Error = failure(code, message)
	next.DeadLetterPending = true
	return next
}

// inDoubt reports whether the job is a write that may have been made.
func inDoubt(r *jobstore.Record) bool { return r.FirstUnknown != 0 || r.UnknownBeforeRedrive }

// doubted records that the call which started last may have made its write.
func doubted(r jobstore.Record) jobstore.Record {
	if r.FirstUnknown == 0 {
		r.FirstUnknown = r.Started
	}
	return r
}

// writes reports whether the job's next or running call may change something.
func writes(r *jobstore.Record, j *job.Job) bool {
	if r.Redirect != nil {
		return reply.Request{Method: r.Redirect.Method}.Writes()
	}
	return reply.Request{Method: j.Method}.Writes()
}

// mayRepeat reports whether a call with an unknown outcome may be made again.
func mayRepeat(api *config.API, write bool) bool {
	if write && api.DeadOnUnknownWrite {
		return false
	}
	return !api.DeadOnUnknown
}

func failure(code, message string) *job.Failure {
	if runes := []rune(message); len(runes) > maxMessage {
		message = string(runes[:maxMessage]) + "…"
	}
	return &job.Failure{Code: code, Message: message}
}

// revived starts a dead job again at the back of its line; fresh is its record
// as if new. It keeps its idempotency key unless the API clearly refused it, for
// then the API might only replay that refusal.
func revived(old, fresh *jobstore.Record, now gate.Instant) *jobstore.Record {
	r := *fresh
	r.Rev, r.Accepted, r.Place, r.Round = old.Rev, old.Accepted, now, old.Round
	if old.FirstUnknown == 0 && old.Error != nil && old.Error.Code == codeRejected {
		r.Round++
	}
	r.UnknownBeforeRedrive = inDoubt(old)
	return &r
}

// abandoned takes back a job whose worker never recorded how its call ended.
func abandoned(r jobstore.Record, j *job.Job, api *config.API, now gate.Instant) *jobstore.Record {
	const why = "the worker stopped during the call"
	write := writes(&r, j)
	if write {
		r = doubted(r)
	}
	if !mayRepeat(api, write) || r.Attempts >= api.Retry.Attempts {
		return dead(r, codeUnknown, "may have been delivered: "+why, now)
	}
	r.State, r.Until, r.Error = job.Queued, 0, failure(codeUnknown, why)
	return &r
}

// lastChance is the latest that the job's next call may start, and why; zero if
// there is no such time.
func lastChance(r *jobstore.Record, j *job.Job, api *config.API) (at gate.Instant, why *job.Failure) {
	if !j.ExpiresAt.IsZero() {
		at, why = gate.At(j.ExpiresAt), failure(codeExpired, "its expires_at, "+j.ExpiresAt.Format(time.RFC3339)+", has passed")
	}
	remembered := api.Idempotency.Remembered
	if r.FirstUnknown == 0 || remembered == 0 || !writes(r, j) {
		return at, why
	}
	if forgotten := r.FirstUnknown.Add(remembered - api.Margin); at == 0 || forgotten < at {
		return forgotten, failure(codeUnknown,
			fmt.Sprintf("may have been delivered, and could not be repeated within the %s for which the API remembers an idempotency key", remembered))
	}
	return at, why
}

// An outcome is all that is known of one call.
type outcome struct {
	verdict reply.Verdict
	reply   upstream.Reply
	latency time.Duration
	// write says that the call may change something.
	write bool
	// probe says that the call tested an open breaker, and lesson what came of it.
	probe   bool
	breaker permit.BreakerResult
}

// afterCall decides what becomes of a claimed job. Waiting is not failing: a
// throttle, a redirect and an expired token give the attempt back.
func afterCall(r jobstore.Record, api *config.API, o *outcome, now gate.Instant) *jobstore.Record {
	v := &o.verdict
	unknown := v.Effect == reply.Unknown
	if unknown && o.write {
		r = doubted(r)
	}
	final := v.Outcome == reply.Fail && v.Fault == reply.JobFault
	switch {
	case o.reply.Redirect != nil:
		return redirected(r, o.reply.Redirect, v.JobWait, now)
	case v.Outcome == reply.OK:
		return finished(r, job.Succeeded, now)
	case unknown && (final || !mayRepeat(api, o.write)):
		return dead(r, codeUnknown, "may have been delivered: "+v.Reason, now)
	case o.reply.Renewed, v.Outcome == reply.Throttled:
		return unclaimed(r)
	case final:
		return dead(r, codeRejected, v.Reason, now)
	}
	return failed(r, api, o, now)
}

// redirected has the job's next call go elsewhere, after the wait that the API asks for.
func redirected(r jobstore.Record, to *upstream.Hop, wait time.Duration, now gate.Instant) *jobstore.Record {
	redirect := jobstore.Redirect{Method: to.Method, URL: to.URL, KeepBody: to.KeepBody}
	if r.Redirect != nil {
		redirect.Hops = r.Redirect.Hops
		redirect.Waits = r.Redirect.Waits
	}
	if wait >= minRedirectWait && redirect.Waits < maxRedirectWaits {
		redirect.Waits++
	} else {
		redirect.Hops++
	}
	if redirect.Hops > maxRedirects {
		return dead(r, codeRedirects, fmt.Sprintf("the API redirected the call %d times", redirect.Hops+redirect.Waits), now)
	}
	r.Redirect = &redirect
	next := unclaimed(r)
	if wait > 0 {
		next.Until = now.Add(min(wait, maxAskedWait))
	}
	return next
}

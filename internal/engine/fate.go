package engine

import (
	"fmt"
	"net/http"
	"strconv"
	"time"

	"github.com/sluice/sluice/internal/config"
	"github.com/sluice/sluice/internal/gate"
	"github.com/sluice/sluice/internal/job"
	"github.com/sluice/sluice/internal/keeper"
	"github.com/sluice/sluice/internal/ledger"
	"github.com/sluice/sluice/internal/reply"
	"github.com/sluice/sluice/internal/upstream"
)

// This file holds the pure steps of a job's life. Each returns the next record.

const (
	maxRedirects = 5
	// maxAskedWait caps the wait that a failing API asks of one job.
	maxAskedWait = 25 * time.Hour
	// maxMessage bounds the text of a failure.
	maxMessage = 1000
)

// claimed counts the attempt before the call, so that a crash counts too.
func claimed(r ledger.Record, p *keeper.Permit, now gate.Instant) *ledger.Record {
	r.State, r.Claim, r.Started, r.Until = job.Running, p.Lease, now, p.Ends.Add(wrapUp)
	r.Attempts++
	return &r
}

// unclaimed undoes claimed, for a call that was not made or does not count.
func unclaimed(r ledger.Record) *ledger.Record {
	r.State, r.Until = job.Queued, 0
	r.Attempts--
	return &r
}

func finished(r ledger.Record, state job.State, now gate.Instant) *ledger.Record {
	r.State, r.Finished, r.Until, r.Error, r.Redirect = state, now, 0, nil, nil
	return &r
}

func dead(r ledger.Record, code, message string, now gate.Instant) *ledger.Record {
	next := finished(r, job.Dead, now)
	next.Error, next.OwesLetter = failure(code, message), true
	return next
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
func revived(old, fresh *ledger.Record, now gate.Instant) *ledger.Record {
	r := *fresh
	r.Rev, r.Accepted, r.Place, r.Round = old.Rev, old.Accepted, now, old.Round
	if old.FirstUnknown == 0 && old.Error != nil && old.Error.Code == codeRejected {
		r.Round++
	}
	return &r
}

// abandoned takes back a job whose worker never recorded how its call ended.
func abandoned(r ledger.Record, api *config.API, now gate.Instant) *ledger.Record {
	const why = "the worker stopped during the call"
	if r.FirstUnknown == 0 {
		r.FirstUnknown = r.Started
	}
	if api.DeadOnUnknown || r.Attempts >= api.Retry.Attempts {
		return dead(r, codeUnknown, "may have been delivered: "+why, now)
	}
	r.State, r.Until, r.Error = job.Queued, 0, failure(codeUnknown, why)
	return &r
}

// lastChance is the latest that the job's next call may start, and why; zero if
// there is no such time.
func lastChance(r *ledger.Record, j *job.Job, api *config.API) (at gate.Instant, why *job.Failure) {
	if !j.ExpiresAt.IsZero() {
		at, why = gate.At(j.ExpiresAt), failure(codeExpired, "its expires_at, "+j.ExpiresAt.Format(time.RFC3339)+", has passed")
	}
	remembered := api.Idempotency.Remembered
	if r.FirstUnknown == 0 || remembered == 0 || j.Method == http.MethodGet || j.Method == http.MethodHead {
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
	// probe says that the call tested an open breaker, and lesson what came of it.
	probe  bool
	lesson keeper.Lesson
}

// afterCall decides what becomes of a claimed job. Waiting is not failing: a
// throttle, a redirect and an expired token give the attempt back.
func afterCall(r ledger.Record, api *config.API, o *outcome, now gate.Instant) *ledger.Record {
	v := &o.verdict
	switch {
	case o.reply.Renewed, v.Outcome == reply.Throttled:
		return unclaimed(r)
	case o.reply.Redirect != nil:
		return redirected(r, o.reply.Redirect, now)
	case v.Outcome == reply.OK:
		return finished(r, job.Succeeded, now)
	case v.Outcome == reply.Fail && v.Fault == reply.JobFault:
		return dead(r, codeRejected, v.Reason, now)
	case v.Unknown && api.DeadOnUnknown:
		return dead(r, codeUnknown, "may have been delivered: "+v.Reason, now)
	}
	return failed(r, api, o, now)
}

func redirected(r ledger.Record, to *upstream.Hop, now gate.Instant) *ledger.Record {
	hops := 1
	if r.Redirect != nil {
		hops += r.Redirect.Hops
	}
	if hops > maxRedirects {
		return dead(r, codeRedirects, fmt.Sprintf("the API redirected the call more than %d times", maxRedirects), now)
	}
	r.Redirect = &ledger.Redirect{Method: to.Method, URL: to.URL, KeepBody: to.KeepBody, Hops: hops}
	return unclaimed(r)
}

func failed(r ledger.Record, api *config.API, o *outcome, now gate.Instant) *ledger.Record {
	v := &o.verdict
	if r.FirstFailure == 0 {
		r.FirstFailure = now
	}
	if v.Unknown && r.FirstUnknown == 0 {
		r.FirstUnknown = r.Started
	}
	r.Error = failure(string(v.Outcome), v.Reason)
	last, open := r.Attempts >= api.Retry.Attempts, o.lesson.OpenUntil != 0
	// With no other job to compare it to, one that the API keeps answering with
	// an error must be allowed to die.
	blamed := o.lesson.Alone && o.reply.Status != 0 && v.Fault == reply.Outage

	switch {
	case open && !blamed && (o.probe || last):
		// It steps aside, so that the next probe is another job.
		next := unclaimed(r)
		next.Place, next.Until = now, o.lesson.OpenUntil.Add(api.Breaker.Open/2)
		return next
	case last && v.Unknown:
		return dead(r, codeUnknown, fmt.Sprintf("may have been delivered; the last of %d attempts: %s", r.Attempts, v.Reason), now)
	case last:
		return dead(r, codeExhausted, fmt.Sprintf("%d attempts failed; the last: %s", r.Attempts, v.Reason), now)
	}
	jitter := keeper.Jitter(r.ID + strconv.Itoa(r.Attempts))
	r.State, r.Until = job.Queued, now.Add(max(backoff(api.Retry, r.Attempts, jitter), min(v.Wait, maxAskedWait)))
	return &r
}

// backoff doubles with each attempt. Jitter, from 0 to 1, adds up to half as
// much again, or at the cap takes off up to a third.
func backoff(policy config.Retry, attempts int, jitter float64) time.Duration {
	wait := float64(policy.Backoff) * float64(uint64(1)<<min(max(attempts-1, 0), 40))
	return time.Duration(min(wait, max(float64(policy.Backoff), float64(policy.MaxBackoff)/1.5)) * (1 + jitter/2))
}

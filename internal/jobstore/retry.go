package jobstore

import (
	"fmt"
	"strconv"
	"time"

	"github.com/sluice/sluice/internal/config"
	"github.com/sluice/sluice/internal/gate"
	"github.com/sluice/sluice/internal/job"
	"github.com/sluice/sluice/internal/permit"
	"github.com/sluice/sluice/internal/reply"
)

// minFreeBackoff keeps failures that spend no attempt from becoming a busy loop.
const minFreeBackoff = 100 * time.Millisecond

// afterFailure decides what becomes of a job whose call failed and may be made again.
func afterFailure(claimed *Record, api *config.API, outcome *Outcome, now gate.Instant) *Record {
	verdict := &outcome.Verdict
	r := *claimed
	r.Error = NewFailure(string(verdict.Outcome), verdict.Reason)
	if r.FirstFailure == 0 {
		r.FirstFailure = now
	}
	lastAttempt := r.Attempts >= api.Retry.Attempts

	// An open breaker suggests that the API is at fault, not the job. But with no
	// other job to compare it to, one that the API keeps answering with an error
	// must be allowed to die.
	breakerOpen := outcome.Breaker.OpenUntil != 0
	blamed := outcome.Breaker.Alone && outcome.Reply.Status != 0 && verdict.Fault == reply.Outage
	if breakerOpen && !blamed && (outcome.Probe || lastAttempt) {
		// The job goes to the back of its line, so that the next probe is another job.
		next := Unclaim(&r)
		next.Place = now
		next.Until = outcome.Breaker.OpenUntil.Add(api.Breaker.Open / 2)
		return next
	}

	jitter := permit.Jitter(r.ID + strconv.Itoa(r.Attempts))
	requestedWait := min(max(verdict.Wait, verdict.JobWait), reply.MaxWait)
	switch {
	case !spendsAttempt(api, outcome):
		wait := freeBackoff(api.Retry, now.Sub(r.FirstFailure), jitter)
		next := Unclaim(&r)
		next.Until = now.Add(max(wait, requestedWait))
		return next
	case lastAttempt && verdict.Effect == reply.Unknown:
		message := fmt.Sprintf("may have been delivered; the last of %d attempts: %s", r.Attempts, verdict.Reason)
		return MarkDead(&r, codeUnknown, message, now)
	case lastAttempt:
		message := fmt.Sprintf("%d attempts failed; the last: %s", r.Attempts, verdict.Reason)
		return MarkDead(&r, codeExhausted, message, now)
	}
	wait := Backoff(api.Retry, r.Attempts, jitter)
	r.State = job.Queued
	r.Until = now.Add(max(wait, requestedWait))
	return &r
}

// spendsAttempt reports whether a failure counts against its job. One that
// would meet every job alike does not, until the other jobs show otherwise.
func spendsAttempt(api *config.API, outcome *Outcome) bool {
	verdict := &outcome.Verdict
	switch {
	case verdict.Fault == reply.JobFault || verdict.Fault == reply.Outage:
		return true
	case verdict.Fault == reply.Local:
		return false
	case verdict.Fault == reply.Blocked && verdict.Scope == reply.API:
		return outcome.Breaker.OthersSucceed // a proxy that refuses every key has not looked at the job
	}
	// The API refused the credentials or the account. APIs also answer so to a
	// single call, such as one that needs another scope.
	return outcome.Breaker.OthersSucceed || outcome.Breaker.OnlyFailure || api.Breaker.Failures == 0
}

// freeBackoff is the wait after a failure that spent no attempt. With no attempts
// to count, it doubles by lasting as long as the job has been failing.
func freeBackoff(policy config.Retry, failingFor time.Duration, jitter float64) time.Duration {
	longest := max(policy.MaxBackoff, minFreeBackoff)
	policy.Backoff = min(max(policy.Backoff, failingFor, minFreeBackoff), longest)
	return Backoff(policy, 1, jitter)
}

// Backoff doubles with each attempt. Jitter, from 0 to 1, adds up to half as much
// again, or at the cap takes off up to a third.
//
// Back-off libraries keep their state in memory and draw random numbers. Here the
// next attempt may be another process's, and a simulation must replay exactly.
func Backoff(policy config.Retry, attempts int, jitter float64) time.Duration {
	doublings := min(max(attempts-1, 0), 40)
	wait := float64(policy.Backoff) * float64(uint64(1)<<doublings)
	longest := max(float64(policy.Backoff), float64(policy.MaxBackoff)/1.5)
	return time.Duration(min(wait, longest) * (1 + jitter/2))
}

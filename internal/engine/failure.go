package engine

import (
	"fmt"
	"strconv"
	"time"

	"github.com/sluice/sluice/internal/config"
	"github.com/sluice/sluice/internal/gate"
	"github.com/sluice/sluice/internal/job"
	"github.com/sluice/sluice/internal/jobstore"
	"github.com/sluice/sluice/internal/permit"
	"github.com/sluice/sluice/internal/reply"
)

// failed decides what becomes of a job whose call failed and may be made again.
func failed(r jobstore.Record, api *config.API, o *outcome, now gate.Instant) *jobstore.Record {
	v := &o.verdict
	if r.FirstFailure == 0 {
		r.FirstFailure = now
	}
	r.Error = failure(string(v.Outcome), v.Reason)
	last := r.Attempts >= api.Retry.Attempts
	// With no other job to compare it to, one that the API keeps answering with
	// an error must be allowed to die.
	blamed := o.breaker.Alone && o.reply.Status != 0 && v.Fault == reply.Outage

	if o.breaker.OpenUntil != 0 && !blamed && (o.probe || last) {
		// It steps aside, so that the next probe is another job.
		next := unclaimed(r)
		next.Place = now
		next.Until = o.breaker.OpenUntil.Add(api.Breaker.Open / 2)
		return next
	}

	jitter := permit.Jitter(r.ID + strconv.Itoa(r.Attempts))
	asked := min(max(v.Wait, v.JobWait), maxAskedWait)
	if !spendsAttempt(api, o) {
		// With no attempts to count, the wait doubles by lasting as long as the fault has.
		policy := api.Retry
		policy.Backoff = min(max(policy.Backoff, now.Sub(r.FirstFailure), minFreeBackoff), max(policy.MaxBackoff, minFreeBackoff))
		next := unclaimed(r)
		next.Until = now.Add(max(backoff(policy, 1, jitter), asked))
		return next
	}

	switch {
	case last && v.Effect == reply.Unknown:
		return dead(r, codeUnknown, fmt.Sprintf("may have been delivered; the last of %d attempts: %s", r.Attempts, v.Reason), now)
	case last:
		return dead(r, codeExhausted, fmt.Sprintf("%d attempts failed; the last: %s", r.Attempts, v.Reason), now)
	}
	r.State = job.Queued
	r.Until = now.Add(max(backoff(api.Retry, r.Attempts, jitter), asked))
	return &r
}

// minFreeBackoff keeps failures that spend no attempt from becoming a busy loop.
const minFreeBackoff = 100 * time.Millisecond

// spendsAttempt reports whether a failure counts against its job. One that
// would meet every job alike does not, until the other jobs show otherwise.
func spendsAttempt(api *config.API, o *outcome) bool {
	v := &o.verdict
	switch {
	case v.Fault == reply.JobFault, v.Fault == reply.Outage:
		return true
	case v.Fault == reply.Local:
		return false
	case v.Fault == reply.Blocked && v.Scope == reply.API:
		return o.breaker.OthersSucceed // a proxy that refuses every key has not looked at the job
	}
	// APIs also answer so to a single call, such as one that needs another scope.
	return o.breaker.OthersSucceed || o.breaker.OnlyFailure || api.Breaker.Failures == 0
}

// backoff doubles with each attempt. Jitter, from 0 to 1, adds up to half as
// much again, or at the cap takes off up to a third.
func backoff(policy config.Retry, attempts int, jitter float64) time.Duration {
	wait := float64(policy.Backoff) * float64(uint64(1)<<min(max(attempts-1, 0), 40))
	return time.Duration(min(wait, max(float64(policy.Backoff), float64(policy.MaxBackoff)/1.5)) * (1 + jitter/2))
}

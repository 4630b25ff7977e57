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

const (
	// minFreeBackoff keeps failures that spend no attempt from becoming a busy loop.
	minFreeBackoff = 100 * time.Millisecond

	// While every waiting job fails, nothing tells an outage from jobs that always fail, and
	// those must end. So a job may fail only so many probes before further ones spend its
	// attempts. Probes go round the line, so a backlog outlasts a far longer outage than a
	// few jobs do. A key that has never worked is more likely set up wrongly, and gets longer.
	freeProbes             = 6
	freeProbesIfNoneWorked = 100
	// maxSetback bounds how long newcomers go ahead of a job that has failed.
	maxSetback = 24 * time.Hour

	// freeThrottles is how often the API may single a job out before that spends an attempt.
	// Once or twice can be bad luck at the end of a quota.
	freeThrottles = 3
)

// afterThrottle decides what becomes of a job whose call was throttled. The gate holds a
// pause, so the job needs no wait of its own unless the API has singled it out.
func afterThrottle(claimed *Record, api *config.API, outcome *Outcome, now gate.Instant) *Record {
	r := *claimed
	if outcome.Throttle.StepBack {
		r.Place = max(r.Place, now)
	}
	if !outcome.Throttle.SingledOut {
		return Unclaim(&r)
	}

	r.SingledOut++
	reason := "the API keeps throttling this job while it serves others: " + outcome.Verdict.Reason
	switch {
	case r.SingledOut <= freeThrottles:
		r.Attempts--
	case r.Attempts >= api.Retry.Attempts:
		return MarkDead(&r, codeExhausted, reason, now)
	}
	r.State = job.Queued
	r.Error = NewFailure(string(reply.Throttled), reason)
	from := now
	if r.Urgent && r.SingledOut%2 == 0 {
		// If it went first after every pause, it would hold up its key until it died. If it never
		// did, the other jobs could use up a real quota each time. So they take turns.
		from = max(now, outcome.Throttle.PausedUntil)
	}
	r.Until = from.Add(Backoff(api.Retry, r.SingledOut, permit.Jitter(r.ID+strconv.Itoa(r.SingledOut))))
	return &r
}

// afterFailure decides what becomes of a job whose call failed and may be made again.
func afterFailure(claimed *Record, api *config.API, outcome *Outcome, now gate.Instant) *Record {
	verdict := &outcome.Verdict
	breaker := &outcome.Breaker
	r := *claimed
	r.Error = NewFailure(string(verdict.Outcome), verdict.Reason)
	if r.FirstFailure == 0 || breaker.Excused {
		r.FirstFailure = now
		r.FailedProbes = 0
	}
	lastAttempt := r.Attempts >= api.Retry.Attempts
	requestedWait := min(max(verdict.Wait, verdict.JobWait), reply.MaxWait)

	switch {
	case breaker.Open && verdict.Fault != reply.JobFault:
		r.Place = placeBehindNewcomers(breaker, api, now)
	case breaker.OnlyFailure && r.Attempts == api.Retry.Attempts-1:
		// Under a slow limit a job's retries can take every slot. Only another job's
		// call can show that this is an outage.
		r.Place = max(r.Place, now)
	}
	if breaker.Open && (outcome.Probe || lastAttempt) {
		return afterFailureInOutage(&r, api, outcome, now)
	}

	jitter := permit.Jitter(r.ID + strconv.Itoa(r.Attempts))
	switch {
	case !spendsAttempt(api, outcome):
		wait := freeBackoff(api.Retry, now.Sub(r.FirstFailure), jitter)
		next := Unclaim(&r)
		next.Until = now.Add(max(wait, requestedWait))
		return next
	case lastAttempt:
		return exhaust(&r, verdict, now)
	}
	wait := Backoff(api.Retry, r.Attempts, jitter)
	r.State = job.Queued
	r.Until = now.Add(max(wait, requestedWait))
	return &r
}

// placeBehindNewcomers sends a job to the back of its line, and keeps it there for about
// as long as the probes take to come round to it. So they go to jobs that have not failed.
func placeBehindNewcomers(breaker *permit.BreakerResult, api *config.API, now gate.Instant) gate.Instant {
	setback := min(float64(breaker.FailedProbes)*float64(api.Breaker.Open), float64(maxSetback))
	return now.Add(time.Duration(setback))
}

// afterFailureInOutage is for a probe or a last attempt that failed while a breaker is
// open, which suggests that the API is at fault. The breaker does the waiting.
func afterFailureInOutage(r *Record, api *config.API, outcome *Outcome, now gate.Instant) *Record {
	breaker := &outcome.Breaker
	if breaker.Lasting || (outcome.Probe && r.FailedProbes == 0) {
		r.FailedProbes++
	}
	free := freeProbesIfNoneWorked
	if breaker.Worked {
		free = freeProbes
	}

	next := Unclaim(r)
	if breaker.Lasting && r.FailedProbes > free {
		next.Attempts++
		if next.Attempts >= api.Retry.Attempts {
			return exhaust(next, &outcome.Verdict, now)
		}
	}
	if outcome.Verdict.JobWait > 0 {
		next.Until = now.Add(min(outcome.Verdict.JobWait, reply.MaxWait))
	}
	return next
}

// exhaust ends a job whose last attempt has failed.
func exhaust(r *Record, verdict *reply.Verdict, now gate.Instant) *Record {
	if verdict.Effect == reply.Unknown {
		message := fmt.Sprintf("may have been delivered; the last of %d attempts: %s", r.Attempts, verdict.Reason)
		return MarkDead(r, codeUnknown, message, now)
	}
	message := fmt.Sprintf("%d attempts failed; the last: %s", r.Attempts, verdict.Reason)
	return MarkDead(r, codeExhausted, message, now)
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

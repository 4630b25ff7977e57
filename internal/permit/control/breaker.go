package control

import (
	"time"

	"github.com/sluice/sluice/internal/gate"
)

// A Breaker is a circuit breaker: it stops calls while all of them would fail alike, and
// now and then lets one through as a probe. A call is identified by its lease.
//
// The failures of one caller alone never open it, so that a job which always fails dies
// without holding up the rest. For a key's breaker the callers are jobs; for an API's
// they are keys.
type Breaker struct {
	// Failures counts the failures in a row. SoleCaller is set while they all had the same caller.
	Failures   int    `json:"f,omitempty"`
	SoleCaller string `json:"w,omitempty"`
	// Cause describes the failure that opened the breaker, or kept it open.
	Cause string `json:"c,omitempty"`
	// LastLease is that of the last failure counted. Without it, two workers that each
	// count a failure at once would write the same text, and one failure would be lost.
	LastLease string `json:"a,omitempty"`
	// Until is set while the breaker is open. After it, one probe may go.
	Until gate.Instant `json:"u,omitempty"`
	// ProbeLease is that of the probe in flight.
	ProbeLease string `json:"p,omitempty"`
	// FailedProber is the caller of the last probe that failed.
	FailedProber string `json:"l,omitempty"`
	// RecoveredAt is when a success last ended a run of failures.
	RecoveredAt gate.Instant `json:"h,omitempty"`
}

// A Failure is a call that failed for a reason that any other call might have met.
type Failure struct {
	Lease  string
	Caller string
	Cause  string
	// Threshold failures in a row open the breaker for OpenFor.
	Threshold int
	OpenFor   time.Duration
}

// Open reports whether calls other than the probe are stopped.
func (b *Breaker) Open() bool { return b.Until != 0 }

// IsProbe reports whether the call with this lease is the probe.
func (b *Breaker) IsProbe(lease string) bool { return b.Open() && b.ProbeLease == lease }

// StartProbe makes the call with this lease the probe. If its result is never reported,
// another probe may go after until.
func (b *Breaker) StartProbe(lease string, until gate.Instant) {
	b.ProbeLease = lease
	b.Until = until
}

// CancelProbe records a call that showed nothing of the API's health. If it was the
// probe, another may go at once.
func (b *Breaker) CancelProbe(lease string, now gate.Instant) {
	if b.IsProbe(lease) {
		b.allowProbe(now)
	}
}

func (b *Breaker) allowProbe(now gate.Instant) {
	b.ProbeLease = ""
	b.Until = now
}

// RecordSuccess records a call that the API handled. Only the probe closes an open
// breaker, since any other call began before it opened.
func (b *Breaker) RecordSuccess(lease string, now gate.Instant) {
	if b.IsProbe(lease) || (!b.Open() && b.Failures > 0) {
		*b = Breaker{RecoveredAt: now}
	}
}

// RecordFailure counts a failure, which may open the breaker or keep it open.
func (b *Breaker) RecordFailure(f Failure, now gate.Instant) {
	if b.IsProbe(f.Lease) {
		b.ProbeLease = ""
		b.FailedProber = f.Caller
		b.trip(f, now)
		return
	}
	if b.Open() {
		return // the call began before the breaker opened
	}

	if b.Failures == 0 {
		b.SoleCaller = f.Caller
	} else if b.SoleCaller != f.Caller {
		b.SoleCaller = ""
	}
	b.Failures = min(b.Failures+1, f.Threshold)
	b.LastLease = f.Lease
	if b.Failures == f.Threshold && (b.SoleCaller == "" || f.Threshold == 1) {
		b.trip(f, now)
	}
}

func (b *Breaker) trip(f Failure, now gate.Instant) {
	b.Cause = f.Cause
	b.Until = now.Add(f.OpenFor)
}

// ProbeNow changes a stored control so that its open breaker may send a probe at once.
// Any other text is returned as it is.
func ProbeNow(text string, now gate.Instant) (next string, open bool) {
	c, err := Decode(text)
	if err != nil || !c.Breaker.Open() {
		return text, false
	}
	c.Breaker.allowProbe(now)
	return c.Encode(), true
}

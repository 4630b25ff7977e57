package control

import (
	"time"

	"github.com/sluice/sluice/internal/gate"
)

// A Breaker stops calls while every call would fail alike.
//
// One caller's failures alone never open it, so that a job which always fails
// dies without holding up the rest. For a key's breaker the callers are jobs;
// for an API's they are keys.
type Breaker struct {
	// Failures counts failures in a row. Sole is their caller while all had the same.
	Failures int    `json:"f,omitempty"`
	Sole     string `json:"w,omitempty"`
	Cause    string `json:"c,omitempty"`
	// Latest is the lease of the last failure counted. Without it, two that are
	// counted at once would write the same text, and pass for one.
	Latest string `json:"a,omitempty"`
	// Until is set while the breaker is open: after it, one probe may go.
	Until gate.Instant `json:"u,omitempty"`
	// Probe is the lease of the probe in flight; Prober is the last to fail one.
	Probe  string `json:"p,omitempty"`
	Prober string `json:"l,omitempty"`
	// Healed is when a success last ended a run of failures.
	Healed gate.Instant `json:"h,omitempty"`
}

// Open reports whether calls other than the probe are stopped.
func (b *Breaker) Open() bool { return b.Until != 0 }

// Probing reports whether the call under lease is the probe.
func (b *Breaker) Probing(lease string) bool { return b.Open() && b.Probe == lease }

// StartProbe lets the call under lease be the probe. If it is not heard of
// again, another may go after until.
func (b *Breaker) StartProbe(lease string, until gate.Instant) {
	b.Probe = lease
	b.Until = until
}

// ProbeNow returns a stored control in which an open breaker may send its probe at
// once. Any other text is returned as it is.
func ProbeNow(text string, now gate.Instant) (next string, open bool) {
	c, err := Decode(text)
	if err != nil || !c.Breaker.Open() {
		return text, false
	}
	c.Breaker.Probe = ""
	c.Breaker.Until = now
	return c.Encode(), true
}

// CancelProbe lets another probe go at once, if this call was one and showed nothing.
func (b *Breaker) CancelProbe(lease string, now gate.Instant) {
	if b.Probing(lease) {
		b.Probe = ""
		b.Until = now
	}
}

// Succeed records a call that the API handled. Only the probe closes an open
// breaker; any other began before it opened.
func (b *Breaker) Succeed(lease string, now gate.Instant) {
	if b.Probing(lease) || (!b.Open() && b.Failures > 0) {
		*b = Breaker{Healed: now}
	}
}

// A Failure is one call that failed as any call might have.
type Failure struct {
	Lease, Caller, Cause string
	// Threshold failures in a row open the breaker for OpenFor.
	Threshold int
	OpenFor   time.Duration
}

// Fail records f.
func (b *Breaker) Fail(f Failure, now gate.Instant) {
	switch {
	case b.Probing(f.Lease):
		b.Probe = ""
		b.Prober = f.Caller
		b.Cause = f.Cause
		b.Until = now.Add(f.OpenFor)
	case b.Open():
	default:
		if b.Failures == 0 {
			b.Sole = f.Caller
		} else if b.Sole != f.Caller {
			b.Sole = ""
		}
		b.Failures = min(b.Failures+1, f.Threshold)
		b.Latest = f.Lease
		if b.Failures == f.Threshold && (b.Sole == "" || f.Threshold == 1) {
			b.Cause = f.Cause
			b.Until = now.Add(f.OpenFor)
		}
	}
}

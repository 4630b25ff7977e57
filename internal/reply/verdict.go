// Package reply reads what an API answered, or failed to, as a [Verdict].
package reply

import (
	"math"
	"net/http"
	"time"
)

// A Response is a reply as it arrived.
type Response struct {
	Status int
	Header http.Header
	Body   []byte
}

// An Outcome is what to do with the job.
type Outcome string

// The outcomes.
const (
	OK        Outcome = "ok"
	Throttled Outcome = "throttled"
	Retry     Outcome = "retry"
	Fail      Outcome = "fail"
)

// A Scope is whom a wait or a count applies to.
type Scope uint8

// The scopes.
const (
	Key      Scope = iota // all of the job's key
	Endpoint              // the key's calls to this endpoint
	API                   // every key
)

// A Fault is whose problem a retry or a failure is.
type Fault uint8

// The faults. All but the first would fail every job alike.
const (
	JobFault    Fault = iota // this request is wrong, or met contention
	Outage                   // 5xx, timeouts, no connection
	Credentials              // the key's credentials were refused
	NoCredit                 // the account has nothing left to spend
)

// A Verdict is the meaning of a reply.
type Verdict struct {
	Outcome Outcome
	Reason  string
	// Wait, if HasWait, is what the reply asks for, before any floor, cap or
	// jitter, though at most LongestWait. A success may ask for one too.
	Wait    time.Duration
	HasWait bool
	// MinWait is a wait that the provider imposes without stating it. It is
	// zero where the reply does state one.
	MinWait time.Duration
	Scope   Scope
	Fault   Fault
	// Unknown says that the request may have been acted on, though no reply came.
	Unknown bool
	// Counts are the remaining counts that the reply states.
	Counts []Count

	// absurd is the wait in seconds, where Wait cannot hold it.
	absurd float64
}

// LongestWait is where waits saturate. It is well below the largest Duration,
// so that callers can add jitter or double it without overflow.
const LongestWait = 100 * 365 * 24 * time.Hour

// WaitSeconds is Wait as the reply states it, even beyond [LongestWait].
func (v Verdict) WaitSeconds() float64 {
	return max(v.absurd, float64(v.Wait)/float64(time.Second))
}

func (v *Verdict) setWait(seconds float64) {
	v.Wait, v.HasWait = duration(seconds), true
	if v.Wait == LongestWait {
		v.absurd = seconds
	}
}

// duration rounds to microseconds, which is all that a float64 keeps of an epoch time.
func duration(seconds float64) time.Duration {
	if seconds >= LongestWait.Seconds() {
		return LongestWait
	}
	return time.Duration(math.Round(seconds*1e6)) * time.Microsecond
}

// A Count is how much of one limit the provider says is left.
type Count struct {
	// Period and Counts say which limit it is. Period is zero if not known;
	// Counts is empty for calls.
	Period time.Duration
	Counts string
	Scope  Scope

	Remaining int64
	// Reset, if HasReset, is the time until the provider's window starts again.
	// A bucket that refills continuously has none: its "time until full" is
	// reported only as the verdict's wait, and only when nothing is left.
	Reset    time.Duration
	HasReset bool
}

// Package reply reads what an API answered, or failed to, as a [Verdict].
package reply

import (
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
	// jitter. A success may ask for one too.
	Wait    time.Duration
	HasWait bool
	// MinWait is a wait that the provider imposes without stating it.
	MinWait time.Duration
	Scope   Scope
	Fault   Fault
	// Unknown says that the request may have been acted on, though no reply came.
	Unknown bool
	// Counts are the remaining counts that the reply states.
	Counts []Count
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
	Reset    time.Duration
	HasReset bool
}

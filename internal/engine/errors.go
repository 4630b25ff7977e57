package engine

import (
	"errors"
	"fmt"
)

// Errors for which a caller has an answer of its own.
var (
	ErrNotFound       = errors.New("no such job")
	ErrConflict       = errors.New("conflict")
	ErrTimeoutTooLong = errors.New("timeout too long")
)

// A Rejection says that the job at Index cannot be accepted, and that sending it
// again will not help. Err is a *job.Error, or matches [ErrConflict] or
// [ErrTimeoutTooLong]. Any other error from the engine is a store's.
type Rejection struct {
	Index int
	Err   error
}

func (r *Rejection) Error() string { return r.Err.Error() }
func (r *Rejection) Unwrap() error { return r.Err }

func conflict(format string, args ...any) error {
	return fmt.Errorf("%w: %s", ErrConflict, fmt.Sprintf(format, args...))
}

// The codes of dead jobs.
const (
	codeRejected   = "rejected"
	codeExhausted  = "attempts_exhausted"
	codeUnknown    = "outcome_unknown"
	codeExpired    = "expired"
	codeInvalid    = "invalid_job"
	codeUnreadable = "unreadable"
	codeTimeout    = "timeout_too_long"
	codeRedirects  = "too_many_redirects"
	codeBodyLost   = "body_lost"
	codeStranded   = "stranded"
)

package engine

import "errors"

// Errors for which a caller has an answer of its own.
var (
	ErrNotFound       = errors.New("no such job")
	ErrTimeoutTooLong = errors.New("timeout too long")
)

// A Rejection says that the job at Index cannot be accepted, and that sending it
// again will not help. Err is a *job.Error, or matches jobstore.ErrConflict or
// [ErrTimeoutTooLong]. Any other error from the engine is a store's.
type Rejection struct {
	Index int
	Err   error
}

func (r *Rejection) Error() string { return r.Err.Error() }
func (r *Rejection) Unwrap() error { return r.Err }

func isRejection(err error) bool {
	_, ok := errors.AsType[*Rejection](err)
	return ok
}

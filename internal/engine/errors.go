package engine

import "errors"

// ErrNotFound matches a job that is not known, or has been forgotten.
var ErrNotFound = errors.New("no such job")

// A Rejection says that the job at Index cannot be accepted, and that sending it
// again will not help. Err is a *job.Error, matches jobstore.ErrConflict, or comes
// from [CheckTimeout]. Any other error from the engine is a store's.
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

package job

import (
	"errors"
	"fmt"
)

// ErrTooLarge is wrapped by the errors for jobs and batches past a size limit.
var ErrTooLarge = errors.New("too large")

// An Error says what is wrong with a job.
type Error struct {
	// Field is dotted, as in "headers.Host", and empty for the job as a whole.
	Field   string
	Message string
	// Offset is where the mistake is in the parsed data, in bytes.
	Offset int

	cause error
}

func (e *Error) Error() string {
	if e.Field == "" {
		return e.Message
	}
	return e.Field + ": " + e.Message
}

// Unwrap returns ErrTooLarge if the job is too large, and otherwise nil.
func (e *Error) Unwrap() error { return e.cause }

func errorf(field, format string, args ...any) *Error {
	return &Error{Field: field, Message: fmt.Sprintf(format, args...)}
}

// TooLarge returns an Error that wraps [ErrTooLarge].
func TooLarge(field, format string, args ...any) *Error {
	err := errorf(field, "too large: "+format, args...)
	err.cause = ErrTooLarge
	return err
}

// maxExcerpt keeps an error that repeats the user's text to a line.
const maxExcerpt = 60

func excerpt(s string) string {
	if len(s) <= maxExcerpt {
		return s
	}
	return fmt.Sprintf("%.*s…", maxExcerpt, s)
}

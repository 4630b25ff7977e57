package cli

import (
	"errors"
)

// Exit codes.
const (
	exitFailed      = 1 // some jobs are dead, or the command could not finish
	exitUsage       = 2 // bad input or configuration, and nothing was sent
	exitInterrupted = 130
)

// An exitError is an error that chooses the command's exit code.
type exitError struct {
	code int
	error
}

func (e *exitError) Unwrap() error { return e.error }

// usageError marks err, unless it is nil, as bad input or configuration.
func usageError(err error) error {
	if err == nil {
		return nil
	}
	return &exitError{exitUsage, err}
}

// nothingSent returns a usage error that lists the mistakes which stopped a command
// before its first job.
func nothingSent(mistakes []error) error {
	lines := append(mistakes, errors.New("nothing was sent"))
	return usageError(errors.Join(lines...))
}

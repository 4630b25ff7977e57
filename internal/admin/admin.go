// Package admin is what someone on call can see and do: the quota, the
// backlog, pauses, overrides and the DLQ. [Direct] works on an engine, and a
// [Client] on a server that has a [Handler].
package admin

import (
	"context"
	"errors"
	"fmt"

	"github.com/sluice/sluice/internal/job"
)

// An Operator is safe for concurrent use. Whatever changes something may be
// repeated after an error. An error that matches none of this package's is a
// store's, or the network's.
type Operator interface {
	Status(context.Context, Scope) (Status, error)
	// History returns how full one key's limits have lately been, oldest first.
	History(context.Context, Scope) ([]Sample, error)
	Plan(context.Context, Workload) (Plan, error)

	Get(context.Context, Ref) (job.Result, error)
	Cancel(context.Context, Ref) (job.Result, error)
	CancelAll(context.Context, Sweep) (Swept, error)

	Pause(context.Context, Scope) (Changed, error)
	Resume(context.Context, Resumption) (Changed, error)
	// Limits lists the limits in force, after making the change if there is one.
	Limits(context.Context, LimitChange) (Limits, error)

	// DeadLetters lists dead jobs, and leaves the DLQ as it was.
	DeadLetters(context.Context, Selection) (DeadLetters, error)
	Redrive(context.Context, Selection) (Removed, error)
	Purge(context.Context, Selection) (Removed, error)
}

// The kinds of refusal. Each leaves everything as it was.
var (
	ErrInvalid  = errors.New("invalid request")
	ErrNotFound = errors.New("not found")
	ErrConflict = errors.New("conflict")
)

type refusal struct {
	kind error
	text string
}

func (r *refusal) Error() string { return r.text }
func (r *refusal) Unwrap() error { return r.kind }

func refuse(kind error, format string, args ...any) error {
	return &refusal{kind, fmt.Sprintf(format, args...)}
}

// A Scope is every API, one API, or one key of it. With only one API, its name
// may be left out.
type Scope struct {
	API string `json:"api,omitempty"`
	// Key is nil for every key, and empty for the jobs that have none.
	Key *string `json:"key,omitempty"`
}

func (s Scope) covers(api, key string) bool {
	return (s.API == "" || s.API == api) && (s.Key == nil || *s.Key == key)
}

// key is the one key that s names, or else that of the jobs which have none.
func (s Scope) key() string {
	if s.Key == nil {
		return ""
	}
	return *s.Key
}

func (s Scope) String() string {
	api := s.API
	if api == "" {
		api = "every API"
	}
	switch {
	case s.Key == nil:
		return api
	case *s.Key == "":
		return "the jobs without a key of " + api
	}
	return fmt.Sprintf("key %q of %s", *s.Key, api)
}

// A Ref names a job. Without an API, the job is looked for in each.
type Ref struct {
	Scope
	ID string `json:"id"`
}

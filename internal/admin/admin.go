// Package admin is what someone on call can see and do: look at the quota and the
// backlog, pause calls, override limits, and work on the DLQ.
//
// Start with [Operator] in admin.go, which lists every operation. [Direct] carries
// them out on an engine's stores. [Handler] serves an Operator over HTTP, and
// [Client] is the other end of that.
//
// The Lambda functions link this package for [ReadAPIStats] and [Utilization], so
// it must do no costly work when it is initialised.
package admin

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	"github.com/sluice/sluice/internal/job"
)

// An Operator inspects and controls one deployment. It is safe for concurrent use,
// and any change may be repeated after an error. An error that matches none of this
// package's comes from a store or from the network.
type Operator interface {
	Status(context.Context, Scope) (Status, error)
	// History returns how full one key's limits have lately been, oldest first.
	History(context.Context, Scope) ([]Sample, error)
	Plan(context.Context, Workload) (Plan, error)

	Get(context.Context, Ref) (job.Result, error)
	Cancel(context.Context, Ref) (job.Result, error)
	CancelAll(context.Context, CancelAllRequest) (CancelAllResult, error)

	Pause(context.Context, Scope) (Changed, error)
	Resume(context.Context, ResumeRequest) (Changed, error)
	// Limits lists the limits in force, after making the change if there is one.
	Limits(context.Context, LimitChange) (Limits, error)

	// DeadLetters lists dead jobs, and leaves the DLQ as it was.
	DeadLetters(context.Context, DLQFilter) (DeadLetters, error)
	Redrive(context.Context, DLQFilter) (Removed, error)
	Purge(context.Context, DLQFilter) (Removed, error)
}

// These are the kinds of refusal. A request that is refused has changed nothing.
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
	return &refusal{kind: kind, text: fmt.Sprintf(format, args...)}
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
	api := cmp.Or(s.API, "every API")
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

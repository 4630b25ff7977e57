// Package gate decides whether a call may go now.
//
// A key's [State] holds what was spent against each limit and the leases that
// are open. The decisions are pure functions of that state, a [Request] and the
// time. A [Store] applies them atomically, wherever it keeps the state.
//
// Start with store.go for the interface and state.go for the decisions. The
// arithmetic of one limit is in meter.go. Each store is a package below this one,
// and must pass the conformance suite in package gatetest.
package gate

import (
	"context"
)

// A Store keeps the state of any number of keys. Each method is atomic for its
// key, across every process that shares the store. A refusal is a value; an
// error means that the store broke, and the write may or may not have happened.
//
// Decisions are dated by now, the caller's time, unless the store has a clock of
// its own.
//
// A store should be a [Lister] too. Otherwise a new limit on all of an API's keys
// cannot count the calls of those that are idle.
type Store interface {
	// Acquire grants all that req asks for, or nothing.
	Acquire(ctx context.Context, key string, req Request, now Instant) (Decision, error)
	// Settle releases a lease and corrects what its grant spent.
	Settle(ctx context.Context, key string, settlement Settlement, now Instant) error
	// Load returns the current state, or the zero State if there is none.
	Load(ctx context.Context, key string, now Instant) (State, error)
	// Amend applies the amendment if the key's state accepts it (see [State.Accepts]),
	// and returns the control that the key has afterwards.
	Amend(ctx context.Context, key string, amendment Amendment, now Instant) (control string, err error)
	// Replace stores state, unless the key was written after that state was loaded.
	Replace(ctx context.Context, key string, state State, now Instant) (replaced bool, err error)
	// Check returns an error if the store cannot hold these limits, or that many leases.
	Check(limits []Limit, concurrency int) error
}

// A Peeker can say, with no I/O and no spending, how it would probably answer a
// request. The Verdict is zero if it cannot tell.
type Peeker interface {
	Peek(key string, req Request, now Instant) Decision
}

// An Amendment changes a key's control From one value To another, and keeps
// the key at least Until then.
type Amendment struct {
	From, To string
	Until    Instant
}

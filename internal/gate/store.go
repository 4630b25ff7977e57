// Package gate decides whether a call may go now.
//
// A key's [State] holds what was spent against each limit and the leases that
// are open. The decisions are pure functions of that state, a [Request] and the
// time. A [Store] applies them atomically, wherever it keeps the state.
package gate

import (
	"context"
	"time"
)

// A Store keeps the state of any number of keys. Each method is atomic for its
// key, across every process that shares the store. A refusal is a value; an
// error means that the store broke, and the write may or may not have happened.
//
// The caller's clock, now, counts unless the store has a clock of its own.
type Store interface {
	// Acquire grants all that r asks for, or nothing.
	Acquire(ctx context.Context, key string, req Request, now Instant) (Decision, error)
	// Settle hands back a lease and corrects what its grant spent.
	Settle(ctx context.Context, key string, settlement Settlement, now Instant) error
	// Load returns the current state; the zero State if there is none.
	Load(ctx context.Context, key string, now Instant) (State, error)
	// Amend applies a if it [State.Accepts] it, and returns the control that the
	// key has afterwards.
	Amend(ctx context.Context, key string, amendment Amendment, now Instant) (string, error)
	// Replace stores s, unless the key was written after s was loaded.
	Replace(ctx context.Context, key string, state State, now Instant) (bool, error)
	// Check says why the store cannot hold these limits, if it cannot.
	Check(limits []Limit, concurrency int) error
}

// A Peeker can say, with no I/O and no spending, how it would probably answer a
// request. The Verdict is zero if it cannot tell.
type Peeker interface {
	Peek(key string, req Request, now Instant) Decision
}

// A Request asks for a slot under every one of a key's limits.
type Request struct {
	Limits []Limit
	// Cost is spent against each limit, unless Costs gives an amount for each.
	// A limit that is charged nothing is not consulted. No cost may exceed its
	// limit's [Limit.Quota].
	Cost  int64
	Costs []int64
	// Ceilings, if set, caps each limit's [Meter.Spent] too; zero is no cap.
	Ceilings []int64
	// Urgent may use the limits' reserves.
	Urgent bool
	// Margin pads every window. Lead dates the grant ahead, for a call that
	// cannot be sent at once.
	Margin, Lead time.Duration
	// WallOffset is how far the wall clock, on which fixed windows begin and end, is
	// ahead of the caller's now. Only the memory store heeds it.
	WallOffset time.Duration

	// Lease, if set, names a lease to hold for LeaseFor; with Concurrency, only
	// that many are held at once. Asking again for a held lease is a grant that
	// spends nothing, so a request with a lease is safe to repeat.
	Lease       string
	LeaseFor    time.Duration
	Concurrency int

	// Control is the [State.Control] by which the caller decided to ask. A key
	// with another control refuses; a key with no state adopts it.
	Control string
	// Report asks for the state in the decision.
	Report bool
	// DescribeAll has the decision describe the limits that are charged nothing too.
	DescribeAll bool
}

// CostOf is what r spends against limit i.
func (r *Request) CostOf(i int) int64 {
	if r.Costs != nil {
		return r.Costs[i]
	}
	return r.Cost
}

// A Verdict is the kind of a decision.
type Verdict uint8

// The verdicts, in the order in which refusals are looked for.
const (
	Granted Verdict = iota + 1
	Stale           // the key's control is not the request's
	Full            // a limit has no room
	Capped          // a ceiling is reached; only its author knows until when
	Busy            // every lease is held
)

// A Decision answers a Request.
type Decision struct {
	Verdict Verdict
	// Wait is the time until a Full key has room, or until the first lease of a
	// Busy key expires.
	Wait time.Duration
	// Limit indexes the limit that refuses longest, or after a grant the one with
	// least left. Remaining is what it has left, and Reset the time until it has
	// more. All are zero if no limit was consulted.
	Limit     int
	Remaining int64
	Reset     time.Duration
	// At is the time of the decision, on the clock that counts.
	At Instant
	// ClockOffset is how far the store's own clock is ahead of At, where the caller's
	// clock counts and is known to be wrong. See [Decision.StoreTime].
	ClockOffset time.Duration
	// Control is the key's control, if the verdict is Stale.
	Control string
	// State is the state after the decision, if asked for. It is the caller's own.
	State *State
	// Saved, if set, waits until a grant would survive a crash. Call it before
	// acting on the grant; other requests need not wait for it.
	Saved func(context.Context) error
}

// StoreTime is the time of the decision on a clock that all of the store's users
// share. An end that one worker writes into a control for others is reckoned by it.
func (d *Decision) StoreTime() Instant { return d.At.Add(d.ClockOffset) }

// A Settlement ends a grant.
type Settlement struct {
	// Grant is the request that was granted, and At its [Decision.At]. If it had
	// a lease, the settlement counts only while that lease is there, and so is
	// safe to repeat. Without a lease it must be sent at most once.
	Grant Request
	At    Instant
	// Unsent gives back all that the grant spent: the call was never made.
	Unsent bool
	// Actual, if set, is what the call turned out to cost against each limit.
	Actual []int64
	// Latency, if set, replaces [State.Latency].
	Latency time.Duration
}

// Correction is the change, up or down, to what was spent against limit i.
func (s *Settlement) Correction(i int) int64 {
	switch {
	case s.Unsent:
		return -s.Grant.CostOf(i)
	case s.Actual != nil:
		return s.Actual[i] - s.Grant.CostOf(i)
	}
	return 0
}

// Rewind is how much sooner a credit makes limit i's bucket full again.
func (s *Settlement) Rewind(i int, now Instant) time.Duration {
	return max(0, s.Grant.Limits[i].Refill(-s.Correction(i))-s.lostRefill(now))
}

// lostRefill is the refill that an unsent grant cannot give back: the bucket may have
// filled since, and would have overflowed without it.
func (s *Settlement) lostRefill(now Instant) time.Duration {
	if !s.Unsent {
		return 0
	}
	return max(0, now.Sub(s.At))
}

// An Amendment changes a key's control From one value To another, and keeps
// the key at least Until then.
type Amendment struct {
	From, To string
	Until    Instant
}

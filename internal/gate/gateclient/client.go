package gateclient

import (
	"context"
	"errors"
	"fmt"
	"sync/atomic"
	"time"
	"weak"

	"github.com/sluice/sluice/internal/gate"
	"github.com/sluice/sluice/internal/gate/memgate"
)

// idleSweep is how often a memory store with no callers drops idle keys.
const idleSweep = 10 * time.Second

// ErrDown is wrapped by every error that is the store's and not the caller's.
var ErrDown = errors.New("the limit store is unavailable")

// Options configure a [Client].
type Options struct {
	// Store is the shared store. If it is nil the client has a memory store of its
	// own, which holds at most MaxKeys if that is set.
	Store   gate.Store
	MaxKeys int
	// Prefix begins every key in a shared store.
	Prefix string
	// Timeout bounds each call to a shared store.
	Timeout time.Duration
	// OnError, if set, is called with the error of each call to the store that fails.
	OnError func(error)
}

// A Client is one user of a store.
type Client struct {
	memory   *memgate.Store // nil if the store is shared
	clock    clock
	options  Options
	health   health
	controls controlCache // used only with a shared store
	releases pendingReleases
	// storeOffset is a time.Duration: how far a shared store's clock was ahead of the
	// steady one at the last decision.
	storeOffset atomic.Int64
}

// NewClient returns a client. It needs no closing.
func NewClient(options Options) *Client {
	c := &Client{options: options}
	c.clock.init()
	if options.Store != nil {
		c.controls = newControlCache()
		return c
	}
	c.memory = memgate.NewBounded(options.MaxKeys)
	c.options.Store = c.memory
	sweepWhileUsed(weak.Make(c))
	return c
}

// sweepWhileUsed sweeps the memory store on a timer, until the client is garbage
// collected.
func sweepWhileUsed(client weak.Pointer[Client]) {
	time.AfterFunc(idleSweep, func() {
		c := client.Value()
		if c != nil {
			c.memory.Sweep(c.clock.steady())
			sweepWhileUsed(client)
		}
	})
}

// Now estimates [gate.Decision.StoreTime] from the last decision, and errs early.
// Neither a wrong wall clock nor a step of it changes the estimate.
func (c *Client) Now() gate.Instant {
	return c.clock.steady().Add(time.Duration(c.storeOffset.Load()))
}

// WallTime converts an instant on the clock of [Client.Now], to show it to people.
func (c *Client) WallTime(at gate.Instant) time.Time {
	if c.memory == nil {
		return at.Time()
	}
	_, wallOffset := c.clock.read()
	return at.Add(wallOffset).Time()
}

// isShared reports whether other processes may use the same keys.
func (c *Client) isShared() bool { return c.memory == nil }

// PrepareLimits readies prepared limits for the store, in place and before their first
// use, or says why it cannot hold them.
func (c *Client) PrepareLimits(limits []gate.Limit, concurrency int) error {
	if c.memory != nil {
		gate.MakeExact(limits)
	}
	return c.options.Store.Check(limits, concurrency)
}

// Peek is [gate.Peeker.Peek], for any store.
func (c *Client) Peek(key string, req gate.Request) (decision gate.Decision) {
	if c.memory != nil {
		return c.memory.Peek(compact(key), req, c.clock.steady())
	}
	if store, ok := c.options.Store.(gate.Peeker); ok {
		decision = store.Peek(c.sharedKey(key), req, c.clock.wall())
	}
	return decision
}

// Control returns the control that the key was last seen to have. Sending it with a
// request saves the round trip of a Stale refusal.
func (c *Client) Control(key string) string {
	if c.memory != nil {
		return ""
	}
	return c.controls.get(c.sharedKey(key))
}

// Acquire is [gate.Store.Acquire], but fills in decision instead of returning one.
// After an error, do not ask for the same lease again: it may have been granted, and
// is released in the background.
func (c *Client) Acquire(ctx context.Context, decision *gate.Decision, key string, req *gate.Request) error {
	if c.memory == nil {
		return c.acquireShared(ctx, decision, key, req)
	}
	// Memory runs on the steady clock, so that a step of the wall clock neither frees
	// quota nor withholds it.
	now, wallOffset := c.clock.read()
	if wallOffset == 0 {
		c.memory.AcquireInto(decision, compact(key), req, now)
		return nil
	}
	aligned := *req
	aligned.WallOffset = wallOffset
	c.memory.AcquireInto(decision, compact(key), &aligned, now)
	return nil
}

func (c *Client) acquireShared(ctx context.Context, result *gate.Decision, key string, req *gate.Request) error {
	return c.call(ctx, key, func(ctx context.Context, name string, now gate.Instant) error {
		decision, err := c.options.Store.Acquire(ctx, name, *req, now)
		if err == nil && decision.WaitSaved != nil {
			err = decision.WaitSaved(ctx)
		}
		if err != nil {
			c.releaseLater(key, gate.Settlement{Grant: *req})
			return err
		}

		*result = decision
		offset := decision.StoreTime().Sub(c.clock.steady())
		c.storeOffset.Store(int64(offset))
		if decision.Verdict == gate.Stale {
			c.controls.set(name, decision.Control)
		}
		return nil
	})
}

// Settle is [gate.Store.Settle]. It is tried even if ctx has ended, since a call
// that was cancelled must release its lease too. A settlement that fails is tried
// again in the background, if it has a lease.
func (c *Client) Settle(ctx context.Context, key string, settlement gate.Settlement) error {
	if c.memory != nil {
		now, wallOffset := c.clock.read()
		settlement.Grant.WallOffset = wallOffset
		return c.memory.Settle(ctx, compact(key), settlement, now)
	}
	err := c.settleShared(context.WithoutCancel(ctx), key, settlement)
	if err != nil {
		c.releaseLater(key, settlement)
	}
	return err
}

func (c *Client) settleShared(ctx context.Context, key string, settlement gate.Settlement) error {
	return c.call(ctx, key, func(ctx context.Context, name string, now gate.Instant) error {
		return c.options.Store.Settle(ctx, name, settlement, now)
	})
}

// Amend is [gate.Store.Amend].
func (c *Client) Amend(ctx context.Context, key string, amendment gate.Amendment) (control string, err error) {
	err = c.call(ctx, key, func(ctx context.Context, name string, now gate.Instant) (err error) {
		control, err = c.options.Store.Amend(ctx, name, amendment, now)
		if err == nil && c.isShared() {
			c.controls.set(name, control)
		}
		return err
	})
	return control, err
}

// call runs do with the key's name in the store and the time to decide by. For a
// shared store it adds the timeout, fails fast during an outage, and wraps the
// store's errors in [ErrDown].
func (c *Client) call(ctx context.Context, key string, do func(context.Context, string, gate.Instant) error) error {
	now, wallOffset := c.clock.read()
	if c.memory != nil {
		return do(ctx, compact(key), now)
	}
	if err := ctx.Err(); err != nil {
		return err
	}
	if err := c.health.allow(now); err != nil {
		return err
	}

	bounded, cancel := context.WithTimeout(ctx, c.options.Timeout)
	defer cancel()
	err := do(bounded, c.sharedKey(key), now.Add(wallOffset))
	if err == nil {
		c.health.recordSuccess()
		return nil
	}
	if err := contextErr(ctx); err != nil {
		return err // the caller gave up, which says nothing about the store
	}

	err = fmt.Errorf("%w: %w", ErrDown, err)
	c.health.recordFailure(err, c.clock.steady())
	if c.options.OnError != nil {
		c.options.OnError(err)
	}
	return err
}

// contextErr is ctx.Err, except that a socket's deadline can pass just before the
// context's own timer fires.
func contextErr(ctx context.Context) error {
	deadline, ok := ctx.Deadline()
	if ok && ctx.Err() == nil && !time.Now().Before(deadline) {
		return context.DeadlineExceeded
	}
	return ctx.Err()
}

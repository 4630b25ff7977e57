package gateclient

import (
	"context"
	"crypto/sha256"
	"encoding/base64"
	"errors"
	"fmt"
	"strings"
	"sync/atomic"
	"time"
	"unicode/utf8"
	"weak"

	"github.com/sluice/sluice/internal/gate"
	"github.com/sluice/sluice/internal/gate/memgate"
)

const (
	// maxKeyBytes is the longest key that is stored as it is. Keys may come from
	// strangers, so a bound on their number is no bound on memory without this.
	maxKeyBytes = 96
	// idleSweep is how often a memory store with no callers drops idle keys.
	idleSweep = 10 * time.Second
)

// ErrDown is wrapped by every error that is the store's and not the caller's.
var ErrDown = errors.New("the limit store is unavailable")

// Options configure a [Client].
type Options struct {
	// Store is the shared store. Nil is memory of the client's own, which holds
	// at most MaxKeys if that is set.
	Store   gate.Store
	MaxKeys int
	// Prefix begins every key in a shared store.
	Prefix string
	// Timeout bounds each call to a shared store.
	Timeout time.Duration
	// OnError, if set, is told of each call to the store that failed.
	OnError func(error)
}

// A Client is one user of a store.
type Client struct {
	memory   *memgate.Store // nil if the store is shared
	clock    clock
	options  Options
	health   health
	controls controlCache
	releases pendingReleases
	// storeOffset is a time.Duration: how far a shared store's clock was ahead of the
	// steady one at the last decision.
	storeOffset atomic.Int64
}

// NewClient returns a client. It needs no closing.
func NewClient(options Options) *Client {
	c := &Client{options: options}
	c.clock.init()
	if options.Store == nil {
		c.memory = memgate.NewBounded(options.MaxKeys)
		c.options.Store = c.memory
		sweepWhileUsed(weak.Make(c))
	}
	return c
}

// sweepWhileUsed keeps a timer going until the client is garbage.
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

// Shared reports whether other processes may use the same keys.
func (c *Client) Shared() bool { return c.memory == nil }

// Adopt readies prepared limits for the store, in place and before their first
// use, or says why it cannot hold them.
func (c *Client) Adopt(limits []gate.Limit, concurrency int) error {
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

// Control is a guess at the key's control that saves a Stale round trip.
func (c *Client) Control(key string) string {
	if c.memory != nil {
		return ""
	}
	return c.controls.get(c.sharedKey(key))
}

// Acquire is [gate.Store.Acquire], with the decision in d. After an error, do not ask
// for r's lease again: it may have been granted, and is handed back in the background.
func (c *Client) Acquire(ctx context.Context, decision *gate.Decision, key string, req *gate.Request) error {
	if c.memory == nil {
		return c.acquireShared(ctx, decision, key, req)
	}
	// Memory runs on the steady clock, so that a step neither frees nor holds quota.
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

func (c *Client) acquireShared(ctx context.Context, d *gate.Decision, key string, req *gate.Request) error {
	return c.call(ctx, key, func(ctx context.Context, name string, now gate.Instant) error {
		decision, err := c.options.Store.Acquire(ctx, name, *req, now)
		if err == nil && decision.Saved != nil {
			err = decision.Saved(ctx)
		}
		if err != nil {
			c.releaseLater(key, gate.Settlement{Grant: *req})
			return err
		}
		*d = decision
		c.storeOffset.Store(int64(d.StoreTime().Sub(c.clock.steady())))
		if d.Verdict == gate.Stale {
			c.controls.set(name, d.Control)
		}
		return nil
	})
}

// Settle is [gate.Store.Settle]. It is tried even if ctx has ended, since a call
// that was cancelled must hand back its lease too. If it fails, one that has a lease
// is tried again in the background.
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
		if err == nil && c.Shared() {
			c.controls.set(name, control)
		}
		return err
	})
	return control, err
}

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
		return err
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

// sharedKey is the key in a shared store, which may insist on UTF-8.
func (c *Client) sharedKey(key string) string {
	if !utf8.ValidString(key) {
		return c.options.Prefix + digest(key)
	}
	return c.options.Prefix + compact(key)
}

func compact(key string) string {
	if len(key) > maxKeyBytes || strings.HasPrefix(key, "#") {
		return digest(key)
	}
	return key
}

// digest stands in for a key. No key that is kept as it is begins with "#".
func digest(key string) string {
	sum := sha256.Sum256([]byte(key))
	return "#" + base64.RawURLEncoding.EncodeToString(sum[:24])
}

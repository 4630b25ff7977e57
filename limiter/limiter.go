package limiter

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"slices"
	"sync/atomic"
	"time"

	"github.com/sluice/sluice/internal/gate"
	"github.com/sluice/sluice/internal/gate/gateclient"
)

const (
	// busyRetry is the RetryAfter of a Busy refusal.
	busyRetry = 100 * time.Millisecond
	// leaseIDLength gives 60 random bits: unique among a key's open leases, and
	// short, since DynamoDB bills by an item's size.
	leaseIDLength = 12
)

// A Limiter grants permits for any number of keys, each with a quota of its own.
// It is safe for concurrent use and needs no closing.
type Limiter struct {
	limits []Limit
	// onlyCalls says that no limit counts a named cost.
	onlyCalls bool
	// baseRequest is for one call, with no lease. Every other request starts as a copy of it.
	baseRequest gate.Request
	grace       time.Duration
	client      *gateclient.Client
	lines       *lines

	// failOpen and localShare say what happens while the store is down; see [Fallback].
	failOpen   bool
	localShare *Limiter
	degraded   atomic.Uint64
}

// New returns a limiter, or says what is wrong with c, including any limit that
// its store cannot hold. It makes no call to the store.
func New(c Config) (*Limiter, error) {
	l, err := build(c)
	if err != nil {
		return nil, fmt.Errorf("limiter: %w", err)
	}
	return l, nil
}

func build(c Config) (*Limiter, error) {
	if err := c.check(); err != nil {
		return nil, err
	}
	l := &Limiter{
		limits:    slices.Clone(c.Limits),
		onlyCalls: true,
		lines:     new(lines),
		failOpen:  c.WhenDown.open,
	}

	limits := make([]gate.Limit, len(c.Limits))
	for i, limit := range c.Limits {
		limits[i] = limit.gate()
		if limit.Counts != "" {
			l.onlyCalls = false
		}
	}
	limits, err := gate.Prepare(limits...)
	if err != nil {
		return nil, err
	}
	l.baseRequest = gate.Request{Limits: limits, Cost: 1, Margin: c.Margin, Concurrency: c.Concurrency}
	if c.Concurrency > 0 {
		l.baseRequest.LeaseFor = cmp.Or(c.Lease, defaultLease)
		l.grace = cmp.Or(c.Grace, defaultGrace)
	}

	l.client = gateclient.NewClient(gateclient.Options{
		Store:   c.Store.gate(),
		MaxKeys: c.MaxKeys,
		Prefix:  "lib:" + c.Name + ":",
		Timeout: cmp.Or(c.StoreTimeout, defaultStoreTimeout),
		OnError: c.OnStoreError,
	})
	if c.WhenDown.share && c.Store != nil {
		l.localShare, err = build(c.localShare())
		if err != nil {
			return nil, fmt.Errorf("the local share: %w", err)
		}
		l.localShare.lines = l.lines // its permits wake this limiter's waiters
	}
	return l, l.client.PrepareLimits(limits, c.Concurrency)
}

// Allow asks for a permit now, and spends nothing unless it is granted. A refusal
// is not an error. The error is for a mistaken cost, for a ctx that ended while
// the store was needed, and for a store that is down under [FailClosed].
func (l *Limiter) Allow(ctx context.Context, key string, costs ...Cost) (p Permit, err error) {
	if len(costs) == 0 && l.baseRequest.Concurrency == 0 {
		// The usual case needs no request of its own.
		err = l.acquire(ctx, &p, key, &l.baseRequest)
		return p, err
	}
	r, err := l.newRequest(costs)
	if err != nil {
		return p, err
	}
	err = l.acquire(ctx, &p, key, &r)
	return p, err
}

// Degraded counts the answers that [Config.WhenDown] has decided so far.
func (l *Limiter) Degraded() uint64 { return l.degraded.Load() }

func (l *Limiter) newRequest(costs []Cost) (r gate.Request, err error) {
	r = l.baseRequest
	if r.Concurrency > 0 {
		r.Lease = newLeaseID()
	}
	if len(costs) > 0 {
		err = l.setCosts(&r, costs)
	}
	return r, err
}

func newLeaseID() string { return rand.Text()[:leaseIDLength] }

// acquire decides r, and writes the answer to p, which must be zero.
func (l *Limiter) acquire(ctx context.Context, p *Permit, key string, r *gate.Request) error {
	control := l.client.Control(key)
	if control != "" {
		return l.acquireWithControl(ctx, p, key, *r, control)
	}
	var d gate.Decision
	if err := l.client.Acquire(ctx, &d, key, r); err != nil {
		return l.fallBack(ctx, p, key, r, err)
	}
	if d.Verdict == gate.Stale {
		return l.acquireWithControl(ctx, p, key, *r, d.Control)
	}
	l.fillPermit(p, key, r, &d)
	return nil
}

// fillPermit writes the store's decision on r to p.
func (l *Limiter) fillPermit(p *Permit, key string, r *gate.Request, d *gate.Decision) {
	p.limiter = l
	p.limit = d.Limit
	p.Remaining = d.Remaining
	p.Reset = d.Reset
	switch d.Verdict {
	case gate.Granted:
		p.Granted = true
		p.open = true
		p.key = key
		p.at = d.At
		p.cost = r.Cost
		p.costs = r.Costs
		p.lease = r.Lease
	case gate.Busy:
		p.Refusal = Busy
		p.RetryAfter = min(d.Wait, busyRetry)
	default:
		p.Refusal = OverLimit
		p.RetryAfter = d.Wait
	}
}

// fallBack answers r as [Config.WhenDown] says, if err means that the store is down.
func (l *Limiter) fallBack(ctx context.Context, p *Permit, key string, r *gate.Request, err error) error {
	if !errors.Is(err, ErrStoreDown) {
		return err
	}
	l.degraded.Add(1)
	p.Degraded = true
	switch {
	case l.failOpen:
		p.Granted = true
		return nil
	case l.localShare == nil:
		p.Refusal = StoreDown
		p.RetryAfter = gateclient.ProbeEvery
		return err
	}

	local := l.localShare.baseRequest
	local.Cost = r.Cost
	local.Costs = r.Costs
	local.Lease = r.Lease
	local.DescribeAll = r.DescribeAll
	for i := range local.Limits {
		if local.CostOf(i) > local.Limits[i].Capacity() { // only the store can grant this much
			p.Refusal = StoreDown
			p.RetryAfter = gateclient.ProbeEvery
			return nil
		}
	}
	return l.localShare.acquire(ctx, p, key, &local)
}

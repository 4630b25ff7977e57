package tiergate

import (
	"cmp"
	"context"
	"slices"
	"sync/atomic"
	"time"

	"github.com/sluice/sluice/internal/gate"
)

// giveBackTimeout bounds the return of a block that no caller is waiting for.
const giveBackTimeout = 5 * time.Second

// unseen stands in for a state that is not known. It is never written.
var unseen gate.State

// A quotaCache is this process's dealings with the back store for one key. Its times
// are the front store's.
type quotaCache struct {
	back gate.Store
	key  string
	// seen is the back store's state as last seen. It is never modified.
	seen   atomic.Pointer[gate.State]
	leases openLeases

	// turn is a lock that a context can give up on. It guards pace and block.
	turn    chan struct{}
	waiting atomic.Int64
	pace    pace
	block   *block
}

func (p *quotaCache) lock(ctx context.Context) error {
	p.waiting.Add(1)
	defer p.waiting.Add(-1)
	select {
	case p.turn <- struct{}{}:
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

func (p *quotaCache) unlock() { <-p.turn }

// cover pays for r, which has Costs against long limits only.
func (p *quotaCache) cover(ctx context.Context, r *gate.Request, at gate.Instant) (gate.Decision, error) {
	if err := p.lock(ctx); err != nil {
		return gate.Decision{}, err
	}
	defer p.unlock()
	d := gate.Decision{Verdict: gate.Granted, At: at}
	if !p.leases.covers(r.Lease, at) {
		if !p.block.pay(r, at) {
			var err error
			d, err = p.draw(ctx, r, at)
			if err != nil || d.Verdict != gate.Granted {
				return d, err
			}
		}
		p.pace.count(at)
		p.leases.open(r, at)
	}
	cmp.Or(p.seen.Load(), &unseen).Describe(&d, r)
	if p.block != nil && p.block.fits(r) {
		d.Remaining += p.block.left[d.Limit]
	}
	return d, nil
}

// draw takes r from the back store, with a new block if the key is busy.
func (p *quotaCache) draw(ctx context.Context, r *gate.Request, at gate.Instant) (gate.Decision, error) {
	if err := p.giveBack(ctx); err != nil {
		return gate.Decision{}, err
	}
	b := planBlock(r, p.seen.Load(), p.pace.spare(at)+p.waiting.Load(), at)
	if b != nil {
		d, err := p.take(ctx, b.grant, at)
		if err != nil {
			return d, err
		}
		if d.Verdict == gate.Granted {
			b.at, p.block = d.At, b
			b.timer = time.AfterFunc(blockLife, func() { p.expire(b) })
			return d, nil
		}
	}
	return p.take(ctx, *r, at)
}

// take spends r in the back store, under whatever control the key has there.
func (p *quotaCache) take(ctx context.Context, r gate.Request, at gate.Instant) (gate.Decision, error) {
	r.Lease = ""
	r.Concurrency = 0
	r.Report = true
	for range maxRounds {
		seen := p.seen.Load()
		if seen != nil && seen.Writes != 0 {
			r.Control = seen.Control
		}
		d, err := p.back.Acquire(ctx, p.key, r, at)
		if err == nil && d.Saved != nil {
			err = d.Saved(ctx)
		}
		if err != nil {
			return gate.Decision{}, err
		}
		p.seen.Store(d.State)
		if d.Verdict != gate.Stale {
			d.State = nil
			d.Saved = nil
			return d, nil
		}
	}
	return gate.Decision{}, errContended
}

// correct applies a settlement's changes to the long limits.
//
// A credit goes to the bucket of the call's own date. Its block may have been
// dated into the next one, which then holds other calls for longer: that is safe.
func (p *quotaCache) correct(ctx context.Context, end *gate.Settlement, changes []int64, now gate.Instant) error {
	if err := p.lock(ctx); err != nil {
		return err
	}
	defer p.unlock()
	if p.block.absorb(end, changes, now) {
		return nil
	}
	long := gate.Settlement{Grant: end.Grant, At: end.At, Unsent: end.Unsent}
	long.Grant.Lease = ""
	long.Grant.Costs = make([]int64, len(changes))
	for i, change := range changes {
		long.Grant.Costs[i] = max(0, -change)
		long.Actual = append(long.Actual, max(0, change))
	}
	return p.settle(ctx, long, now)
}

func (p *quotaCache) settle(ctx context.Context, end gate.Settlement, now gate.Instant) error {
	if err := p.back.Settle(ctx, p.key, end, now); err != nil {
		return err
	}
	seen := p.seen.Load()
	if seen != nil {
		after := seen.Clone()
		after.Settle(&end, now)
		after.Writes = seen.Writes // a guess must not pass for the stored state
		p.seen.CompareAndSwap(seen, after)
	}
	return nil
}

// giveBack returns what is left of the block. It tries once: a second credit for
// the same quota would break the limit.
func (p *quotaCache) giveBack(ctx context.Context) error {
	b := p.block
	if b == nil {
		return nil
	}
	p.block = nil
	b.timer.Stop()
	if slices.Max(b.left) == 0 {
		return nil
	}
	unused := b.grant
	unused.Costs = b.left
	return p.settle(ctx, gate.Settlement{Grant: unused, At: b.at, Unsent: true}, b.at)
}

func (p *quotaCache) empty(ctx context.Context) error {
	if err := p.lock(ctx); err != nil {
		return err
	}
	defer p.unlock()
	return p.giveBack(ctx)
}

// expire gives back b, unless a later draw already has.
func (p *quotaCache) expire(b *block) {
	ctx, cancel := context.WithTimeout(context.Background(), giveBackTimeout)
	defer cancel()
	if p.lock(ctx) != nil {
		return
	}
	defer p.unlock()
	if p.block == b {
		_ = p.giveBack(ctx) // the quota goes unused, and there is nobody to tell
	}
}

package tiergate

import (
	"cmp"
	"context"
	"slices"
	"sync/atomic"
	"time"

	"github.com/sluice/sluice/internal/gate"
)

// releaseTimeout bounds the return of a block that no caller is waiting for.
const releaseTimeout = 5 * time.Second

// emptyState stands in for a state that is not known. It is never written.
var emptyState gate.State

// A quotaCache is this process's dealings with the back store for one key. Its times
// are the front store's.
type quotaCache struct {
	back gate.Store
	key  string
	// snapshot is the back store's state as last seen. It is never modified.
	snapshot atomic.Pointer[gate.State]
	leases   openLeases

	// semaphore is a lock that a context can give up on. It guards pace and block.
	semaphore chan struct{}
	waiting   atomic.Int64
	rate      callRate
	block     *block
}

func (p *quotaCache) lock(ctx context.Context) error {
	p.waiting.Add(1)
	defer p.waiting.Add(-1)
	select {
	case p.semaphore <- struct{}{}:
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

func (p *quotaCache) unlock() { <-p.semaphore }

// cover pays for r, which has Costs against long limits only.
func (p *quotaCache) cover(ctx context.Context, req *gate.Request, at gate.Instant) (gate.Decision, error) {
	if err := p.lock(ctx); err != nil {
		return gate.Decision{}, err
	}
	defer p.unlock()
	decision := gate.Decision{Verdict: gate.Granted, At: at}
	if !p.leases.covers(req.Lease, at) {
		if !p.block.pay(req, at) {
			var err error
			decision, err = p.refill(ctx, req, at)
			if err != nil || decision.Verdict != gate.Granted {
				return decision, err
			}
		}
		p.rate.count(at)
		p.leases.open(req, at)
	}
	cmp.Or(p.snapshot.Load(), &emptyState).Describe(&decision, req)
	if p.block != nil && p.block.fits(req) {
		decision.Remaining += p.block.left[decision.Limit]
	}
	return decision, nil
}

// refill takes r from the back store, with a new block if the key is busy.
func (p *quotaCache) refill(ctx context.Context, req *gate.Request, at gate.Instant) (gate.Decision, error) {
	if err := p.releaseBlock(ctx); err != nil {
		return gate.Decision{}, err
	}
	b := planBlock(req, p.snapshot.Load(), p.rate.spare(at)+p.waiting.Load(), at)
	if b != nil {
		decision, err := p.acquire(ctx, b.grant, at)
		if err != nil {
			return decision, err
		}
		if decision.Verdict == gate.Granted {
			b.at, p.block = decision.At, b
			b.timer = time.AfterFunc(blockLife, func() { p.expire(b) })
			return decision, nil
		}
	}
	return p.acquire(ctx, *req, at)
}

// acquire spends r in the back store, under whatever control the key has there.
func (p *quotaCache) acquire(ctx context.Context, req gate.Request, at gate.Instant) (gate.Decision, error) {
	req.Lease = ""
	req.Concurrency = 0
	req.Report = true
	for range maxAttempts {
		seen := p.snapshot.Load()
		if seen != nil && seen.Writes != 0 {
			req.Control = seen.Control
		}
		decision, err := p.back.Acquire(ctx, p.key, req, at)
		if err == nil && decision.Saved != nil {
			err = decision.Saved(ctx)
		}
		if err != nil {
			return gate.Decision{}, err
		}
		p.snapshot.Store(decision.State)
		if decision.Verdict != gate.Stale {
			decision.State = nil
			decision.Saved = nil
			return decision, nil
		}
	}
	return gate.Decision{}, errContended
}

// correct applies a settlement's changes to the long limits.
//
// A credit goes to the bucket of the call's own date. Its block may have been
// dated into the next one, which then holds other calls for longer: that is safe.
func (p *quotaCache) correct(ctx context.Context, settlement *gate.Settlement, changes []int64, now gate.Instant) error {
	if err := p.lock(ctx); err != nil {
		return err
	}
	defer p.unlock()
	if p.block.absorb(settlement, changes, now) {
		return nil
	}
	long := gate.Settlement{Grant: settlement.Grant, At: settlement.At, Unsent: settlement.Unsent}
	long.Grant.Lease = ""
	long.Grant.Costs = make([]int64, len(changes))
	for i, change := range changes {
		long.Grant.Costs[i] = max(0, -change)
		long.Actual = append(long.Actual, max(0, change))
	}
	return p.settle(ctx, long, now)
}

func (p *quotaCache) settle(ctx context.Context, settlement gate.Settlement, now gate.Instant) error {
	if err := p.back.Settle(ctx, p.key, settlement, now); err != nil {
		return err
	}
	seen := p.snapshot.Load()
	if seen != nil {
		after := seen.Clone()
		after.Settle(&settlement, now)
		after.Writes = seen.Writes // a guess must not pass for the stored state
		p.snapshot.CompareAndSwap(seen, after)
	}
	return nil
}

// releaseBlock returns what is left of the block. It tries once: a second credit for
// the same quota would break the limit.
func (p *quotaCache) releaseBlock(ctx context.Context) error {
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

func (p *quotaCache) flush(ctx context.Context) error {
	if err := p.lock(ctx); err != nil {
		return err
	}
	defer p.unlock()
	return p.releaseBlock(ctx)
}

// expire gives back b, unless a later draw already has.
func (p *quotaCache) expire(b *block) {
	ctx, cancel := context.WithTimeout(context.Background(), releaseTimeout)
	defer cancel()
	if p.lock(ctx) != nil {
		return
	}
	defer p.unlock()
	if p.block == b {
		_ = p.releaseBlock(ctx) // the quota goes unused, and there is nobody to tell
	}
}

package tiergate

import (
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/sluice/sluice/internal/gate"
)

const (
	// blockLife is how long a block may be used, and so how far ahead it is dated.
	blockLife = time.Second
	// minBlockRate is the calls in a blockLife below which each call draws only its own
	// cost, so that a worker that makes a few calls and ends wastes nothing.
	minBlockRate = 32
	// rateShare sizes a block as this fraction of the recent calls. That is the
	// most that a killed process wastes.
	rateShare = 8
	// quotaShare keeps a block under this fraction of what a limit has left, so that
	// blocks shrink to nothing before they can starve another worker.
	quotaShare = 32
)

// A block is quota that was drawn ahead of its calls. A nil block pays nothing.
type block struct {
	// grant is what the back store granted at that instant.
	grant gate.Request
	at    gate.Instant
	left  []int64
	timer *time.Timer
}

// planBlock returns a block that pays for r and for up to spare calls like it, or
// nil if r should be drawn alone.
func planBlock(req *gate.Request, seen *gate.State, spare int64, at gate.Instant) *block {
	if seen == nil {
		return nil
	}
	for i, cost := range req.Costs {
		limit := &req.Limits[i]
		switch {
		case cost == 0:
		case limit.Algorithm.Refills():
			return nil // it would refill while the block waits, and then admit both
		default:
			spare = min(spare, (limit.Quota(false)-seen.Meter(limit.Meter).Used(limit, at)-cost)/quotaShare/cost)
		}
	}
	if spare <= 0 {
		return nil
	}
	// Any request may use a block, so it is never drawn from the reserve.
	b := &block{grant: gate.Request{Limits: req.Limits, Margin: req.Margin, Lead: req.Lead + blockLife, Control: req.Control}}
	for _, cost := range req.Costs {
		b.grant.Costs = append(b.grant.Costs, (1+spare)*cost)
		b.left = append(b.left, spare*cost)
	}
	return b
}

func (b *block) fits(req *gate.Request) bool {
	return req.Margin == b.grant.Margin && slices.Equal(req.Limits, b.grant.Limits)
}

// serves reports whether the block is dated no earlier than a call of r's at at.
func (b *block) serves(req *gate.Request, at gate.Instant) bool {
	return b != nil && at.Add(req.Lead) <= b.at.Add(b.grant.Lead) && b.fits(req)
}

// spend takes all the amounts from what is left, or none.
func (b *block) spend(amounts []int64) bool {
	for i, amount := range amounts {
		if amount > b.left[i] {
			return false
		}
	}
	for i, amount := range amounts {
		b.left[i] -= amount
	}
	return true
}

func (b *block) pay(req *gate.Request, at gate.Instant) bool {
	return b.serves(req, at) && b.spend(req.Costs)
}

// absorb settles changes against the block, to save the back store a write. A
// credit qualifies if it would have gone to the block's own bucket.
func (b *block) absorb(settlement *gate.Settlement, changes []int64, now gate.Instant) bool {
	req := &settlement.Grant
	if !b.serves(req, now) {
		return false
	}
	for i, change := range changes {
		limit := &req.Limits[i]
		if change < 0 && (b.grant.Costs[i] == 0 ||
			limit.Expiry(settlement.At.Add(req.Lead), req.Margin) != limit.Expiry(b.at.Add(b.grant.Lead), req.Margin)) {
			return false
		}
	}
	return b.spend(changes)
}

// A callRate counts calls in the current span of blockLife and in the one before.
type callRate struct {
	span              gate.Instant
	current, previous int64
}

func (p *callRate) advance(at gate.Instant) {
	span := at / gate.Instant(0).Add(blockLife)
	switch {
	case span == p.span+1:
		*p = callRate{span: span, previous: p.current}
	case span > p.span:
		*p = callRate{span: span}
	}
}

func (p *callRate) count(at gate.Instant) {
	p.advance(at)
	p.current++
}

// spare is how many calls are worth drawing ahead.
func (p *callRate) spare(at gate.Instant) int64 {
	p.advance(at)
	recent := max(p.current, p.previous)
	if recent >= minBlockRate {
		return recent / rateShare
	}
	return 0
}

// openLeases are the leases that this process has covered and not settled. They
// make a repeated request or settlement count once in the back store.
type openLeases struct {
	mu    sync.Mutex
	until map[string]gate.Instant
	// sweepAt is the size at which expired leases are next dropped.
	sweepAt int
}

func (o *openLeases) open(req *gate.Request, at gate.Instant) {
	if req.Lease == "" {
		return
	}
	o.mu.Lock()
	defer o.mu.Unlock()
	if o.until == nil {
		o.until = map[string]gate.Instant{}
	}
	if len(o.until) >= o.sweepAt {
		maps.DeleteFunc(o.until, func(_ string, until gate.Instant) bool { return until <= at })
		o.sweepAt = 2*len(o.until) + 1
	}
	o.until[req.Lease] = at.Add(req.LeaseFor)
}

// covers reports whether the lease was paid for and has not expired.
func (o *openLeases) covers(lease string, at gate.Instant) bool {
	o.mu.Lock()
	defer o.mu.Unlock()
	return o.until[lease] > at
}

// close reports whether the lease was open.
func (o *openLeases) close(lease string) bool {
	o.mu.Lock()
	defer o.mu.Unlock()
	_, open := o.until[lease]
	delete(o.until, lease)
	return open
}

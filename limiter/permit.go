package limiter

import (
	"context"
	"strconv"
	"time"

	"github.com/sluice/sluice/internal/gate"
)

// A Refusal is the reason why a [Permit] was not granted.
type Refusal uint8

// The refusals. A granted permit has none: its Refusal is zero.
const (
	OverLimit Refusal = iota + 1 // a limit has no room
	Busy                         // Concurrency permits are held
	Paused                       // see [Limiter.Pause]
	StoreDown                    // see [Config.WhenDown]
)

// String describes the refusal in a few words.
func (r Refusal) String() string {
	names := [...]string{"none", "over the limit", "busy", "paused", "store down"}
	if int(r) >= len(names) {
		return "refusal " + strconv.Itoa(int(r))
	}
	return names[r]
}

// A Permit is a [Limiter]'s answer.
//
// The first call of Release, Refund or Abandon ends a granted permit. After that,
// and on a refused permit, they do nothing, so it is always right to defer Release.
// End a permit through one variable, not through copies of it.
type Permit struct {
	// Granted says that the call may go now.
	Granted bool
	Refusal Refusal
	// Degraded says that the store was down, and [Config.WhenDown] decided.
	Degraded bool
	// RetryAfter is how long a refused caller should wait. For Busy it is a short
	// guess, since a permit may be released at any moment.
	RetryAfter time.Duration
	// Remaining is what is left of [Permit.Limit], and Reset the time until there
	// is more. Both are zero if there is no [Permit.Limit].
	Remaining int64
	Reset     time.Duration

	limiter *Limiter // nil if no limiter decided
	limit   int      // the index of [Permit.Limit]
	open    bool     // granted, and not yet ended

	// The rest describes the grant, for handing it back.
	key   string
	at    gate.Instant
	cost  int64
	costs []int64
	lease string
}

// Limit returns the limit that refused for longest or, failing that, the one
// with least left. It is the zero Limit if there is none.
func (p *Permit) Limit() Limit {
	if p.limiter == nil || len(p.limiter.limits) == 0 {
		return Limit{}
	}
	return p.limiter.limits[p.limit]
}

// Release says that the call is over, which frees its place under Concurrency.
// If the call turned out to cost more or less than was asked for, give the
// actual costs. With neither to do, Release is free and may be left out.
//
// It reaches the store even if ctx has ended. If the store fails, Release returns
// the error, and a place under Concurrency is freed once the store is back.
func (p *Permit) Release(ctx context.Context, actual ...Cost) error {
	if !p.open || (p.lease == "" && len(actual) == 0) {
		p.open = false
		return nil
	}

	end := p.settlement()
	var mistake error
	if len(actual) > 0 {
		end.Actual = make([]int64, len(end.Grant.Limits))
		for i := range end.Actual {
			end.Actual[i] = end.Grant.CostOf(i)
		}
		mistake = p.limiter.assignCosts(end.Actual, actual)
		if mistake != nil {
			end.Actual = nil // the lease goes back all the same
		}
	}
	if err := p.end(ctx, end); err != nil {
		return err
	}
	return mistake
}

// Refund is Release for a call that was never made: it also gives back what the
// permit spent.
func (p *Permit) Refund(ctx context.Context) error {
	if !p.open {
		return nil
	}
	end := p.settlement()
	end.Unsent = true
	return p.end(ctx, end)
}

// Abandon is Release for a call that timed out or was cancelled after it was sent.
// Its place under Concurrency stays taken for [Config.Grace] more.
func (p *Permit) Abandon(ctx context.Context) error {
	if !p.open || p.lease == "" {
		p.open = false
		return nil
	}
	// A short lease ends by itself, even if this process does so first.
	err := p.replaceLease(ctx, p.limiter.grace)
	if err != nil {
		later := *p
		time.AfterFunc(p.limiter.grace, func() { _ = later.Release(ctx) })
	}
	p.open = false
	return err
}

// replaceLease makes p's place end after d. No store changes a lease, so it takes
// a new one, whatever the concurrency, and then hands back the old one.
func (p *Permit) replaceLease(ctx context.Context, d time.Duration) error {
	client := p.limiter.client
	next := gate.Request{Lease: newLeaseID(), LeaseFor: d}
	for range maxControlChanges {
		var decision gate.Decision
		if err := client.Acquire(context.WithoutCancel(ctx), &decision, p.key, &next); err != nil {
			return err
		}
		if decision.Verdict == gate.Granted {
			_ = client.Settle(ctx, p.key, p.settlement()) // which is tried again if it fails
			p.lease = next.Lease
			return nil
		}
		next.Control = decision.Control // a pause does not stop a call that is under way
	}
	return errContended
}

func (p *Permit) settlement() gate.Settlement {
	grant := p.limiter.baseRequest
	grant.Cost = p.cost
	grant.Costs = p.costs
	grant.Lease = p.lease
	return gate.Settlement{Grant: grant, At: p.at}
}

func (p *Permit) end(ctx context.Context, s gate.Settlement) error {
	p.open = false
	defer p.limiter.lines.wake(p.key)
	return p.limiter.client.Settle(ctx, p.key, s)
}

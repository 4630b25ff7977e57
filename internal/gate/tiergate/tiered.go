// Package tiergate stacks stores: [Remember] puts memory in front of a shared
// store, and [New] a fast store in front of a durable one.
package tiergate

import (
	"context"
	"errors"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/sluice/sluice/internal/gate"
)

const (
	// longFrom is the span from which a limit is kept in the back store too.
	longFrom = time.Hour
	// maxQuotaCaches bounds memory. A lost purse still gives back its block.
	maxQuotaCaches = 10_000
	// maxRounds bounds the tries of one change when other workers keep making theirs.
	maxRounds = 8
	// frontTimeout is the most that a caller is kept past its deadline, if the
	// front store falls silent too.
	frontTimeout = time.Second
)

var errContended = errors.New("other workers keep changing the key in the back store")

// Store is a [gate.Store] in two tiers.
//
// The front store decides every request as if it were alone, and its clock
// counts. What it grants against a long limit must also be covered by quota that
// this process has drawn from the back store, under the same key and meter as a
// worker with only the back store uses. So long limits hold whatever the front
// store forgets, and across both kinds of worker.
//
// Leases and the control are the front store's alone. For long limits that has
// two costs, both on the safe side: a lease that another process asks for again
// is drawn again, and only the process that was granted a lease can credit it.
type Store struct {
	front, back gate.Store
	longFrom    time.Duration

	mu          sync.Mutex
	quotaCaches map[string]*quotaCache
}

// New returns a tiered store. It does not own front and back.
func New(front, back gate.Store) *Store {
	return &Store{front: front, back: back, longFrom: longFrom, quotaCaches: map[string]*quotaCache{}}
}

// Close gives back the quota that was drawn and not used. Call it before closing
// the back store. A process that lives on gives it back within a second anyway.
func (s *Store) Close() error {
	ctx, cancel := context.WithTimeout(context.Background(), giveBackTimeout)
	defer cancel()
	s.mu.Lock()
	quotaCaches := slices.Collect(maps.Values(s.quotaCaches))
	s.mu.Unlock()
	var first error
	for _, p := range quotaCaches {
		err := p.empty(ctx)
		if first == nil {
			first = err
		}
	}
	return first
}

// isLong reports whether forgetting l's spending would matter for long.
func (s *Store) isLong(l *gate.Limit) bool {
	if l.Tally {
		return false
	}
	switch l.Algorithm {
	case gate.TokenBucket:
		return l.Refill(l.Burst) >= s.longFrom
	case gate.LeakyBucket:
		return l.Refill(1) >= s.longFrom
	}
	return l.Period >= s.longFrom
}

// longPart returns amount(i) for each long limit and zero for the others, or nil
// if that is all zeros.
func (s *Store) longPart(limits []gate.Limit, amount func(i int) int64) []int64 {
	var part []int64
	for i := range limits {
		n := amount(i)
		if n != 0 && s.isLong(&limits[i]) {
			if part == nil {
				part = make([]int64, len(limits))
			}
			part[i] = n
		}
	}
	return part
}

// Acquire implements [gate.Store]. The front store goes first, so a request that it
// refuses never reaches the back store.
func (s *Store) Acquire(ctx context.Context, key string, r gate.Request, now gate.Instant) (gate.Decision, error) {
	d, err := s.front.Acquire(ctx, key, r, now)
	costs := s.longPart(r.Limits, r.CostOf)
	if err == nil && costs == nil && r.DescribeAll {
		return s.describeLong(ctx, key, &r, d)
	}
	if err != nil || costs == nil {
		return d, err
	}
	p := s.quotaCache(key)
	if d.Verdict == gate.Granted {
		long := r
		long.Costs = costs
		long.Ceilings = nil
		long.Report = false
		cover, err := p.cover(ctx, &long, d.At)
		if err != nil || cover.Verdict != gate.Granted {
			refund := gate.Settlement{Grant: r, At: d.At, Unsent: true}
			if err := errors.Join(err, s.settleFront(ctx, key, refund, now)); err != nil {
				return gate.Decision{}, err
			}
			if d.State != nil {
				d.State.Settle(&refund, d.At)
			}
			cover.At = d.At
			cover.ClockOffset = d.ClockOffset
			cover.State = d.State
			d = cover
		} else if cover.Remaining < d.Remaining {
			d.Limit = cover.Limit
			d.Remaining = cover.Remaining
			d.Reset = cover.Reset
		}
	}
	seen := p.seen.Load()
	if d.State != nil && seen != nil {
		combine(d.State, seen, d.At)
	}
	return d, nil
}

// describeLong corrects d by the long limits, of which the front store may have
// forgotten some spending. Blocks that are drawn and not yet used count as spent.
func (s *Store) describeLong(ctx context.Context, key string, r *gate.Request, d gate.Decision) (gate.Decision, error) {
	long := gate.Request{Limits: r.Limits, Urgent: r.Urgent}
	long.Costs = s.longPart(r.Limits, func(int) int64 { return 1 })
	if long.Costs == nil {
		return d, nil
	}
	state, err := s.back.Load(ctx, key, d.At)
	if err != nil {
		return gate.Decision{}, err
	}
	back := gate.Decision{At: d.At}
	state.Describe(&back, &long)
	if back.Remaining < d.Remaining {
		d.Limit = back.Limit
		d.Remaining = back.Remaining
		d.Reset = back.Reset
	}
	return d, nil
}

// Settle implements [gate.Store].
func (s *Store) Settle(ctx context.Context, key string, end gate.Settlement, now gate.Instant) error {
	r := &end.Grant
	changes := s.longPart(r.Limits, end.Correction)
	if changes == nil && (r.Lease == "" || s.longPart(r.Limits, r.CostOf) == nil) {
		return s.front.Settle(ctx, key, end, now)
	}
	p := s.quotaCache(key)
	if r.Lease != "" && !p.leases.close(r.Lease) && changes != nil {
		// This is a repeat, or another process's grant. Nothing could stop two
		// processes from both crediting it, so it can only be charged.
		state, err := s.front.Load(ctx, key, now)
		if err != nil {
			return err
		}
		changes = nil
		if state.Holds(r.Lease) {
			changes = s.longPart(r.Limits, func(i int) int64 { return max(0, end.Correction(i)) })
		}
	}
	var err error
	if changes != nil {
		err = p.correct(ctx, &end, changes, max(now, end.At))
	}
	return errors.Join(err, s.settleFront(ctx, key, end, now))
}

// settleFront outlives ctx, which a silent back store may have used up. Otherwise
// each try during that outage would spend the front store's quota, and hold a lease.
func (s *Store) settleFront(ctx context.Context, key string, end gate.Settlement, now gate.Instant) error {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), frontTimeout)
	defer cancel()
	return s.front.Settle(ctx, key, end, now)
}

// Amend implements [gate.Store].
func (s *Store) Amend(ctx context.Context, key string, a gate.Amendment, now gate.Instant) (string, error) {
	return s.front.Amend(ctx, key, a, now)
}

// Names implements [gate.Lister]. The front store has the keys with short limits,
// and may have forgotten some with long ones.
func (s *Store) Names(ctx context.Context, prefix string) ([]string, error) {
	front, err := gate.Names(ctx, s.front, prefix)
	if err != nil {
		return nil, err
	}
	back, err := gate.Names(ctx, s.back, prefix)
	if err != nil {
		return nil, err
	}
	return append(front, back...), nil
}

// Check implements [gate.Store].
func (s *Store) Check(limits []gate.Limit, concurrency int) error {
	if err := s.front.Check(limits, concurrency); err != nil {
		return err
	}
	return s.back.Check(slices.DeleteFunc(slices.Clone(limits), func(l gate.Limit) bool { return !s.isLong(&l) }), 0)
}

func (s *Store) quotaCache(key string) *quotaCache {
	s.mu.Lock()
	defer s.mu.Unlock()
	p := s.quotaCaches[key]
	if p != nil {
		return p
	}
	for other := range s.quotaCaches { // in no particular order
		if len(s.quotaCaches) < maxQuotaCaches {
			break
		}
		delete(s.quotaCaches, other)
	}
	p = &quotaCache{back: s.back, key: key, turn: make(chan struct{}, 1)}
	s.quotaCaches[key] = p
	return p
}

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
	// longThreshold is the span from which a limit is kept in the back store too.
	longThreshold = time.Hour
	// maxQuotaCaches bounds memory. A lost purse still gives back its block.
	maxQuotaCaches = 10_000
	// maxAttempts bounds the tries of one change when other workers keep making theirs.
	maxAttempts = 8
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
	front, back   gate.Store
	longThreshold time.Duration

	mu          sync.Mutex
	quotaCaches map[string]*quotaCache
}

// New returns a tiered store. It does not own front and back.
func New(front, back gate.Store) *Store {
	return &Store{front: front, back: back, longThreshold: longThreshold, quotaCaches: map[string]*quotaCache{}}
}

// Close gives back the quota that was drawn and not used. Call it before closing
// the back store. A process that lives on gives it back within a second anyway.
func (s *Store) Close() error {
	ctx, cancel := context.WithTimeout(context.Background(), releaseTimeout)
	defer cancel()
	s.mu.Lock()
	quotaCaches := slices.Collect(maps.Values(s.quotaCaches))
	s.mu.Unlock()
	var first error
	for _, cache := range quotaCaches {
		err := cache.flush(ctx)
		if first == nil {
			first = err
		}
	}
	return first
}

// isLong reports whether forgetting l's spending would matter for long.
func (s *Store) isLong(limit *gate.Limit) bool {
	if limit.Tally {
		return false
	}
	switch limit.Algorithm {
	case gate.TokenBucket:
		return limit.Refill(limit.Burst) >= s.longThreshold
	case gate.LeakyBucket:
		return limit.Refill(1) >= s.longThreshold
	}
	return limit.Period >= s.longThreshold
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
func (s *Store) Acquire(ctx context.Context, key string, req gate.Request, now gate.Instant) (gate.Decision, error) {
	decision, err := s.front.Acquire(ctx, key, req, now)
	costs := s.longPart(req.Limits, req.CostOf)
	if err == nil && costs == nil && req.DescribeAll {
		return s.describeLong(ctx, key, &req, decision)
	}
	if err != nil || costs == nil {
		return decision, err
	}
	cache := s.quotaCache(key)
	if decision.Verdict == gate.Granted {
		long := req
		long.Costs = costs
		long.Ceilings = nil
		long.Report = false
		cover, err := cache.cover(ctx, &long, decision.At)
		if err != nil || cover.Verdict != gate.Granted {
			refund := gate.Settlement{Grant: req, At: decision.At, Unsent: true}
			if err := errors.Join(err, s.settleFront(ctx, key, refund, now)); err != nil {
				return gate.Decision{}, err
			}
			if decision.State != nil {
				decision.State.Settle(&refund, decision.At)
			}
			cover.At = decision.At
			cover.ClockOffset = decision.ClockOffset
			cover.State = decision.State
			decision = cover
		} else if cover.Remaining < decision.Remaining {
			decision.Limit = cover.Limit
			decision.Remaining = cover.Remaining
			decision.Reset = cover.Reset
		}
	}
	seen := cache.snapshot.Load()
	if decision.State != nil && seen != nil {
		mergeState(decision.State, seen, decision.At)
	}
	return decision, nil
}

// describeLong corrects d by the long limits, of which the front store may have
// forgotten some spending. Blocks that are drawn and not yet used count as spent.
func (s *Store) describeLong(ctx context.Context, key string, req *gate.Request, decision gate.Decision) (gate.Decision, error) {
	long := gate.Request{Limits: req.Limits, Urgent: req.Urgent}
	long.Costs = s.longPart(req.Limits, func(int) int64 { return 1 })
	if long.Costs == nil {
		return decision, nil
	}
	state, err := s.back.Load(ctx, key, decision.At)
	if err != nil {
		return gate.Decision{}, err
	}
	back := gate.Decision{At: decision.At}
	state.Describe(&back, &long)
	if back.Remaining < decision.Remaining {
		decision.Limit = back.Limit
		decision.Remaining = back.Remaining
		decision.Reset = back.Reset
	}
	return decision, nil
}

// Settle implements [gate.Store].
func (s *Store) Settle(ctx context.Context, key string, settlement gate.Settlement, now gate.Instant) error {
	req := &settlement.Grant
	changes := s.longPart(req.Limits, settlement.Correction)
	if changes == nil && (req.Lease == "" || s.longPart(req.Limits, req.CostOf) == nil) {
		return s.front.Settle(ctx, key, settlement, now)
	}
	cache := s.quotaCache(key)
	if req.Lease != "" && !cache.leases.close(req.Lease) && changes != nil {
		// This is a repeat, or another process's grant. Nothing could stop two
		// processes from both crediting it, so it can only be charged.
		state, err := s.front.Load(ctx, key, now)
		if err != nil {
			return err
		}
		changes = nil
		if state.Holds(req.Lease) {
			changes = s.longPart(req.Limits, func(i int) int64 { return max(0, settlement.Correction(i)) })
		}
	}
	var err error
	if changes != nil {
		err = cache.correct(ctx, &settlement, changes, max(now, settlement.At))
	}
	return errors.Join(err, s.settleFront(ctx, key, settlement, now))
}

// settleFront outlives ctx, which a silent back store may have used up. Otherwise
// each try during that outage would spend the front store's quota, and hold a lease.
func (s *Store) settleFront(ctx context.Context, key string, settlement gate.Settlement, now gate.Instant) error {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), frontTimeout)
	defer cancel()
	return s.front.Settle(ctx, key, settlement, now)
}

// Amend implements [gate.Store].
func (s *Store) Amend(ctx context.Context, key string, amendment gate.Amendment, now gate.Instant) (string, error) {
	return s.front.Amend(ctx, key, amendment, now)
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
	return s.back.Check(slices.DeleteFunc(slices.Clone(limits), func(limit gate.Limit) bool { return !s.isLong(&limit) }), 0)
}

func (s *Store) quotaCache(key string) *quotaCache {
	s.mu.Lock()
	defer s.mu.Unlock()
	cache := s.quotaCaches[key]
	if cache != nil {
		return cache
	}
	for other := range s.quotaCaches { // in no particular order
		if len(s.quotaCaches) < maxQuotaCaches {
			break
		}
		delete(s.quotaCaches, other)
	}
	cache = &quotaCache{back: s.back, key: key, semaphore: make(chan struct{}, 1)}
	s.quotaCaches[key] = cache
	return cache
}

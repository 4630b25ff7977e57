// Package memgate keeps gate state in the memory of one process.
//
// Keys are spread over shards (shard.go). A shard keeps its most recently used keys
// active, in a table that is read without a lock (active.go), and packs the others
// into strings that take half the memory (packed.go). Start with memgate.go.
//
// The store has its own table and eviction because an LRU library would take a
// shared lock and rewrite a list on every decision, and cost more memory a key.
package memgate

import (
	"context"
	"hash/maphash"
	"math/bits"
	"sync/atomic"
	"time"

	"github.com/sluice/sluice/internal/gate"
)

const (
	// maxShards spreads keys over locks, and keeps each sweep short.
	maxShards = 256
	// minShardKeys is the fewest keys that a shard of a bounded store may hold. Keys
	// fall unevenly on smaller shards, which would fill long before the store does.
	minShardKeys = 4096
	// sweepRound is the time in which every shard is searched for idle keys once.
	sweepRound = time.Minute
)

// Store is a [gate.Store]. It starts no goroutine and needs no closing. Every
// call, for whichever key, does a share of the work of dropping idle keys.
type Store struct {
	seed   maphash.Seed
	shards []shard // a power of two of them

	sweepDue  atomic.Int64 // a gate.Instant
	sweepNext atomic.Uint64
}

// New returns an empty store that never forgets a key that still matters.
func New() *Store { return NewBounded(0) }

// NewBounded returns an empty store that holds at most maxKeys, or any number if
// that is zero. Near the bound, a new key evicts one that is little used and
// soon to expire, and the evicted key's limits start afresh.
func NewBounded(maxKeys int) *Store {
	count := maxShards
	if maxKeys > 0 {
		fit := uint(maxKeys/minShardKeys | 1)
		count = min(maxShards, 1<<(bits.Len(fit)-1)) // round down to a power of two
	}
	s := &Store{seed: maphash.MakeSeed(), shards: make([]shard, count)}
	for i := range s.shards {
		s.shards[i].maxKeys = maxKeys / count
	}
	return s
}

// lock returns the key's entry, locked. If there is none, it makes one if create is
// set, and otherwise returns nil.
func (s *Store) lock(key string, create bool, now gate.Instant) *entry {
	if int64(now) >= s.sweepDue.Load() {
		s.Sweep(now)
	}
	hash := maphash.String(s.seed, key)
	sh := &s.shards[hash&uint64(len(s.shards)-1)]
	e := sh.active.get(hash, key)
	if e != nil {
		e.Lock()
		if e.lastUsed != removed {
			e.lastUsed = now
			return e
		}
		e.Unlock()
	}
	return sh.activate(hash, key, create, now)
}

// Sweep drops idle keys from as many shards as are due. Only a store that gets
// no other calls needs it.
func (s *Store) Sweep(now gate.Instant) {
	count := int64(len(s.shards))
	step := sweepRound.Microseconds() / count
	due := s.sweepDue.Load()
	if int64(now) < due || !s.sweepDue.CompareAndSwap(due, int64(now)+step) {
		return
	}
	dueShards := min(count, 1+(int64(now)-due)/step)
	for range dueShards {
		sh := &s.shards[s.sweepNext.Add(1)%uint64(count)]
		sh.Lock()
		sh.sweep(now)
		sh.Unlock()
	}
}

// Len is the number of keys held.
func (s *Store) Len() int {
	n := 0
	for i := range s.shards {
		sh := &s.shards[i]
		sh.Lock()
		n += sh.len()
		sh.Unlock()
	}
	return n
}

// AcquireInto is [Store.Acquire] without copying the request and the decision, which
// would be much of its cost.
func (s *Store) AcquireInto(decision *gate.Decision, key string, req *gate.Request, now gate.Instant) {
	e := s.lock(key, true, now)
	*decision = e.Acquire(req, now)
	e.Unlock()
}

// Acquire implements [gate.Store].
func (s *Store) Acquire(
	_ context.Context, key string, req gate.Request, now gate.Instant,
) (decision gate.Decision, _ error) {
	s.AcquireInto(&decision, key, &req, now)
	return decision, nil
}

// Peek implements [gate.Peeker].
func (s *Store) Peek(key string, req gate.Request, now gate.Instant) (decision gate.Decision) {
	e := s.lock(key, false, now)
	if e != nil {
		defer e.Unlock()
		decision = e.Decide(&req, now)
	}
	return decision
}

// Settle implements [gate.Store].
func (s *Store) Settle(_ context.Context, key string, settlement gate.Settlement, now gate.Instant) error {
	e := s.lock(key, false, now)
	if e != nil {
		defer e.Unlock()
		e.Settle(&settlement, now)
	}
	return nil
}

// Load implements [gate.Store].
func (s *Store) Load(_ context.Context, key string, now gate.Instant) (gate.State, error) {
	e := s.lock(key, false, now)
	if e == nil {
		return gate.State{}, nil
	}
	defer e.Unlock()
	return *e.Clone(), nil
}

// Amend implements [gate.Store].
func (s *Store) Amend(_ context.Context, key string, amendment gate.Amendment, now gate.Instant) (string, error) {
	e := s.lock(key, true, now)
	defer e.Unlock()
	e.Amend(amendment)
	return e.Control, nil
}

// Replace implements [gate.Store].
func (s *Store) Replace(_ context.Context, key string, next gate.State, now gate.Instant) (replaced bool, err error) {
	e := s.lock(key, true, now)
	defer e.Unlock()
	if e.Writes != next.Writes {
		return false, nil
	}
	e.State = *next.Clone()
	e.Writes++
	return true, nil
}

// Check implements [gate.Store]. Memory holds any limit.
func (s *Store) Check([]gate.Limit, int) error { return nil }

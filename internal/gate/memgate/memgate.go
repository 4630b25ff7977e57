// Package memgate keeps gate state in the memory of one process.
package memgate

import (
	"context"
	"hash/maphash"
	"maps"
	"sync"

	"github.com/sluice/sluice/internal/gate"
)

// shardCount spreads keys over locks, and keeps each sweep short.
const shardCount = 256

// Store is a [gate.Store]. It starts no goroutine and needs no closing.
type Store struct {
	seed   maphash.Seed
	shards [shardCount]shard
}

type shard struct {
	sync.Mutex
	keys map[string]*gate.State
	// sweepAt is the size at which idle keys are next dropped.
	sweepAt int
}

// New returns an empty store.
func New() *Store { return &Store{seed: maphash.MakeSeed()} }

// lock locks the key's shard and returns the key's state.
func (s *Store) lock(key string, now gate.Instant) (*shard, *gate.State) {
	sh := &s.shards[maphash.String(s.seed, key)%shardCount]
	sh.Lock()
	state := sh.keys[key]
	if state == nil {
		if sh.keys == nil {
			sh.keys = map[string]*gate.State{}
		}
		if len(sh.keys) >= sh.sweepAt {
			maps.DeleteFunc(sh.keys, func(_ string, idle *gate.State) bool { return idle.Until <= now })
			sh.sweepAt = 2*len(sh.keys) + 1
		}
		state = new(gate.State)
		sh.keys[key] = state
	}
	return sh, state
}

// Take implements [gate.Store].
func (s *Store) Take(_ context.Context, key string, r gate.Request, now gate.Instant) (gate.Decision, error) {
	sh, state := s.lock(key, now)
	defer sh.Unlock()
	return state.Take(&r, now), nil
}

// Settle implements [gate.Store].
func (s *Store) Settle(_ context.Context, key string, end gate.Settlement, now gate.Instant) error {
	sh, state := s.lock(key, now)
	defer sh.Unlock()
	state.Settle(&end, now)
	return nil
}

// Load implements [gate.Store].
func (s *Store) Load(_ context.Context, key string, now gate.Instant) (gate.State, error) {
	sh, state := s.lock(key, now)
	defer sh.Unlock()
	return *state.Clone(), nil
}

// Amend implements [gate.Store].
func (s *Store) Amend(_ context.Context, key string, a gate.Amendment, now gate.Instant) (string, error) {
	sh, state := s.lock(key, now)
	defer sh.Unlock()
	state.Amend(a)
	return state.Control, nil
}

// Replace implements [gate.Store].
func (s *Store) Replace(_ context.Context, key string, next gate.State, now gate.Instant) (bool, error) {
	sh, state := s.lock(key, now)
	defer sh.Unlock()
	if state.Writes != next.Writes {
		return false, nil
	}
	*state = *next.Clone()
	state.Writes++
	return true, nil
}

// Check implements [gate.Store]. Memory holds any limit.
func (s *Store) Check([]gate.Limit, int) error { return nil }

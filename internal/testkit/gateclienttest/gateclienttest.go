// Package gateclienttest has a shared store that tests can watch and break.
package gateclienttest

import (
	"context"
	"errors"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/sluice/sluice/internal/gate"
	"github.com/sluice/sluice/internal/gate/memgate"
)

// ErrBroken is what a broken store returns.
var ErrBroken = errors.New("connection refused")

// A Store is a memory store that stands in for a remote one.
type Store struct {
	*memgate.Store
	// Broken fails each call at once, and Hung when its context ends.
	Broken, Hung atomic.Bool
	// LosesReplies fails each Acquire after it has been applied.
	LosesReplies atomic.Bool
	// Calls counts the calls to Acquire, Settle and Amend.
	Calls atomic.Int64
	// CheckErr is what Check returns.
	CheckErr error
}

// New returns an empty store that works.
func New() *Store { return &Store{Store: memgate.New()} }

func (s *Store) reach(ctx context.Context) error {
	s.Calls.Add(1)
	if s.Hung.Load() {
		<-ctx.Done()
	}
	if s.Broken.Load() {
		return ErrBroken
	}
	return ctx.Err()
}

// Acquire implements [gate.Store].
func (s *Store) Acquire(ctx context.Context, key string, r gate.Request, now gate.Instant) (gate.Decision, error) {
	if err := s.reach(ctx); err != nil {
		return gate.Decision{}, err
	}
	d, err := s.Store.Acquire(ctx, key, r, now)
	if s.LosesReplies.Load() {
		return gate.Decision{}, ErrBroken
	}
	return d, err
}

// Settle implements [gate.Store].
func (s *Store) Settle(ctx context.Context, key string, end gate.Settlement, now gate.Instant) error {
	if err := s.reach(ctx); err != nil {
		return err
	}
	return s.Store.Settle(ctx, key, end, now)
}

// Amend implements [gate.Store].
func (s *Store) Amend(ctx context.Context, key string, a gate.Amendment, now gate.Instant) (string, error) {
	if err := s.reach(ctx); err != nil {
		return "", err
	}
	return s.Store.Amend(ctx, key, a, now)
}

// Check implements [gate.Store].
func (s *Store) Check([]gate.Limit, int) error { return s.CheckErr }

// OnWrongClock runs work in a virtual time of its own, whose clock is ahead of the
// store's by ahead. The store dates decisions by its own clock, as Valkey does. When
// work begins, that clock shows at past an instant that is the same for every call.
func OnWrongClock(t *testing.T, store gate.Store, at, ahead time.Duration, work func(*testing.T, gate.Store)) {
	synctest.Test(t, func(t *testing.T) {
		time.Sleep(24*time.Hour + at + ahead)
		work(t, wrongClock{Store: store, ahead: ahead})
	})
}

type wrongClock struct {
	gate.Store
	ahead time.Duration
}

func (w wrongClock) Acquire(ctx context.Context, key string, r gate.Request, now gate.Instant) (gate.Decision, error) {
	return w.Store.Acquire(ctx, key, r, now.Add(-w.ahead))
}

func (w wrongClock) Settle(ctx context.Context, key string, end gate.Settlement, now gate.Instant) error {
	return w.Store.Settle(ctx, key, end, now.Add(-w.ahead))
}

func (w wrongClock) Amend(ctx context.Context, key string, a gate.Amendment, now gate.Instant) (string, error) {
	return w.Store.Amend(ctx, key, a, now.Add(-w.ahead))
}

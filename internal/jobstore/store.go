// Package jobstore keeps what the engine must remember about jobs, and is the only
// package that changes a job's record.
//
// A job has two halves. Its content travels in an [Envelope]: in the queue, parked
// here, or in the DLQ. Its state is a [Record], which moves from state to state by
// the pure functions of transitions.go and outcome.go, and is saved by compare-and-swap.
//
// The store also holds the lines in which jobs wait, operators' overrides, and
// small shared values. Each is JSON with a format version, in a [kv.Store].
package jobstore

import (
	"errors"
	"sync/atomic"
	"time"

	"github.com/sluice/sluice/internal/gate"
	"github.com/sluice/sluice/internal/kv"
)

// maxRounds bounds the tries of one change when other workers keep making theirs.
const maxRounds = 16

var errContended = errors.New("other workers keep changing the item")

// A Store may keep each kind of item in a key-value store of its own.
type Store struct {
	Records kv.Store
	// Lines holds lines, parked jobs and overrides: all that belongs to one queue.
	Lines  kv.Store
	Values kv.Store
	Now    func() time.Time

	revisions Ticks
}

// New returns a store that keeps everything in items.
func New(items kv.Store, now func() time.Time) *Store {
	return &Store{Records: items, Lines: items, Values: items, Now: now}
}

func (s *Store) now() gate.Instant { return gate.At(s.Now()) }

// nextRev follows the clock, so that an item that was dropped and made again
// repeats no revision.
func (s *Store) nextRev(rev int64) int64 {
	tick := s.revisions.Next(s.now(), 1)
	return max(rev+1, int64(tick))
}

// Ticks hands out instants that never repeat or go back, even if the clock does.
type Ticks struct{ next atomic.Int64 }

// Next returns the first of n instants in a row, at now or as soon after as can be.
func (t *Ticks) Next(now gate.Instant, n int) gate.Instant {
	for {
		next := t.next.Load()
		first := max(next, int64(now))
		if t.next.CompareAndSwap(next, first+int64(n)) {
			return gate.Instant(first)
		}
	}
}

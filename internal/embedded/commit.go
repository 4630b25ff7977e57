package embedded

import (
	"context"
	"errors"
	"fmt"
	"runtime"
	"sync/atomic"
	"time"
)

const (
	// Writes that no one waits for are committed after lazyCommit, or once there
	// are maxPendingWrites, since the open transaction is held in memory.
	lazyCommit       = 200 * time.Millisecond
	maxPendingWrites = 2000
	// releaseEvery is how often the file's pages are released; see [releasePages].
	releaseEvery = 100 * time.Millisecond
)

// A committer holds the signals between writers and the goroutine that commits.
type committer struct {
	// next is the commit that will hold every write made so far.
	next *atomic.Pointer[commit]
	// soon asks for a commit within lazyCommit, and now for one at once.
	soon, now chan struct{}
}

// A commit is something to wait for. err may be read once done is closed.
type commit struct {
	done chan struct{}
	err  error
}

func newCommitter() committer {
	c := committer{
		next: new(atomic.Pointer[commit]),
		soon: make(chan struct{}, 1),
		now:  make(chan struct{}, 1),
	}
	c.next.Store(&commit{done: make(chan struct{})})
	return c
}

func (c *committer) commitSoon() { signal(c.soon) }
func (c *committer) commitNow()  { signal(c.now) }

// failWaiters makes every wait for a commit return err, from now on.
func (c *committer) failWaiters(err error) {
	last := c.next.Load()
	if last.err == nil {
		last.err = err
		close(last.done)
	}
}

// signal sends on c, unless a signal is already pending.
func signal(c chan<- struct{}) {
	select {
	case c <- struct{}{}:
	default:
	}
}

// durableWaiter returns a function that waits until the writes made so far are on disk.
func (c *committer) durableWaiter() func(context.Context) error {
	holding := c.next.Load()
	return func(ctx context.Context) error {
		select {
		case <-holding.done:
			return holding.err
		default:
		}
		c.commitNow()
		select {
		case <-holding.done:
			return holding.err
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

func (s *Store) commitLoop(ctx context.Context) {
	for {
		select {
		case <-s.now:
		case <-s.soon:
			select {
			case <-s.now:
			case <-time.After(lazyCommit):
			case <-ctx.Done():
			}
		case <-ctx.Done():
			return
		}
		runtime.Gosched() // let those about to write share this commit
		_ = s.commit()    // every later call returns the error
	}
}

func (s *Store) commit() error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if errors.Is(s.failure, errClosed) {
		return errClosed
	}
	current := s.next.Swap(&commit{done: make(chan struct{})})
	defer close(current.done)
	if s.failure == nil {
		if err := s.flush(); err != nil {
			// Memory is now ahead of the file, so nothing more may be acted on.
			s.failLocked(fmt.Errorf("writing %s: %w", s.db.Path(), err))
		}
	}
	current.err = s.failure
	return current.err
}

// fail stops the store for a write that went wrong outside its file.
func (s *Store) fail(err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.failure == nil {
		s.failLocked(err)
	}
}

func (s *Store) failLocked(err error) {
	s.failure = err
	if s.onFailure != nil {
		s.onFailure()
	}
}

// flush commits the open transaction, if anything has changed, and opens the next.
func (s *Store) flush() error {
	saved, err := s.gates.save(s.tx)
	if err != nil || saved+s.writes == 0 {
		return err
	}
	tx := s.tx
	s.tx = nil
	s.writes = 0
	if err := tx.Commit(); err != nil {
		return err
	}
	s.tx, err = s.db.Begin(true)
	return err
}

package limiter

import (
	"context"
	"maps"
	"sync"
	"time"

	"github.com/sluice/sluice/internal/reply"
)

// defaultCountTTL is how long a remaining count that states no reset is believed.
const defaultCountTTL = time.Minute

// A scope is what a pause or a count in a reply applies to: a host, a key, or one path of a key.
type scope struct {
	kind       reply.Scope
	name, path string
}

// scopes are the three that one request falls in, indexed by their kind.
type scopes [3]scope

func scopesOf(host, key, path string) scopes {
	return scopes{
		reply.Key:      {kind: reply.Key, name: key},
		reply.Endpoint: {kind: reply.Endpoint, name: key, path: path},
		reply.API:      {kind: reply.API, name: host},
	}
}

// A scopeState is what the provider last said about a scope, and the calls that are open in it.
type scopeState struct {
	pausedUntil time.Time
	// remaining is the provider's count of the calls left, which is believed until countExpires.
	remaining    int64
	countExpires time.Time
	// sentBeforeCount is the number of the last call that was sent before that count arrived.
	sentBeforeCount uint64
	// open counts the calls that have no reply yet, which remaining may not allow for.
	open int64
	// replied is closed when one of those calls ends. It is nil unless someone waits for that.
	replied chan struct{}
}

func (s *scopeState) isIdle(now time.Time) bool {
	return s.open <= 0 && !s.pausedUntil.After(now) && !s.countExpires.After(now)
}

// feedback makes a [Transport] obey the pauses and the remaining counts in replies. The
// store cannot do that alone, since it knows only whole keys. No more calls are open in a
// scope than were said to remain there, so the reply that says none are left is the last.
//
// The job runner instead matches each count to one of its configured limits, and shares
// it through the store. A Limiter's limits need not be the provider's, so here a count
// stands by itself and stays in this process.
type feedback struct {
	mu sync.Mutex
	// states is swept, and is no LRU: evicting a pause or an open call would let calls through.
	states map[scope]*scopeState
	// sweepAt is the size of states at which the idle ones are next dropped.
	sweepAt int
	// sent numbers the calls.
	sent uint64
}

// wait blocks until a call in these scopes could go. Another call may still get in first.
func (f *feedback) wait(ctx context.Context, in scopes) error {
	for {
		f.mu.Lock()
		pause, replied := f.obstacle(in)
		f.mu.Unlock()

		var pauseOver <-chan time.Time
		switch {
		case pause > 0 && exceedsDeadline(ctx, pause):
			return deadlineError(Paused, pause)
		case pause > 0:
			pauseOver = time.After(pause)
		case replied == nil:
			return nil
		}
		select {
		case <-pauseOver:
		case <-replied:
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

// obstacle returns the longest pause or, if there is none, a reply to wait for. With
// neither, a call may go. The caller holds the mutex.
func (f *feedback) obstacle(in scopes) (pause time.Duration, replied chan struct{}) {
	now := time.Now()
	for _, sc := range in {
		state := f.states[sc]
		if state == nil {
			continue
		}
		pause = max(pause, state.pausedUntil.Sub(now))
		// If nothing remains and no wait was stated, one call goes to find out.
		allowed := max(1, state.remaining)
		if state.countExpires.After(now) && state.open >= allowed {
			if state.replied == nil {
				state.replied = make(chan struct{})
			}
			replied = state.replied
		}
	}
	if pause > 0 {
		return pause, nil
	}
	return 0, replied
}

// begin opens a call and returns its number, unless it has to wait.
func (f *feedback) begin(in scopes) (number uint64, ok bool) {
	f.mu.Lock()
	defer f.mu.Unlock()
	pause, replied := f.obstacle(in)
	if pause > 0 || replied != nil {
		return 0, false
	}

	if f.states == nil {
		f.states = map[scope]*scopeState{}
	}
	if len(f.states) >= f.sweepAt {
		now := time.Now()
		maps.DeleteFunc(f.states, func(_ scope, s *scopeState) bool { return s.isIdle(now) })
		f.sweepAt = 2 * (len(f.states) + len(in))
	}

	for _, sc := range in {
		if f.states[sc] == nil {
			f.states[sc] = new(scopeState)
		}
		f.states[sc].open++
	}
	f.sent++
	return f.sent, true
}

// end closes the call with that number, and records its verdict and the pause that follows.
func (f *feedback) end(in scopes, number uint64, v reply.Verdict, pause time.Duration) {
	f.mu.Lock()
	defer f.mu.Unlock()
	now := time.Now()
	pausedUntil := now.Add(pause)
	for _, sc := range in {
		state := f.states[sc]
		if sc.kind == v.Scope && pausedUntil.After(state.pausedUntil) {
			state.pausedUntil = pausedUntil
		}

		// Replies to calls that overlapped can arrive in any order, and the lowest count is the latest.
		remaining, ttl, found := lowestCallCount(v.Counts, sc.kind)
		if found && (number > state.sentBeforeCount || remaining < state.remaining) {
			state.remaining = remaining
			state.countExpires = now.Add(ttl)
			state.sentBeforeCount = f.sent
		}

		state.open--
		if state.replied != nil {
			close(state.replied)
			state.replied = nil
		}
	}
}

// lowestCallCount returns the lowest count of remaining calls for one kind of scope, and
// how long it is believed.
func lowestCallCount(counts []reply.Count, kind reply.Scope) (remaining int64, ttl time.Duration, found bool) {
	for _, count := range counts {
		if count.Scope != kind || count.Counts != "" || (found && count.Remaining >= remaining) {
			continue
		}
		found = true
		remaining = count.Remaining
		ttl = defaultCountTTL
		if count.HasReset {
			ttl = min(count.Reset, reply.MaxWait)
		}
	}
	return remaining, ttl, found
}

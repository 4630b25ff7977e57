package limiter

import (
	"context"
	"maps"
	"sync"
	"time"

	"github.com/sluice/sluice/internal/reply"
)

// countLife is how long a remaining count that states no reset is believed.
const countLife = time.Minute

// A scope is what a provider's word covers: a host, a key, or one path of a key.
type scope struct {
	kind       reply.Scope
	name, path string
}

// scopes are those that one request falls in, by their kind.
type scopes [3]scope

func scopesOf(host, key, path string) scopes {
	return scopes{
		reply.Key:      {reply.Key, key, ""},
		reply.Endpoint: {reply.Endpoint, key, path},
		reply.API:      {reply.API, host, ""},
	}
}

// A standing is what a provider last said of a scope.
type standing struct {
	pausedUntil time.Time
	// left is the remaining count, believed until then, and heard the number of
	// the last call that was sent before it arrived.
	left  int64
	until time.Time
	heard uint64
	// open counts the calls that have no reply yet, and that left may not include.
	open int64
	// replied, if anyone waits, is closed when one of them ends.
	replied chan struct{}
}

func (s *standing) matters(now time.Time) bool {
	return s.open > 0 || s.pausedUntil.After(now) || s.until.After(now)
}

// heeded keeps a [Transport] to what replies have said, where the store does not:
// it knows only whole keys. It never has more calls open in a scope than were said
// to remain there, so the reply that says none are left is the last one.
type heeded struct {
	mu        sync.Mutex
	standings map[scope]*standing
	sent      uint64
	// sweepAt is the size at which standings that no longer matter are next dropped.
	sweepAt int
}

// await returns when a call in these scopes could go, as of that moment.
func (h *heeded) await(ctx context.Context, in scopes) error {
	for {
		h.mu.Lock()
		pause, replied := h.obstacle(in)
		h.mu.Unlock()
		var over <-chan time.Time
		switch {
		case pause > 0 && outlasts(ctx, pause):
			return outlasted(Paused, pause)
		case pause > 0:
			over = time.After(pause)
		case replied == nil:
			return nil
		}
		select {
		case <-over:
		case <-replied:
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

// obstacle returns the longest pause or, if there is none, a reply to wait for.
func (h *heeded) obstacle(in scopes) (pause time.Duration, replied chan struct{}) {
	now := time.Now()
	for _, sc := range in {
		s := h.standings[sc]
		if s == nil {
			continue
		}
		pause = max(pause, s.pausedUntil.Sub(now))
		if s.until.After(now) && s.open >= max(1, s.left) { // with none left and no wait stated, one call finds out
			if s.replied == nil {
				s.replied = make(chan struct{})
			}
			replied = s.replied
		}
	}
	if pause > 0 {
		return pause, nil
	}
	return 0, replied
}

// begin opens a call and numbers it, unless something stands in its way.
func (h *heeded) begin(in scopes) (call uint64, ok bool) {
	h.mu.Lock()
	defer h.mu.Unlock()
	pause, replied := h.obstacle(in)
	if pause > 0 || replied != nil {
		return 0, false
	}
	if h.standings == nil {
		h.standings = map[scope]*standing{}
	}
	if len(h.standings) >= h.sweepAt {
		now := time.Now()
		maps.DeleteFunc(h.standings, func(_ scope, s *standing) bool { return !s.matters(now) })
		h.sweepAt = 2 * (len(h.standings) + len(in))
	}
	for _, sc := range in {
		if h.standings[sc] == nil {
			h.standings[sc] = new(standing)
		}
		h.standings[sc].open++
	}
	h.sent++
	return h.sent, true
}

// end closes a call, and takes in its verdict and the pause that it leads to.
func (h *heeded) end(in scopes, call uint64, v reply.Verdict, pause time.Duration) {
	h.mu.Lock()
	defer h.mu.Unlock()
	now := time.Now()
	for _, sc := range in {
		s := h.standings[sc]
		until := now.Add(pause)
		if sc.kind == v.Scope && until.After(s.pausedUntil) {
			s.pausedUntil = until
		}
		// Of calls that overlapped, the lowest count is the latest.
		left, life, ok := fewestCalls(v.Counts, sc.kind)
		if ok && (call > s.heard || left < s.left) {
			s.left = left
			s.until = now.Add(life)
			s.heard = h.sent
		}
		s.open--
		if s.replied != nil {
			close(s.replied)
			s.replied = nil
		}
	}
}

// fewestCalls is the lowest count of calls in a scope, and how long it holds.
func fewestCalls(counts []reply.Count, kind reply.Scope) (left int64, life time.Duration, found bool) {
	for _, c := range counts {
		if c.Scope != kind || c.Counts != "" || (found && c.Remaining >= left) {
			continue
		}
		left = c.Remaining
		life = countLife
		found = true
		if c.HasReset {
			life = min(c.Reset, maxPause)
		}
	}
	return left, life, found
}

package limiter

import (
	"context"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/sluice/sluice/internal/gate"
)

// lookAgain is the longest that a waiter goes without asking, so that it sees
// quota which another process gave back.
const lookAgain = 30 * time.Second

// Wait is [Limiter.Allow] that waits out refusals: with no error, the permit is
// granted. A key's waiters in one Limiter are served in order, and only the first
// asks the store. If the wait would outlast ctx's deadline, Wait returns at once
// with the refusal and an error that wraps [context.DeadlineExceeded].
func (l *Limiter) Wait(ctx context.Context, key string, costs ...Cost) (Permit, error) {
	r, err := l.request(costs)
	if err != nil {
		return Permit{}, err
	}
	return l.wait(ctx, key, &r)
}

func (l *Limiter) wait(ctx context.Context, key string, r *gate.Request) (p Permit, err error) {
	if err := ctx.Err(); err != nil {
		return p, err
	}
	if !l.lines.formed(key) {
		if err := l.take(ctx, &p, key, r); err != nil || p.Granted {
			return p, err
		}
	}
	line := l.lines.join(key)
	defer l.lines.leave(key, line)
	if ahead := line.ahead.Load(); ahead != nil && outlasts(ctx, time.Until(ahead.until)) {
		p = Permit{Refusal: ahead.refusal, RetryAfter: time.Until(ahead.until)}
		return p, outlasted(p.Refusal, p.RetryAfter)
	}
	select {
	case line.front <- struct{}{}:
		defer func() { line.ahead.Store(nil); <-line.front }()
	case <-ctx.Done():
		return p, ctx.Err()
	}
	return l.poll(ctx, key, r, line)
}

// poll asks until r is granted. It asks before it first sleeps, since a permit
// may have been released before there was a line to wake.
func (l *Limiter) poll(ctx context.Context, key string, r *gate.Request, line *line) (Permit, error) {
	for {
		var p Permit
		if err := l.take(ctx, &p, key, r); err != nil || p.Granted {
			return p, err
		}
		if p.Refusal != Busy { // whose RetryAfter is only a guess
			if outlasts(ctx, p.RetryAfter) {
				return p, outlasted(p.Refusal, p.RetryAfter)
			}
			line.ahead.Store(&delay{p.Refusal, time.Now().Add(p.RetryAfter)})
		} else {
			line.ahead.Store(nil)
		}
		sleep := min(p.RetryAfter, lookAgain)
		if p.Degraded {
			sleep = min(sleep, time.Second) // the store may be back, with more than the share
		}
		select {
		case <-time.After(sleep):
		case <-line.freed:
		case <-ctx.Done():
			return p, ctx.Err()
		}
	}
}

func outlasts(ctx context.Context, wait time.Duration) bool {
	deadline, ok := ctx.Deadline()
	return ok && time.Until(deadline) < wait
}

func outlasted(why Refusal, wait time.Duration) error {
	return fmt.Errorf("limiter: %s for another %s: %w", why, wait.Round(time.Millisecond), context.DeadlineExceeded)
}

// lines holds a line for each key that has waiters.
type lines struct {
	mu   sync.Mutex
	keys map[string]*line
}

type line struct {
	waiters int
	front   chan struct{} // full while someone is first; senders queue in order
	freed   chan struct{} // tells the first that a permit was handed back
	// ahead is what the first is waiting out, and so the least that the others wait.
	ahead atomic.Pointer[delay]
}

type delay struct {
	refusal Refusal
	until   time.Time
}

func (ls *lines) formed(key string) bool {
	ls.mu.Lock()
	defer ls.mu.Unlock()
	return ls.keys[key] != nil
}

func (ls *lines) join(key string) *line {
	ls.mu.Lock()
	defer ls.mu.Unlock()
	if ls.keys == nil {
		ls.keys = map[string]*line{}
	}
	if ls.keys[key] == nil {
		ls.keys[key] = &line{front: make(chan struct{}, 1), freed: make(chan struct{}, 1)}
	}
	ls.keys[key].waiters++
	return ls.keys[key]
}

func (ls *lines) leave(key string, l *line) {
	ls.mu.Lock()
	defer ls.mu.Unlock()
	if l.waiters--; l.waiters == 0 {
		delete(ls.keys, key)
	}
}

func (ls *lines) wake(key string) {
	ls.mu.Lock()
	defer ls.mu.Unlock()
	if l := ls.keys[key]; l != nil {
		select {
		case l.freed <- struct{}{}:
		default:
		}
	}
}

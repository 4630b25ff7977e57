package credential

import (
	"context"
	"fmt"
	"sync"
	"time"
)

const (
	// refreshTime holds the slowest answer of a token endpoint, and its saving.
	refreshTime = askTimeout + 2*time.Second
	// openingTime is how long an invocation may take to reach its first call.
	openingTime = time.Second
	// saveReserve is the least that is kept free at the end of an invocation, to save
	// a token. It is short, since to hang up on the endpoint loses the token too.
	saveReserve = 600 * time.Millisecond
	// returnReserve is the part of that in which the handler returns.
	returnReserve = 200 * time.Millisecond
)

var errTooLate = fmt.Errorf("%w: too little time is left to refresh the token", ErrUnavailable)

// An invocation is the time for which Lambda lets the process run. It travels as a
// context's value, since a refresh outlives the deadline of the call that began it.
type invocation struct {
	// A token request may start until lastStart, or until lastRotation if it spends a
	// refresh token. It must end by lastAnswer.
	lastStart, lastRotation, lastAnswer time.Time
}

type invocationKey struct{}

// newInvocation starts a request only while the slowest answer would fit. A function
// too short for that must still get tokens, so it asks in the first quarter of its
// time, and risks a refresh token only when it has nearly all of its time left.
func newInvocation(now, deadline time.Time) invocation {
	length := deadline.Sub(now)
	return invocation{
		lastStart:    now.Add(max(length-refreshTime, length/4)),
		lastRotation: now.Add(max(length-refreshTime, openingTime)),
		lastAnswer:   deadline.Add(-saveReserve),
	}
}

// BeginInvocation is for a process that is frozen when its handler returns, and
// killed at ctx's deadline. Under the returned context, no refresh starts that
// could not end by then; the next invocation begins with it instead. The handler
// must call finish last, which is [Manager.Flush] within the deadline.
func (k *Provider) BeginInvocation(ctx context.Context) (_ context.Context, finish func() error) {
	deadline, ok := ctx.Deadline()
	if !ok {
		return ctx, func() error { return k.Flush(ctx) }
	}
	limits := newInvocation(time.Now(), deadline)
	untilReturn, cancel := context.WithDeadline(ctx, deadline.Add(-returnReserve))
	resumed := k.resumeRefreshes(untilReturn, limits)
	finish = func() error {
		defer cancel()
		resumed.Wait()
		return k.Flush(untilReturn)
	}
	return context.WithValue(ctx, invocationKey{}, limits), finish
}

// resumeRefreshes starts those that were put off. Without it, jobs that always wait
// for a slot or a slow store would always come too late.
func (k *Provider) resumeRefreshes(ctx context.Context, limits invocation) *sync.WaitGroup {
	limits.lastRotation = limits.lastStart // no refresh could begin sooner than these
	ctx = context.WithValue(ctx, invocationKey{}, limits)
	var resumed sync.WaitGroup
	for c, g := range k.putOff.takeAll() {
		resumed.Go(func() {
			_, _ = c.token(ctx, g) // the jobs that need the token meet any failure
		})
	}
	return &resumed
}

// putOffRefreshes are those for which an invocation had too little time left.
type putOffRefreshes struct {
	mu     sync.Mutex
	grants map[*tokenSource]*grant
}

func (p *putOffRefreshes) add(c *tokenSource, g *grant) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.grants == nil {
		p.grants = map[*tokenSource]*grant{}
	}
	p.grants[c] = g
}

func (p *putOffRefreshes) takeAll() map[*tokenSource]*grant {
	p.mu.Lock()
	defer p.mu.Unlock()
	all := p.grants
	p.grants = nil
	return all
}

func inInvocation(ctx context.Context) bool { return ctx.Value(invocationKey{}) != nil }

func tooLateToRefresh(ctx context.Context, g *grant) bool {
	limits, ok := ctx.Value(invocationKey{}).(invocation)
	if !ok {
		return false
	}
	if g.seed != "" {
		return time.Now().After(limits.lastRotation)
	}
	return time.Now().After(limits.lastStart)
}

// timeToAsk shortens a token request's timeout to what the invocation has left.
func timeToAsk(ctx context.Context, timeout time.Duration) time.Duration {
	if limits, ok := ctx.Value(invocationKey{}).(invocation); ok {
		return min(timeout, time.Until(limits.lastAnswer))
	}
	return timeout
}

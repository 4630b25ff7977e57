package credential

import (
	"context"
	"fmt"
	"sync"
	"time"
)

const (
	// refreshTime is long enough for the slowest reply of a token endpoint, and for saving it.
	refreshTime = maxRequestTime + 2*time.Second
	// startupTime is how long an invocation may take to reach its first call.
	startupTime = time.Second
	// saveReserve is the least that is kept free at the end of an invocation, to save
	// a token. It is short, since cutting a token request off can lose the token too.
	saveReserve = 600 * time.Millisecond
	// returnReserve is the part of that in which the handler returns.
	returnReserve = 200 * time.Millisecond
)

var errTooLate = fmt.Errorf("%w: too little time is left to refresh the token", ErrUnavailable)

// An invocation is the time for which Lambda lets the process run. It travels as a
// context's value, since a refresh outlives the deadline of the call that began it.
type invocation struct {
	// lastStart is the latest that a token request may start.
	lastStart time.Time
	// lastRotation takes the place of lastStart for a request that spends a refresh token.
	lastRotation time.Time
	// replyDeadline is when any token request must end.
	replyDeadline time.Time
}

type invocationKey struct{}

// newInvocation lets a token request start only while the slowest reply would still
// fit. A function whose timeout is too short for that must get tokens all the same. It
// may request one in the first quarter of its time, and may risk a refresh token only
// while it has nearly all of its time left.
func newInvocation(now, deadline time.Time) invocation {
	length := deadline.Sub(now)
	return invocation{
		lastStart:     now.Add(max(length-refreshTime, length/4)),
		lastRotation:  now.Add(max(length-refreshTime, startupTime)),
		replyDeadline: deadline.Add(-saveReserve),
	}
}

// BeginInvocation is for a process that is frozen when its handler returns, and
// killed at ctx's deadline. Under the returned context, no refresh starts that
// could not end by then; the next invocation begins with it instead. The handler
// must call finish last, which is [Provider.Flush] within the deadline.
func (p *Provider) BeginInvocation(ctx context.Context) (_ context.Context, finish func() error) {
	deadline, ok := ctx.Deadline()
	if !ok {
		return ctx, func() error { return p.Flush(ctx) }
	}
	limits := newInvocation(time.Now(), deadline)
	untilReturn, cancel := context.WithDeadline(ctx, deadline.Add(-returnReserve))
	resumed := p.resumeRefreshes(untilReturn, limits)
	finish = func() error {
		defer cancel()
		resumed.Wait()
		return p.Flush(untilReturn)
	}
	return context.WithValue(ctx, invocationKey{}, limits), finish
}

// resumeRefreshes starts the refreshes that earlier invocations postponed. Without it,
// jobs that always wait for a slot or a slow store would always be too late to refresh.
func (p *Provider) resumeRefreshes(ctx context.Context, limits invocation) *sync.WaitGroup {
	limits.lastRotation = limits.lastStart // no refresh could begin sooner than these
	ctx = context.WithValue(ctx, invocationKey{}, limits)
	var resumed sync.WaitGroup
	for source, g := range p.postponed.drain() {
		resumed.Go(func() {
			_, _ = source.token(ctx, g) // a failure is reported to the jobs that need the token
		})
	}
	return &resumed
}

// postponedRefreshes are the refreshes for which an invocation had too little time left.
type postponedRefreshes struct {
	mu     sync.Mutex
	grants map[*tokenSource]*grant
}

func (p *postponedRefreshes) add(source *tokenSource, g *grant) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.grants == nil {
		p.grants = map[*tokenSource]*grant{}
	}
	p.grants[source] = g
}

func (p *postponedRefreshes) drain() map[*tokenSource]*grant {
	p.mu.Lock()
	defer p.mu.Unlock()
	all := p.grants
	p.grants = nil
	return all
}

func inInvocation(ctx context.Context) bool {
	return ctx.Value(invocationKey{}) != nil
}

func tooLateToRefresh(ctx context.Context, g *grant) bool {
	limits, ok := ctx.Value(invocationKey{}).(invocation)
	if !ok {
		return false
	}
	if g.firstRefreshToken != "" {
		return time.Now().After(limits.lastRotation)
	}
	return time.Now().After(limits.lastStart)
}

// requestTimeout shortens a token request's timeout to what the invocation has left.
func requestTimeout(ctx context.Context, timeout time.Duration) time.Duration {
	if limits, ok := ctx.Value(invocationKey{}).(invocation); ok {
		return min(timeout, time.Until(limits.replyDeadline))
	}
	return timeout
}

package credential

import (
	"context"
	"fmt"
	"sync"
	"time"
)

const (
	// maxRequestTime is as long as the lock allows, since cutting a token request off
	// may lose a token that has rotated.
	maxRequestTime = lockDuration - 5*time.Second
	// minRequestTime is the least time with which a token request is made at all.
	minRequestTime = 15 * time.Second
	storeTimeout   = 10 * time.Second
	// refreshWait is how long a call waits for another worker's refresh, reading the
	// store each pollInterval. Most take a fraction of it; after it the job waits instead.
	refreshWait  = 2 * time.Second
	pollInterval = 100 * time.Millisecond
)

var errRefreshInProgress = fmt.Errorf("%w: another worker is refreshing the token", ErrUnavailable)

// A tokenSource supplies this process with one grant's current token.
//
// Two locks are involved. The refresh lock is part of the stored state, and lets one
// worker of all call the token endpoint. ioLock does the same for this process's
// goroutines, and for the store too.
type tokenSource struct {
	provider *Provider
	codec    codec
	// ioLock is a channel, so that waiting for it can end with a context.
	ioLock chan struct{}

	mu      sync.Mutex
	current snapshot
}

func newTokenSource(p *Provider, g *grant) (*tokenSource, error) {
	c, err := newCodec(g.identity())
	if err != nil {
		return nil, fmt.Errorf("%w: %w", ErrRefused, err)
	}
	return &tokenSource{
		provider: p,
		codec:    c,
		ioLock:   make(chan struct{}, 1),
		current:  snapshot{changed: make(chan struct{})},
	}, nil
}

// recordRejection remembers a refusal, unless its token has already been replaced.
func (ts *tokenSource) recordRejection(r rejection) {
	ts.editSnapshot(func(snap *snapshot) {
		if r.concerns(snap.Token) {
			snap.rejection = snap.rejection.latest(r)
		}
	})
}

// refreshMayHelp reports whether a new token may still cure a 401.
func (ts *tokenSource) refreshMayHelp() bool {
	return ts.snapshot().RefusedTokens <= maxRefusedTokens
}

// recordSuccess stores that the API accepted access, if the other workers need to know.
// If the store fails, the next success tries again.
func (ts *tokenSource) recordSuccess(ctx context.Context, access string) {
	now := ts.provider.now()
	_ = ts.tryUpdateIfChanged(ctx, func(s state) (next state, changed bool) {
		return s.accepted(access, now)
	})
}

// lockIO acquires ioLock, unless ctx ends first.
func (ts *tokenSource) lockIO(ctx context.Context) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	select {
	case ts.ioLock <- struct{}{}:
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

// unlockIO releases ioLock. The source stays pending while it has a token to save.
func (ts *tokenSource) unlockIO() {
	if ts.snapshot().unsaved == nil {
		ts.provider.pending.remove(ts)
	}
	<-ts.ioLock
}

// token returns a token to call with. If one that is due for renewal cannot be
// renewed, it serves until it expires.
func (ts *tokenSource) token(ctx context.Context, g *grant) (token, error) {
	t, ok, err := ts.snapshot().cached(g, ts.provider.now())
	if !ok {
		t, err = ts.obtainDetached(ctx, g)
	}
	if err == nil {
		return t, nil
	}
	snap := ts.snapshot()
	if ctx.Err() == nil && !snap.tokenRejected() && snap.Token.valid(ts.provider.now()) {
		return snap.Token, nil
	}
	return token{}, err
}

// waitTimeoutError is for a caller that ran out of time. It makes the job wait without
// spending an attempt, since most of that time may have gone on another worker's lock.
// An endpoint that stays silent fails the refresh itself, and later callers get that
// failure.
func waitTimeoutError(ctx context.Context) error {
	return fmt.Errorf("%w: waiting for a token: %w", ErrUnavailable, ctx.Err())
}

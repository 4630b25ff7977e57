package credential

import (
	"context"
	"errors"
	"time"
)

// obtainDetached runs obtain in a goroutine that outlives ctx, since cutting a token
// request off could lose a token that has already rotated.
func (ts *tokenSource) obtainDetached(ctx context.Context, g *grant) (token, error) {
	// This goes by the process's own clock, as the sleeps in obtain do.
	giveUp := time.Now().Add(refreshWait)
	if err := ts.lockIO(ctx); err != nil {
		return token{}, waitTimeoutError(ctx)
	}
	ts.provider.pending.add(ts)

	var (
		t    token
		err  error
		done = make(chan struct{})
	)
	ts.provider.refreshes.Go(func() {
		unsavedBefore := ts.snapshot().unsaved
		t, err = ts.obtain(context.WithoutCancel(ctx), g, giveUp)
		if errors.Is(err, errTooLate) && inInvocation(ctx) {
			ts.provider.postponed.add(ts, g)
		}
		unsavedAfter := ts.snapshot().unsaved
		ts.unlockIO()
		close(done)

		// If this refresh could not save its token, keep trying in the background.
		if unsavedAfter != nil && unsavedAfter != unsavedBefore {
			_ = ts.keepSaving(ts.provider.saveCtx) // Flush reports a token that stays unsaved
		}
	})
	select {
	case <-done:
		return t, err
	case <-ctx.Done():
		return token{}, waitTimeoutError(ctx)
	}
}

// obtain reads the stored token, waits until giveUp for another worker's, or gets a
// new one. The caller holds ioLock.
func (ts *tokenSource) obtain(ctx context.Context, g *grant, giveUp time.Time) (token, error) {
	// Another goroutine may have done the work while this one waited for ioLock.
	t, ok, err := ts.snapshot().cached(g, ts.provider.now())
	if ok {
		return t, err
	}
	for {
		locked, err := ts.tryLockRefresh(ctx, g)
		if err != nil {
			return token{}, err
		}
		if locked {
			return ts.refresh(ctx, g)
		}

		snap := ts.snapshot()
		now := ts.provider.now()
		t, ok, err := snap.cached(g, now)
		if ok {
			return t, err
		}
		if tooLateToRefresh(ctx, g) {
			return token{}, errTooLate
		}

		// Another worker is refreshing. While the old token still works, the caller
		// falls back on it and need not wait.
		oldTokenWorks := snap.Token.valid(now) && !snap.tokenRejected()
		if oldTokenWorks || !time.Now().Before(giveUp) {
			return token{}, errRefreshInProgress
		}
		time.Sleep(pollInterval)
	}
}

// tryLockRefresh brings the snapshot up to date, stores what follows from a rejection,
// and acquires the refresh lock if a refresh is due and no other worker has the lock.
func (ts *tokenSource) tryLockRefresh(ctx context.Context, g *grant) (locked bool, err error) {
	ctx, cancel := context.WithTimeout(ctx, storeTimeout)
	defer cancel()
	if err := ts.save(ctx); err != nil {
		return false, err
	}
	if err := ts.reload(ctx); err != nil {
		return false, err
	}

	rejected := ts.snapshot().rejection
	err = ts.update(ctx, func(s state) (next state, changed bool) {
		now := ts.provider.now()
		s, changed = s.rejected(rejected, now)
		lockIsFree := !now.Before(s.LockedUntil)
		due := !s.Token.fresh(now) && lockIsFree && s.Failure.activeError(g, now) == nil
		locked = due && !tooLateToRefresh(ctx, g)
		if locked {
			return s.locked(now), true
		}
		return s, changed
	})
	if err != nil {
		return false, err
	}

	// The rejection has been dealt with, unless a later one has arrived meanwhile.
	ts.editSnapshot(func(snap *snapshot) {
		if snap.rejection == rejected {
			snap.rejection = rejection{}
		}
	})
	return locked, nil
}

// refresh calls the token endpoint and stores the outcome. The caller holds both locks.
func (ts *tokenSource) refresh(ctx context.Context, g *grant) (token, error) {
	before := ts.snapshot().state
	requestedAt := ts.provider.now()
	lockUsed := lockDuration - before.LockedUntil.Sub(requestedAt)
	timeout := maxRequestTime - lockUsed
	if timeout < minRequestTime || tooLateToRefresh(ctx, g) {
		// The store was slow or this process stalled, so the refresh is left to another.
		ts.endRefresh(ctx, func(s state) (next state, changed bool) {
			return s.unlocked(before.LockNumber)
		})
		return token{}, errTooLate
	}

	requestCtx, cancel := context.WithTimeout(ctx, requestTimeout(ctx, timeout))
	reply, style := g.requestToken(requestCtx, ts.provider.client, before.Token)
	cancel()

	// Save first: even a reply without an access token may have rotated the refresh token.
	now := ts.provider.now()
	t, isNew := before.nextToken(g, reply, style, requestedAt, now)
	if isNew {
		ts.editSnapshot(func(snap *snapshot) {
			snap.unsaved = &t
			snap.unsavedSince = now
		})
		if err := ts.save(ctx); err != nil {
			return token{}, err
		}
	}
	if reply.access == "" {
		f := before.nextFailure(g.failure(reply, before.Token, now), now)
		ts.endRefresh(ctx, func(s state) (next state, changed bool) {
			return s.failed(before.LockNumber, f)
		})
		return token{}, f.err()
	}

	// If this worker outlived its lock, the store may have kept a later token than t.
	newest := ts.snapshot().Token
	if newest.Access != "" {
		return newest, nil
	}
	return token{}, errRefreshInProgress
}

// endRefresh stores how a refresh ended without a token. If the store fails, the
// refresh lock keeps the other workers from trying again at once instead.
func (ts *tokenSource) endRefresh(ctx context.Context, change transition) {
	ctx, cancel := context.WithTimeout(ctx, storeTimeout)
	defer cancel()
	_ = ts.update(ctx, change)
}

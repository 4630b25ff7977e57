package credential

import (
	"bytes"
	"context"
	"fmt"
	"time"
)

// A snapshot is the shared state as this process last saw it, with what the process
// has learned since and has yet to store.
type snapshot struct {
	state
	// value is the state as it is stored.
	value []byte
	// readAt is when the store last answered.
	readAt time.Time
	// changed is closed when the store next returns a different value.
	changed chan struct{}
	// rejection is a refusal by the API that the state may not show yet.
	rejection rejection
	// unsaved is a token that is not in the store yet.
	unsaved      *token
	unsavedSince time.Time
}

func (s snapshot) tokenRejected() bool {
	return s.rejection.concerns(s.Token)
}

// cached returns a fresh token, or the error of a refresh that must not be repeated
// yet. If ok is false there is neither, and the caller must go to the store.
func (s snapshot) cached(g *grant, now time.Time) (t token, ok bool, err error) {
	if s.unsaved != nil || s.tokenRejected() {
		return token{}, false, nil
	}
	if s.Token.fresh(now) {
		return s.Token, true, nil
	}
	err = s.Failure.activeError(g, now)
	return token{}, err != nil, err
}

// A rejection says that the API refused an access token, and when that call was sent.
type rejection struct {
	access string
	sent   time.Time
}

func (r rejection) concerns(t token) bool {
	return r.access != "" && r.access == t.Access
}

// latest returns next, unless r is a later refusal of the same token.
func (r rejection) latest(next rejection) rejection {
	if r.access == next.access && r.sent.After(next.sent) {
		return r
	}
	return next
}

func (ts *tokenSource) snapshot() snapshot {
	ts.mu.Lock()
	defer ts.mu.Unlock()
	return ts.current
}

func (ts *tokenSource) editSnapshot(change func(*snapshot)) {
	ts.mu.Lock()
	defer ts.mu.Unlock()
	change(&ts.current)
}

// update applies change to the stored state, and starts over when another worker wrote
// first. The caller holds ioLock.
func (ts *tokenSource) update(ctx context.Context, change transition) error {
	for ctx.Err() == nil {
		snap := ts.snapshot()
		next, changed := change(snap.state)
		if !changed {
			return nil
		}
		value, err := ts.codec.encode(next)
		if err != nil {
			return ts.storeError(err)
		}
		keepUntil := next.keepUntil(ts.provider.now())
		stored, err := ts.provider.store.CompareAndSwapValue(ctx, ts.codec.name, snap.value, value, keepUntil)
		if err != nil {
			return ts.storeError(err)
		}
		if err := ts.observe(stored); err != nil {
			return err
		}
		if bytes.Equal(stored, value) {
			return nil
		}
	}
	return ts.storeError(ctx.Err())
}

// tryUpdate is update for a caller that does not hold ioLock and cannot wait long.
func (ts *tokenSource) tryUpdate(ctx context.Context, change transition) error {
	ctx, cancel := context.WithTimeout(ctx, refreshWait)
	defer cancel()
	if err := ts.lockIO(ctx); err != nil {
		return waitTimeoutError(ctx)
	}
	defer ts.unlockIO()
	return ts.update(ctx, change)
}

// tryUpdateIfChanged is tryUpdate, but does not even wait for ioLock if change would
// leave the snapshot as it is.
func (ts *tokenSource) tryUpdateIfChanged(ctx context.Context, change transition) error {
	if _, changed := change(ts.snapshot().state); !changed {
		return nil
	}
	return ts.tryUpdate(ctx, change)
}

// reload reads the stored state into the snapshot. The caller holds ioLock.
func (ts *tokenSource) reload(ctx context.Context) error {
	value, err := ts.provider.store.Value(ctx, ts.codec.name)
	if err != nil {
		return ts.storeError(err)
	}
	return ts.observe(value)
}

// observe puts a value that the store returned into the snapshot. A value that cannot
// be decoded is an error, and so is never overwritten.
func (ts *tokenSource) observe(value []byte) error {
	s, err := ts.codec.decode(value)
	if err != nil {
		return ts.storeError(err)
	}
	ts.editSnapshot(func(snap *snapshot) {
		if !bytes.Equal(snap.value, value) {
			close(snap.changed)
			snap.changed = make(chan struct{})
		}
		snap.state = s
		snap.value = value
		snap.readAt = time.Now()
	})
	return nil
}

func (ts *tokenSource) storeError(err error) error {
	return fmt.Errorf("%w: the stored token %s: %w", ErrUnavailable, ts.codec.name, err)
}

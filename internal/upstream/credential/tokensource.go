package credential

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"sync"
	"time"
)

const (
	// askTimeout is as long as the lock allows, since to hang up on the token
	// endpoint may lose a token that has rotated. A request that would have less
	// than minAskTime is not made.
	askTimeout   = lockFor - 5*time.Second
	minAskTime   = 15 * time.Second
	storeTimeout = 10 * time.Second
	// patience is how long a call waits for another worker's refresh, looking
	// each pollEvery. Most take a fraction of it; after it the job waits instead.
	patience  = 2 * time.Second
	pollEvery = 100 * time.Millisecond
)

var errBusy = fmt.Errorf("%w: another worker is refreshing the token", ErrUnavailable)

// A tokenSource is this process's view of one grant's succession of tokens.
type tokenSource struct {
	keeper *Provider
	seal   seal
	// busy is held by the one goroutine that may use the store or the endpoint.
	busy chan struct{}

	mu   sync.Mutex
	view view
}

type view struct {
	state
	// note is the state as stored.
	note []byte
	// seen is when the store last answered, and outdated is closed when it next
	// shows another note.
	seen     time.Time
	outdated chan struct{}
	// refused is a refusal by the API that the state may not show yet.
	refused rejection
	// unsaved is a token that the store has yet to take.
	unsaved      *token
	unsavedSince time.Time
}

// A rejection says that the API refused an access token, in a call that was sent
// at an instant.
type rejection struct {
	access string
	sent   time.Time
}

func (r rejection) of(t token) bool { return r.access != "" && r.access == t.Access }

// latest returns next, unless r is a later refusal of the same token.
func (r rejection) latest(next rejection) rejection {
	if r.access == next.access && r.sent.After(next.sent) {
		return r
	}
	return next
}

func (v view) doubted() bool { return v.refused.of(v.Token) }

// settled returns the token or the error that stands without any I/O, if one does.
func (v view) settled(g *grant, now time.Time) (t token, ok bool, err error) {
	if v.unsaved != nil || v.doubted() {
		return token{}, false, nil
	}
	if v.Token.fresh(now) {
		return v.Token, true, nil
	}
	err = v.Failure.standing(g, now)
	return token{}, err != nil, err
}

func newTokenSource(k *Provider, g *grant) (*tokenSource, error) {
	s, err := newSeal(g.identity())
	if err != nil {
		return nil, fmt.Errorf("%w: %w", ErrRefused, err)
	}
	return &tokenSource{keeper: k, seal: s, busy: make(chan struct{}, 1), view: view{outdated: make(chan struct{})}}, nil
}

func (c *tokenSource) look() view {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.view
}

func (c *tokenSource) edit(change func(*view)) {
	c.mu.Lock()
	defer c.mu.Unlock()
	change(&c.view)
}

// refuse records a refusal, unless its token is already history.
func (c *tokenSource) refuse(r rejection) {
	c.edit(func(v *view) {
		if r.of(v.Token) {
			v.refused = v.refused.latest(r)
		}
	})
}

// hopeful reports whether a new token may yet be the cure for a 401.
func (c *tokenSource) hopeful() bool { return c.look().Strikes <= maxStrikes }

// accept tells the other workers that the API took access, if that is news. If
// it cannot now, the next success will.
func (c *tokenSource) accept(ctx context.Context, access string) {
	now := c.keeper.now()
	_ = c.amendIfNeeded(ctx, func(s state) (state, bool) { return s.accepted(access, now) })
}

// amendIfNeeded is amend, but free if change would leave the view as it is.
func (c *tokenSource) amendIfNeeded(ctx context.Context, change func(state) (next state, changed bool)) error {
	if _, changed := change(c.look().state); !changed {
		return nil
	}
	return c.amend(ctx, change)
}

// amend is update for a call that does not hold busy and cannot wait long.
func (c *tokenSource) amend(ctx context.Context, change func(state) (next state, changed bool)) error {
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	if c.acquire(ctx) != nil {
		return late(ctx)
	}
	defer c.release()
	return c.update(ctx, change)
}

// acquire takes busy, unless ctx ends first.
func (c *tokenSource) acquire(ctx context.Context) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	select {
	case c.busy <- struct{}{}:
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

// release gives up busy. The chain stays pending while it has a token to save.
func (c *tokenSource) release() {
	if c.look().unsaved == nil {
		c.keeper.pending.remove(c)
	}
	<-c.busy
}

// token returns a token to call with. If one that is due for renewal cannot be
// renewed, it serves until it expires.
func (c *tokenSource) token(ctx context.Context, g *grant) (token, error) {
	t, ok, err := c.look().settled(g, c.keeper.now())
	if !ok {
		t, err = c.await(ctx, g)
	}
	if err == nil {
		return t, nil
	}
	v := c.look()
	if ctx.Err() == nil && !v.doubted() && v.Token.valid(c.keeper.now()) {
		return v.Token, nil
	}
	return token{}, err
}

// await runs obtain in a goroutine that outlives ctx: to hang up on the token
// endpoint could lose a token that has already rotated.
func (c *tokenSource) await(ctx context.Context, g *grant) (token, error) {
	giveUp := time.Now().Add(patience) // a span of this process's time, like the sleeps that fill it
	if c.acquire(ctx) != nil {
		return token{}, late(ctx)
	}
	c.keeper.pending.add(c)
	var (
		t    token
		err  error
		done = make(chan struct{})
	)
	c.keeper.working.Go(func() {
		before := c.look().unsaved
		t, err = c.obtain(context.WithoutCancel(ctx), g, giveUp)
		if errors.Is(err, errTooLate) && inInvocation(ctx) {
			c.keeper.putOff.add(c, g)
		}
		after := c.look().unsaved
		c.release()
		close(done)
		if after != nil && after != before {
			_ = c.keepSaving(c.keeper.open) // Flush reports a token that stays unsaved
		}
	})
	select {
	case <-done:
		return t, err
	case <-ctx.Done():
		return token{}, late(ctx)
	}
}

// late makes a caller that ran out of time wait, at no cost to its job: most of
// that time may have gone on another worker's lock. An endpoint that stays
// silent fails the refresh itself, and later callers get that failure.
func late(ctx context.Context) error {
	return fmt.Errorf("%w: waiting for a token: %w", ErrUnavailable, ctx.Err())
}

// obtain takes the stored token, waits for another worker's, or gets a new one.
func (c *tokenSource) obtain(ctx context.Context, g *grant, giveUp time.Time) (token, error) {
	t, ok, err := c.look().settled(g, c.keeper.now())
	if ok {
		return t, err
	}
	for {
		mine, err := c.contend(ctx, g)
		if err != nil {
			return token{}, err
		}
		if mine {
			return c.refresh(ctx, g)
		}
		v := c.look()
		now := c.keeper.now()
		if t, ok, err := v.settled(g, now); ok {
			return t, err
		}
		if tooLateToRefresh(ctx, g) {
			return token{}, errTooLate
		}
		if v.Token.valid(now) && !v.doubted() || !time.Now().Before(giveUp) {
			return token{}, errBusy
		}
		time.Sleep(pollEvery)
	}
}

// contend brings the view up to date, and takes the lock if a refresh is due
// and nobody else is at it.
func (c *tokenSource) contend(ctx context.Context, g *grant) (mine bool, err error) {
	ctx, cancel := context.WithTimeout(ctx, storeTimeout)
	defer cancel()
	if err := c.save(ctx); err != nil {
		return false, err
	}
	note, err := c.keeper.notes.Value(ctx, c.seal.name)
	if err := c.see(note, err); err != nil {
		return false, err
	}
	refused := c.look().refused
	err = c.update(ctx, func(s state) (state, bool) {
		now := c.keeper.now()
		lags := refused.of(s.Token) && s.Token.mayLag(refused.sent)
		firstLag := lags && !s.Token.wasRefused()
		if firstLag {
			s.Token.Refused = now
		}
		discard := refused.of(s.Token) && !lags && s.mayDiscard(now)
		if discard {
			s = s.discarded(now)
		}
		due := !s.Token.fresh(now) && !now.Before(s.Locked) && s.Failure.standing(g, now) == nil
		mine = due && !tooLateToRefresh(ctx, g)
		if mine {
			s = s.locked(now)
		}
		return s, firstLag || discard || mine
	})
	if err != nil {
		return false, err
	}
	c.edit(func(v *view) {
		if v.refused == refused {
			v.refused = rejection{}
		}
	})
	return mine, nil
}

// refresh asks the token endpoint and stores the outcome. It holds the lock.
func (c *tokenSource) refresh(ctx context.Context, g *grant) (token, error) {
	held := c.look().state
	asked := c.keeper.now()
	timeout := askTimeout - (lockFor - held.Locked.Sub(asked))
	if timeout < minAskTime || tooLateToRefresh(ctx, g) {
		// The store was slow or this process stalled, so the refresh is left to another.
		c.tell(ctx, func(s state) (state, bool) { return s.unlocked(held.Turn) })
		return token{}, errTooLate
	}
	askCtx, cancel := context.WithTimeout(ctx, timeToAsk(ctx, timeout))
	reply, style := g.ask(askCtx, c.keeper.client, held.Token)
	cancel()

	now := c.keeper.now()
	if t, changed := held.nextToken(g, reply, style, asked, now); changed {
		c.edit(func(v *view) {
			v.unsaved = &t
			v.unsavedSince = now
		})
		if err := c.save(ctx); err != nil {
			return token{}, err
		}
	}
	if reply.access == "" {
		f := held.nextFailure(g.failure(reply, held.Token, now), now)
		c.tell(ctx, func(s state) (state, bool) { return s.failed(held.Turn, f) })
		return token{}, f.err()
	}
	newest := c.look().Token
	if newest.Access != "" {
		return newest, nil
	}
	return token{}, errBusy
}

// tell stores how a turn ended without a token. If that fails, the lock holds the
// other workers back instead.
func (c *tokenSource) tell(ctx context.Context, change func(state) (next state, changed bool)) {
	ctx, cancel := context.WithTimeout(ctx, storeTimeout)
	defer cancel()
	_ = c.update(ctx, change)
}

// update stores change(state), starting over when another worker wrote first.
func (c *tokenSource) update(ctx context.Context, change func(state) (next state, changed bool)) error {
	for ctx.Err() == nil {
		v := c.look()
		next, changed := change(v.state)
		if !changed {
			return nil
		}
		note, err := c.seal.close(next)
		if err != nil {
			return c.see(nil, err)
		}
		stored, err := c.keeper.notes.CompareAndSwapValue(ctx, c.seal.name, v.note, note, next.keepUntil(c.keeper.now()))
		if err := c.see(stored, err); err != nil || bytes.Equal(stored, note) {
			return err
		}
	}
	return c.see(nil, ctx.Err())
}

// see takes in the store's answer. A note that cannot be read is an error, and
// so is never overwritten.
func (c *tokenSource) see(note []byte, err error) error {
	var s state
	if err == nil {
		s, err = c.seal.open(note)
	}
	if err != nil {
		return fmt.Errorf("%w: the stored token %s: %w", ErrUnavailable, c.seal.name, err)
	}
	c.edit(func(v *view) {
		if !bytes.Equal(v.note, note) {
			close(v.outdated)
			v.outdated = make(chan struct{})
		}
		v.state = s
		v.note = note
		v.seen = time.Now()
	})
	return nil
}

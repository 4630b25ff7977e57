package credential

import (
	"bytes"
	"context"
	"fmt"
	"sync"
	"time"
)

const (
	// A token request and the saving of its answer together fit in lockFor.
	askTimeout   = 15 * time.Second
	storeTimeout = 10 * time.Second
	// patience is how long a call waits for another worker's refresh, looking
	// each pollEvery. Most take a fraction of it; after it the job waits instead.
	patience  = 2 * time.Second
	pollEvery = 100 * time.Millisecond
	// saveEvery spaces the tries to save a token while the store is failing.
	saveEvery = 500 * time.Millisecond
)

var errBusy = fmt.Errorf("%w: another worker is refreshing the token", ErrUnavailable)

// A chain is this process's view of one grant's succession of tokens.
type chain struct {
	keeper *Keeper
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
	// refused is an access token that got a 401 which the state may not show yet.
	refused string
	// unsaved is a token that the store has yet to take.
	unsaved *token
}

func (v view) doubted() bool { return v.refused != "" && v.refused == v.Token.Access }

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

func newChain(k *Keeper, g *grant) (*chain, error) {
	s, err := newSeal(g.identity())
	if err != nil {
		return nil, fmt.Errorf("%w: %w", ErrRefused, err)
	}
	return &chain{keeper: k, seal: s, busy: make(chan struct{}, 1)}, nil
}

func (c *chain) look() view {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.view
}

func (c *chain) edit(change func(*view)) {
	c.mu.Lock()
	defer c.mu.Unlock()
	change(&c.view)
}

// refuse records a 401 for access, unless that token is already history.
func (c *chain) refuse(access string) {
	c.edit(func(v *view) {
		if v.Token.Access == access {
			v.refused = access
		}
	})
}

// hopeful reports whether a new token may yet be the cure for a 401.
func (c *chain) hopeful() bool { return c.look().Strikes <= maxStrikes }

// accept clears the strikes, as the API took access. If it cannot now, the next
// success will.
func (c *chain) accept(ctx context.Context, access string) {
	if v := c.look(); v.Strikes == 0 || v.Token.Access != access {
		return
	}
	select {
	case c.busy <- struct{}{}:
		defer func() { <-c.busy }()
	default:
		return
	}
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	_ = c.update(ctx, func(s state) (state, bool) {
		changed := s.Strikes > 0 && s.Token.Access == access
		s.Strikes = 0
		return s, changed
	})
}

// token returns a token to call with. If one that is due for renewal cannot be
// renewed, it serves until it expires.
func (c *chain) token(ctx context.Context, g *grant) (token, error) {
	t, ok, err := c.look().settled(g, c.keeper.now())
	if !ok {
		t, err = c.await(ctx, g)
	}
	if err == nil {
		return t, nil
	}
	if v := c.look(); ctx.Err() == nil && !v.doubted() && v.Token.valid(c.keeper.now()) {
		return v.Token, nil
	}
	return token{}, err
}

// await runs obtain in a goroutine that outlives ctx: to hang up on the token
// endpoint could lose a token that has already rotated.
func (c *chain) await(ctx context.Context, g *grant) (token, error) {
	giveUp := time.Now().Add(patience) // a span of this process's time, like the sleeps that fill it
	select {
	case c.busy <- struct{}{}:
	case <-ctx.Done():
		return token{}, late(ctx)
	}
	var (
		t    token
		err  error
		done = make(chan struct{})
	)
	c.keeper.working.Go(func() {
		t, err = c.obtain(context.WithoutCancel(ctx), g, giveUp)
		<-c.busy
		close(done)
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
func (c *chain) obtain(ctx context.Context, g *grant, giveUp time.Time) (token, error) {
	if t, ok, err := c.look().settled(g, c.keeper.now()); ok {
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
		v, now := c.look(), c.keeper.now()
		if t, ok, err := v.settled(g, now); ok {
			return t, err
		}
		if v.Token.valid(now) && !v.doubted() || !time.Now().Before(giveUp) {
			return token{}, errBusy
		}
		time.Sleep(pollEvery)
	}
}

// contend brings the view up to date, and takes the lock if a refresh is due
// and nobody else is at it.
func (c *chain) contend(ctx context.Context, g *grant) (mine bool, err error) {
	ctx, cancel := context.WithTimeout(ctx, storeTimeout)
	defer cancel()
	if err := c.flush(ctx); err != nil {
		return false, err
	}
	note, err := c.keeper.notes.Note(ctx, c.seal.name)
	if err := c.see(note, err); err != nil {
		return false, err
	}
	refused := c.look().refused
	err = c.update(ctx, func(s state) (state, bool) {
		now := c.keeper.now()
		discard := refused != "" && s.Token.Access == refused && s.mayDiscard(now)
		if discard {
			s = s.discarded(now)
		}
		mine = !s.Token.fresh(now) && !now.Before(s.Locked) && s.Failure.standing(g, now) == nil
		if mine {
			s = s.locked(now)
		}
		return s, discard || mine
	})
	if err != nil {
		return false, err
	}
	c.edit(func(v *view) {
		if v.refused == refused {
			v.refused = ""
		}
	})
	return mine, nil
}

// refresh asks the token endpoint and stores the outcome. It holds the lock.
func (c *chain) refresh(ctx context.Context, g *grant) (token, error) {
	held, now := c.look().state, c.keeper.now()
	if held.Locked.Sub(now) < askTimeout {
		return token{}, errBusy // this process stalled, and another may be about to take over
	}
	askCtx, cancel := context.WithTimeout(ctx, askTimeout)
	t, askErr := g.ask(askCtx, c.keeper.client, held.Token, now)
	cancel()

	ctx, cancel = context.WithTimeout(ctx, storeTimeout)
	defer cancel()
	if askErr != nil {
		return token{}, c.fail(ctx, g, held, askErr)
	}
	t.Turn = held.Turn
	c.edit(func(v *view) { v.unsaved = &t })
	for err := c.flush(ctx); err != nil; err = c.flush(ctx) {
		select {
		case <-time.After(saveEvery):
		case <-ctx.Done():
			return token{}, err
		}
	}
	if newest := c.look().Token; newest.Access != "" {
		return newest, nil
	}
	return token{}, errBusy
}

// fail tells the other workers of a failed refresh, and returns it as an error.
func (c *chain) fail(ctx context.Context, g *grant, held state, cause error) error {
	now := c.keeper.now()
	f := g.failure(cause, held.Token, now)
	// If this is not stored, the lock holds the others back instead.
	_ = c.update(ctx, func(s state) (state, bool) { return s.failed(held.Turn, f, now) })
	return f.err()
}

// flush saves the token that only this process knows, if there is one.
func (c *chain) flush(ctx context.Context) error {
	t := c.look().unsaved
	if t == nil {
		return nil
	}
	if err := c.update(ctx, func(s state) (state, bool) { return s.refreshed(*t) }); err != nil {
		return err
	}
	c.edit(func(v *view) { v.unsaved = nil })
	return nil
}

// update stores change(state), starting over when another worker wrote first.
func (c *chain) update(ctx context.Context, change func(state) (next state, changed bool)) error {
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
		stored, err := c.keeper.notes.SwapNote(ctx, c.seal.name, v.note, note, next.keepUntil(c.keeper.now()))
		if err := c.see(stored, err); err != nil || bytes.Equal(stored, note) {
			return err
		}
	}
	return c.see(nil, ctx.Err())
}

// see takes in the store's answer. A note that cannot be read is an error, and
// so is never overwritten.
func (c *chain) see(note []byte, err error) error {
	var s state
	if err == nil {
		s, err = c.seal.open(note)
	}
	if err != nil {
		return fmt.Errorf("%w: the stored token %s: %w", ErrUnavailable, c.seal.name, err)
	}
	c.edit(func(v *view) { v.state, v.note = s, note })
	return nil
}

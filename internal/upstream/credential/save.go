package credential

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"
	"time"
)

// From the moment that a refresh token rotates until the store has the new one,
// this process holds the only copy.

const (
	// While the store is failing, a save is tried each saveEvery for saveFor. After
	// that it is tried once at each use of the token and at each Flush.
	saveEvery = 500 * time.Millisecond
	saveFor   = 15 * time.Minute
)

// Flush waits for the refreshes under way, and until the store has every token
// that only this process knows. If ctx ends first, it says what is at risk; the
// work goes on for as long as the process does. With nothing pending it is free.
func (k *Provider) Flush(ctx context.Context) error {
	var errs []error
	for _, c := range k.pending.all() {
		if err := c.keepSaving(ctx); err != nil {
			errs = append(errs, err)
		}
	}
	if len(errs) > 0 {
		return fmt.Errorf("a new OAuth token is not saved, and if it is lost you may have to authorise again: %w", errors.Join(errs...))
	}
	return nil
}

// keepSaving returns nil once c has no refresh under way and no token to save.
func (c *tokenSource) keepSaving(ctx context.Context) error {
	for {
		if err := c.acquire(ctx); err != nil {
			return fmt.Errorf("waiting for the token %s: %w", c.seal.name, err)
		}
		err := c.save(ctx)
		giveUp := c.look().unsavedSince.Add(saveFor)
		c.release()
		if err == nil || c.keeper.now().After(giveUp) {
			return err
		}
		select {
		case <-time.After(saveEvery):
		case <-ctx.Done():
			return err
		}
	}
}

// save stores the token that only this process knows, if there is one.
func (c *tokenSource) save(ctx context.Context) error {
	t := c.look().unsaved
	if t == nil {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, storeTimeout)
	defer cancel()
	if err := c.update(ctx, func(s state) (state, bool) { return s.refreshed(*t) }); err != nil {
		return err
	}
	c.edit(func(v *view) { v.unsaved = nil })
	return nil
}

// pendingChains are those with a refresh under way or a token to save. Unlike the
// cache of chains, it never evicts one.
type pendingChains struct {
	mu     sync.Mutex
	chains map[*tokenSource]struct{}
}

func (p *pendingChains) add(c *tokenSource) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.chains == nil {
		p.chains = map[*tokenSource]struct{}{}
	}
	p.chains[c] = struct{}{}
}

func (p *pendingChains) remove(c *tokenSource) {
	p.mu.Lock()
	defer p.mu.Unlock()
	delete(p.chains, c)
}

func (p *pendingChains) all() []*tokenSource {
	p.mu.Lock()
	defer p.mu.Unlock()
	return slices.Collect(maps.Keys(p.chains))
}

// find returns the chain whose note has this name, or nil.
func (p *pendingChains) find(name string) *tokenSource {
	for _, c := range p.all() {
		if c.seal.name == name {
			return c
		}
	}
	return nil
}

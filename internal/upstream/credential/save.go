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
	// While the store is failing, a save is tried each saveInterval for savePeriod. After
	// that it is tried once at each use of the token and at each Flush.
	saveInterval = 500 * time.Millisecond
	savePeriod   = 15 * time.Minute
)

// Flush waits for the refreshes under way, and until the store has every token
// that only this process knows. If ctx ends first, it says what is at risk; the
// work goes on for as long as the process does. With nothing pending it does no I/O.
func (p *Provider) Flush(ctx context.Context) error {
	var errs []error
	for _, source := range p.pending.all() {
		if err := source.keepSaving(ctx); err != nil {
			errs = append(errs, err)
		}
	}
	if len(errs) > 0 {
		return fmt.Errorf("a new OAuth token is not saved, and if it is lost you may have to authorise again: %w",
			errors.Join(errs...))
	}
	return nil
}

// keepSaving returns nil once ts has no refresh under way and no token to save.
func (ts *tokenSource) keepSaving(ctx context.Context) error {
	for {
		if err := ts.lockIO(ctx); err != nil {
			return fmt.Errorf("waiting for the token %s: %w", ts.codec.name, err)
		}
		err := ts.save(ctx)
		giveUp := ts.snapshot().unsavedSince.Add(savePeriod)
		ts.unlockIO()
		if err == nil || ts.provider.now().After(giveUp) {
			return err
		}
		select {
		case <-time.After(saveInterval):
		case <-ctx.Done():
			return err
		}
	}
}

// save stores the token that only this process knows, if there is one. The caller
// holds ioLock, or is the only goroutine left.
func (ts *tokenSource) save(ctx context.Context) error {
	unsaved := ts.snapshot().unsaved
	if unsaved == nil {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, storeTimeout)
	defer cancel()
	err := ts.update(ctx, func(s state) (next state, changed bool) {
		return s.refreshed(*unsaved)
	})
	if err != nil {
		return err
	}
	ts.editSnapshot(func(snap *snapshot) { snap.unsaved = nil })
	return nil
}

// pendingSources are the token sources with a refresh under way or a token to save.
// Unlike the Provider's cache, this set never evicts one.
type pendingSources struct {
	mu      sync.Mutex
	sources map[*tokenSource]struct{}
}

func (p *pendingSources) add(source *tokenSource) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.sources == nil {
		p.sources = map[*tokenSource]struct{}{}
	}
	p.sources[source] = struct{}{}
}

func (p *pendingSources) remove(source *tokenSource) {
	p.mu.Lock()
	defer p.mu.Unlock()
	delete(p.sources, source)
}

func (p *pendingSources) all() []*tokenSource {
	p.mu.Lock()
	defer p.mu.Unlock()
	return slices.Collect(maps.Keys(p.sources))
}

// find returns the source whose stored value has this name, or nil.
func (p *pendingSources) find(name string) *tokenSource {
	for _, source := range p.all() {
		if source.codec.name == name {
			return source
		}
	}
	return nil
}

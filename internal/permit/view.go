package permit

import (
	"context"
	"errors"
	"time"

	"github.com/sluice/sluice/internal/gate"
	"github.com/sluice/sluice/internal/permit/control"
)

const (
	// trustFor is how long a refusal is repeated from memory.
	trustFor = 30 * time.Second
	// maxViews bounds memory. A lost view costs one more request.
	maxViews = 10_000
	// maxRounds bounds the tries of one change when other workers keep making theirs.
	maxRounds = 16
)

var errContended = errors.New("other workers keep changing the gate")

// A view is what was last seen of one gate. It is never modified.
type view struct {
	text    string
	control *control.Control
	state   *gate.State
	seen    gate.Instant
	guessed bool
}

// view returns the last view of lv, or else a guess: unused, on our own terms.
func (k *Keeper) view(lv level) *view {
	k.mu.Lock()
	defer k.mu.Unlock()
	v := k.views[lv.name]
	// A guess is kept, since the API's gate may never be used, but not past its terms.
	if v == nil || (v.guessed && !lv.matches(v.control)) {
		v = lv.unused(0)
		v.guessed = true
		k.keep(lv, v)
	}
	return v
}

// keep stores a view. The caller holds the mutex.
func (k *Keeper) keep(lv level, v *view) {
	if _, known := k.views[lv.name]; !known && len(k.views) >= maxViews {
		clear(k.views)
	}
	k.views[lv.name] = v
}

func (lv level) unused(seen gate.Instant) *view {
	c := &control.Control{Terms: lv.terms, Stamp: lv.stamp, Tallies: lv.tallies}
	return &view{text: c.Encode(), control: c, state: new(gate.State), seen: seen}
}

// see records that lv's gate has this control and, as far as is known, this state.
func (k *Keeper) see(lv level, text string, state *gate.State, now gate.Instant) (*view, error) {
	v := &view{text: text, state: state, seen: now}
	if last := k.view(lv); last.text == text {
		v.control = last.control
	} else if text == "" {
		v = lv.unused(now)
	} else {
		var err error
		if v.control, err = control.Decode(text); err != nil {
			return nil, err
		}
	}
	k.mu.Lock()
	defer k.mu.Unlock()
	k.keep(lv, v)
	return v, nil
}

// recent returns a view no older than maxAge, reading the gate if need be.
func (k *Keeper) recent(ctx context.Context, lv level, maxAge time.Duration) (*view, error) {
	now := k.now()
	if v := k.view(lv); v.seen <= now && now.Sub(v.seen) < maxAge {
		return v, nil
	}
	state, err := k.Store.Load(ctx, lv.name, now)
	if err != nil {
		return nil, err
	}
	return k.see(lv, state.Control, &state, now)
}

// amend changes lv's control, and starts over from the other worker's version
// if one got in first. A change that changes nothing costs no request.
func (k *Keeper) amend(ctx context.Context, lv level, change func(*control.Control, gate.Instant)) (*control.Control, error) {
	for range maxRounds {
		v, now := k.view(lv), k.now()
		next := v.control.Edit(now)
		change(next, now)
		text := next.Encode()
		if text == v.control.Edit(now).Encode() {
			return next, nil
		}
		current, err := k.Store.Amend(ctx, lv.name, gate.Amendment{From: v.text, To: text, Until: next.Until(now)}, now)
		if err == nil {
			_, err = k.see(lv, current, v.state, now)
		}
		if err != nil || current == text {
			return next, err
		}
	}
	return nil, errContended
}

// warnOfOtherTerms says, once for each API, that a guest has found other limits in force.
func (k *Keeper) warnOfOtherTerms(lv level, a *Ask, c *control.Control) {
	if lv.stamp != 0 || lv.terms.Equal(c.Terms) {
		return
	}
	k.mu.Lock()
	defer k.mu.Unlock()
	if !k.warned[a.API.Name] {
		k.warned[a.API.Name] = true
		k.Log.Warn("the shared store holds other limits than this configuration, so both are kept; --replace-limits replaces them",
			"api", a.API.Name, "stored", c.Terms.String(), "configured", lv.terms.String())
	}
}

// Reopen ends the pauses and closes the breakers that stop a's calls.
func (k *Keeper) Reopen(ctx context.Context, a *Ask) error {
	own, shared := k.levels(a)
	for _, lv := range []level{own, shared} {
		if _, err := k.recent(ctx, lv, 0); err != nil {
			return err
		}
		if _, err := k.amend(ctx, lv, func(c *control.Control, _ gate.Instant) {
			*c = control.Control{Terms: c.Terms, Stamp: c.Stamp, Edits: c.Edits, Tallies: c.Tallies}
		}); err != nil {
			return err
		}
	}
	return nil
}

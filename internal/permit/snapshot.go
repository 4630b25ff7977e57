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
	// maxSnapshots bounds memory. A lost view costs one more request.
	maxSnapshots = 10_000
	// maxRounds bounds the tries of one change when other workers keep making theirs.
	maxRounds = 16
)

var errContended = errors.New("other workers keep changing the gate")

// A snapshot is what was last seen of one gate. It is never modified.
type snapshot struct {
	text    string
	control *control.Control
	state   *gate.State
	seen    gate.Instant
	guessed bool
}

// snapshot returns the last view of lv, or else a guess: unused, on our own terms.
func (k *Manager) snapshot(ref gateRef) *snapshot {
	k.mu.Lock()
	defer k.mu.Unlock()
	v := k.snapshots[ref.name]
	// A guess is kept, since the API's gate may never be used, but not past its terms.
	if v == nil || (v.guessed && !ref.matches(v.control)) {
		v = ref.unused(0)
		v.guessed = true
		k.keep(ref, v)
	}
	return v
}

// keep stores a view. The caller holds the mutex.
func (k *Manager) keep(ref gateRef, v *snapshot) {
	_, known := k.snapshots[ref.name]
	if !known && len(k.snapshots) >= maxSnapshots {
		clear(k.snapshots)
	}
	k.snapshots[ref.name] = v
}

func (ref gateRef) unused(seen gate.Instant) *snapshot {
	c := &control.Control{Terms: ref.terms, LimitsVersion: ref.limitsVersion, Tallies: ref.tallies}
	return &snapshot{text: c.Encode(), control: c, state: new(gate.State), seen: seen}
}

// see records that lv's gate has this control and, as far as is known, this state.
func (k *Manager) see(ref gateRef, text string, state *gate.State, now gate.Instant) (*snapshot, error) {
	v := &snapshot{text: text, state: state, seen: now}
	last := k.snapshot(ref)
	if last.text == text {
		v.control = last.control
	} else if text == "" {
		v = ref.unused(now)
	} else {
		var err error
		v.control, err = control.Decode(text)
		if err != nil {
			return nil, err
		}
	}
	k.mu.Lock()
	defer k.mu.Unlock()
	k.keep(ref, v)
	return v, nil
}

// recent returns a view no older than maxAge, reading the gate if need be.
func (k *Manager) recent(ctx context.Context, ref gateRef, maxAge time.Duration) (*snapshot, error) {
	now := k.now()
	v := k.snapshot(ref)
	if v.seen <= now && now.Sub(v.seen) < maxAge {
		return v, nil
	}
	state, err := k.Store.Load(ctx, ref.name, now)
	if err != nil {
		return nil, err
	}
	return k.see(ref, state.Control, &state, now)
}

// amend changes lv's control, and starts over from the other worker's version
// if one got in first. A change that changes nothing costs no request.
func (k *Manager) amend(ctx context.Context, ref gateRef, change func(*control.Control, gate.Instant)) (*control.Control, error) {
	for range maxRounds {
		v := k.snapshot(ref)
		now := k.now()
		next := v.control.Edit(now)
		change(next, now)
		text := next.Encode()
		if text == v.control.Edit(now).Encode() {
			return next, nil
		}
		current, err := k.Store.Amend(ctx, ref.name, gate.Amendment{From: v.text, To: text, Until: next.Until(now)}, now)
		if err == nil {
			_, err = k.see(ref, current, v.state, now)
		}
		if err != nil || current == text {
			return next, err
		}
	}
	return nil, errContended
}

// warnOfOtherTerms says, once for each API, that a guest has found other limits in force.
func (k *Manager) warnOfOtherTerms(ref gateRef, a *Request, c *control.Control) {
	if ref.limitsVersion != 0 || ref.terms.Equal(c.Terms) {
		return
	}
	k.mu.Lock()
	defer k.mu.Unlock()
	if !k.warned[a.API.Name] {
		k.warned[a.API.Name] = true
		k.Log.Warn("the shared store holds other limits than this configuration, so both are kept; --replace-limits replaces them",
			"api", a.API.Name, "stored", c.Terms.String(), "configured", ref.terms.String())
	}
}

// Reopen ends the pauses and closes the breakers that stop a's calls.
func (k *Manager) Reopen(ctx context.Context, a *Request) error {
	own, shared := k.gateRefs(a)
	for _, ref := range []gateRef{own, shared} {
		if _, err := k.recent(ctx, ref, 0); err != nil {
			return err
		}
		if _, err := k.amend(ctx, ref, func(c *control.Control, _ gate.Instant) {
			*c = control.Control{Terms: c.Terms, LimitsVersion: c.LimitsVersion, Edits: c.Edits, Tallies: c.Tallies}
		}); err != nil {
			return err
		}
	}
	return nil
}

package permit

import (
	"context"
	"slices"
	"sync/atomic"

	"github.com/sluice/sluice/internal/gate"
	"github.com/sluice/sluice/internal/permit/control"
)

// A preparation is this worker's work on one API's gate.
type preparation struct {
	// turn lets one caller do it for all, since it may read every key's gate.
	turn chan struct{}
	// terms has those that were in force when it was last done.
	terms atomic.Pointer[control.Terms]
}

func (k *Manager) preparation(shared gateRef) *preparation {
	p, ok := k.preparations.Load(shared.name)
	if !ok {
		p, _ = k.preparations.LoadOrStore(shared.name, &preparation{turn: make(chan struct{}, 1)})
	}
	return p.(*preparation)
}

func (k *Manager) prepareShared(ctx context.Context, a *Request, shared gateRef) error {
	p := k.preparation(shared)
	select {
	case p.turn <- struct{}{}:
		defer func() { <-p.turn }()
	case <-ctx.Done():
		return ctx.Err()
	}
	for range maxRounds {
		if !k.outdated(shared) {
			return nil
		}
		done, err := k.editShared(ctx, a, shared)
		if err != nil {
			return err
		}
		if done {
			p.terms.Store(new(shared.inForce(k.snapshot(shared).control)))
		}
	}
	return errContended
}

// outdated reports whether the API's gate has yet to be read or written.
func (k *Manager) outdated(shared gateRef) bool {
	prepared := k.preparation(shared).terms.Load()
	v := k.snapshot(shared)
	return prepared == nil || v.guessed || shared.rewrites(v) || !prepared.Equal(shared.inForce(v.control))
}

// rewrites reports whether the worker should write its terms to the API's gate.
// With no limit before or after, no call passes that gate.
func (ref gateRef) rewrites(v *snapshot) bool {
	return ref.replaces(v.control) && len(ref.terms.Limits)+len(v.control.Terms.Limits) > 0
}

// editShared is [Manager.edit] for the API's gate, and keeps the memo too.
func (k *Manager) editShared(ctx context.Context, a *Request, shared gateRef) (done bool, err error) {
	v, err := k.recent(ctx, shared, 0)
	if err != nil {
		return false, err
	}
	m, err := k.loadMemo(ctx, a, v)
	if err != nil {
		return false, err
	}
	switch {
	case v.state.Writes == 0:
		done, err = k.startShared(ctx, a, shared, v, m)
	case shared.rewrites(v):
		done, err = k.changeShared(ctx, a, shared, v, m)
	case shared.limitsVersion == 0:
		done, err = k.joinShared(ctx, a, shared, v, m)
	default:
		done = true
	}
	if !done || err != nil {
		return false, err
	}
	m.Record(k.sharedLimits(shared), a.API.PerKey.Limits, shared.limitsVersion)
	return k.saveMemo(ctx, a, m)
}

// startShared creates the API's gate if a limit that the memo lacks has calls to count.
func (k *Manager) startShared(ctx context.Context, a *Request, shared gateRef, v *snapshot, m *memo) (done bool, err error) {
	quiet := control.Gate{Control: &control.Control{Terms: m.Terms}, State: new(gate.State)}
	if shared.limitsVersion != 0 && m.LimitsVersion == 0 {
		quiet.Control.Terms = control.Terms{} // they were a guest's, which not every call passed
	}
	change := shared.change(a)
	change.Keys = quiet.KeyCallsFor(change, k.now())
	if change.Keys == nil {
		return true, nil
	}
	if m.IsNew() {
		change.Keys.InFlightCost(shared.terms.Limits) // it may be a quiet spell before an upgrade
	}
	if err := k.addKeyCalls(ctx, a, change.Keys, m); err != nil {
		return false, err
	}
	next := quiet.Apply(change, k.now())
	if len(next.State.Meters) == 0 {
		return true, nil
	}
	return k.replaceGate(ctx, shared, v, next)
}

// changeShared replaces the terms of the API's gate.
func (k *Manager) changeShared(ctx context.Context, a *Request, shared gateRef, v *snapshot, m *memo) (done bool, err error) {
	change := shared.change(a)
	change.Keys = v.gate().KeyCallsFor(change, k.now())
	change.Untallied = m.Untallied
	if m.IsNew() && m.Untallied != nil {
		if err := k.narrowToStoredKeys(ctx, a, m.Untallied); err != nil {
			return false, err
		}
	}
	if change.Keys != nil {
		if err := k.addKeyCalls(ctx, a, change.Keys, m); err != nil {
			return false, err
		}
	}
	v, err = k.reread(ctx, shared, v)
	if v == nil || !shared.rewrites(v) {
		return false, err
	}
	return k.replaceGate(ctx, shared, v, v.gate().Apply(change, k.now()))
}

// joinShared has those of a guest's limits that the memo lacks count the keys' calls.
func (k *Manager) joinShared(ctx context.Context, a *Request, shared gateRef, v *snapshot, m *memo) (done bool, err error) {
	change := shared.change(a)
	passed := control.Terms{Limits: slices.Concat(v.control.Terms.Limits, m.Terms.Limits)}
	change.Keys = control.Gate{Control: &control.Control{Terms: passed}}.KeyCallsFor(change, k.now())
	if change.Keys == nil {
		return true, nil
	}
	if err := k.addKeyCalls(ctx, a, change.Keys, m); err != nil {
		return false, err
	}
	v, err = k.reread(ctx, shared, v)
	if v == nil {
		return false, err
	}
	next := v.gate().Join(change, k.now())
	if next == nil {
		return true, nil
	}
	return k.replaceState(ctx, shared, next)
}

// reread returns a view of the API's gate after the keys were read, since other
// workers went on writing meanwhile. It is nil if the terms are no longer those in v.
func (k *Manager) reread(ctx context.Context, shared gateRef, v *snapshot) (*snapshot, error) {
	current, err := k.recent(ctx, shared, 0)
	if err != nil || current.state.Writes == 0 || !current.control.Terms.Equal(v.control.Terms) {
		return nil, err
	}
	return current, nil
}

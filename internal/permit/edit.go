package permit

import (
	"context"

	"github.com/sluice/sluice/internal/gate"
	"github.com/sluice/sluice/internal/permit/control"
)

// prepare brings a's gates in line with the worker's terms where a refused
// request would not: a limit may have moved from one gate to the other. It reads
// the API's gate and memo once, and otherwise costs nothing until there is an edit.
func (k *Manager) prepare(ctx context.Context, a *Request, own, shared gateRef) error {
	if k.outdated(shared) {
		if err := k.prepareShared(ctx, a, shared); err != nil {
			return err
		}
	}
	// A key's first request would adopt our terms with nothing spent.
	if own.limitsVersion != 0 && k.snapshot(shared).control.HasLifted(k.now()) && k.snapshot(own).state.Writes == 0 {
		_, err := k.editKey(ctx, a, own)
		return err
	}
	return nil
}

// sharedLimits returns the limits on all keys that the worker keeps to.
func (k *Manager) sharedLimits(shared gateRef) []gate.Limit {
	return shared.inForce(k.snapshot(shared).control).Limits
}

// edit puts the worker's terms in force, keeping what was spent. If another
// write gets in first it is not done, and the caller comes round again.
func (k *Manager) edit(ctx context.Context, a *Request, ref gateRef) (done bool, err error) {
	if ref.shared {
		return k.editShared(ctx, a, ref)
	}
	return k.editKey(ctx, a, ref)
}

func (k *Manager) editKey(ctx context.Context, a *Request, own gateRef) (done bool, err error) {
	v, err := k.recent(ctx, own, 0)
	if err != nil {
		return false, err
	}
	next := editedKey(a, own, v, k.snapshot(k.sharedGateRef(a)), k.now())
	if next == nil {
		return true, nil
	}
	return k.replaceGate(ctx, own, v, *next)
}

// editedKey returns the key's gate in v as it would be under the worker's terms,
// given a view of the API's. It is nil if that is no different.
func editedKey(a *Request, own gateRef, v, api *snapshot, now gate.Instant) *control.Gate {
	change := own.change(a)
	change.API = new(api.gate())
	if own.replaces(v.control) {
		return new(v.gate().Apply(change, now))
	}
	if v.state.Writes != 0 || own.limitsVersion == 0 || !api.control.HasLifted(now) {
		return nil
	}
	next := control.Gate{Control: new(control.Control), State: v.state}.Apply(change, now)
	if len(next.State.Meters) == 0 {
		return nil
	}
	return &next
}

// change is the one that puts lv's terms in force.
func (ref gateRef) change(a *Request) control.Change {
	if ref.shared {
		return control.Change{Terms: ref.terms, Beside: a.Own.Limits}
	}
	return control.Change{Terms: ref.terms, Tallies: ref.tallies, Beside: a.Shared.Limits}
}

// replaceGate stores next in place of the gate in v.
func (k *Manager) replaceGate(ctx context.Context, ref gateRef, v *snapshot, next control.Gate) (done bool, err error) {
	next.Control.LimitsVersion = ref.limitsVersion
	next.State.Control = next.Control.Encode()
	done, err = k.replaceState(ctx, ref, next.State)
	if done && !v.control.Terms.Equal(ref.terms) {
		k.Log.Info("limits replaced", "gate", ref.name, "old", v.control.Terms.String(), "new", ref.terms.String())
	}
	return done, err
}

func (k *Manager) replaceState(ctx context.Context, ref gateRef, next *gate.State) (done bool, err error) {
	now := k.now()
	done, err = k.Store.Replace(ctx, ref.name, *next, now)
	if !done {
		return false, err
	}
	next.Writes++
	_, err = k.see(ref, next.Control, next, now)
	return true, err
}

func (v *snapshot) gate() control.Gate { return control.Gate{Control: v.control, State: v.state} }

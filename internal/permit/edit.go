package permit

import (
	"context"

	"github.com/sluice/sluice/internal/gate"
	"github.com/sluice/sluice/internal/permit/control"
)

// prepare brings a's gates in line with the worker's terms where a refused
// request would not: a limit may have moved from one gate to the other. It reads
// the API's gate and memo once, and otherwise costs nothing until there is an edit.
func (k *Keeper) prepare(ctx context.Context, a *Ask, own, shared level) error {
	if k.outdated(shared) {
		if err := k.prepareShared(ctx, a, shared); err != nil {
			return err
		}
	}
	// A key's first request would adopt our terms with nothing spent.
	if own.stamp != 0 && k.view(shared).control.HasLifted(k.now()) && k.view(own).state.Writes == 0 {
		_, err := k.editKey(ctx, a, own)
		return err
	}
	return nil
}

// sharedLimits returns the limits on all keys that the worker keeps to.
func (k *Keeper) sharedLimits(shared level) []gate.Limit {
	return shared.inForce(k.view(shared).control).Limits
}

// edit puts the worker's terms in force, keeping what was spent. If another
// write gets in first it is not done, and the caller comes round again.
func (k *Keeper) edit(ctx context.Context, a *Ask, lv level) (done bool, err error) {
	if lv.shared {
		return k.editShared(ctx, a, lv)
	}
	return k.editKey(ctx, a, lv)
}

func (k *Keeper) editKey(ctx context.Context, a *Ask, own level) (done bool, err error) {
	v, err := k.recent(ctx, own, 0)
	if err != nil {
		return false, err
	}
	next := editedKey(a, own, v, k.view(k.sharedLevel(a)), k.now())
	if next == nil {
		return true, nil
	}
	return k.replaceGate(ctx, own, v, *next)
}

// editedKey returns the key's gate in v as it would be under the worker's terms,
// given a view of the API's. It is nil if that is no different.
func editedKey(a *Ask, own level, v, api *view, now gate.Instant) *control.Gate {
	change := own.change(a)
	change.API = new(api.gate())
	if own.replaces(v.control) {
		return new(v.gate().Apply(change, now))
	}
	if v.state.Writes != 0 || own.stamp == 0 || !api.control.HasLifted(now) {
		return nil
	}
	next := control.Gate{Control: new(control.Control), State: v.state}.Apply(change, now)
	if len(next.State.Meters) == 0 {
		return nil
	}
	return &next
}

// change is the one that puts lv's terms in force.
func (lv level) change(a *Ask) control.Change {
	if lv.shared {
		return control.Change{Terms: lv.terms, Beside: a.Own.Limits}
	}
	return control.Change{Terms: lv.terms, Tallies: lv.tallies, Beside: a.Shared.Limits}
}

// replaceGate stores next in place of the gate in v.
func (k *Keeper) replaceGate(ctx context.Context, lv level, v *view, next control.Gate) (done bool, err error) {
	next.Control.Stamp = lv.stamp
	next.State.Control = next.Control.Encode()
	done, err = k.replaceState(ctx, lv, next.State)
	if done && !v.control.Terms.Equal(lv.terms) {
		k.Log.Info("limits replaced", "gate", lv.name, "old", v.control.Terms.String(), "new", lv.terms.String())
	}
	return done, err
}

func (k *Keeper) replaceState(ctx context.Context, lv level, next *gate.State) (done bool, err error) {
	now := k.now()
	done, err = k.Store.Replace(ctx, lv.name, *next, now)
	if !done {
		return false, err
	}
	next.Writes++
	_, err = k.see(lv, next.Control, next, now)
	return true, err
}

func (v *view) gate() control.Gate { return control.Gate{Control: v.control, State: v.state} }

package permit

import (
	"context"

	"github.com/sluice/sluice/internal/gate"
)

// mustJoin reports whether the gate in v lacks something that the worker counts by.
func (k *Keeper) mustJoin(a *Ask, lv level, v *view) bool { return k.joined(a, lv, v) != nil }

// join adds that, and leaves the stored terms. The caller then comes round again.
func (k *Keeper) join(ctx context.Context, a *Ask, lv level) error {
	v, err := k.recent(ctx, lv, 0)
	if err != nil {
		return err
	}
	if next := k.joined(a, lv, v); next != nil {
		_, err = k.replaceState(ctx, lv, next)
	}
	return err
}

// joined returns the state in v with a key's missing tallies, or else with a guest's
// own limits started from the stored ones. It is nil if there is nothing to add.
func (k *Keeper) joined(a *Ask, lv level, v *view) *gate.State {
	if !lv.shared {
		next, ok := v.gate().WithTallies(k.sharedLimits(k.sharedLevel(a)), k.now())
		if ok {
			next.State.Control = next.Control.Encode()
			return next.State
		}
	}
	if lv.stamp != 0 {
		return nil
	}
	return v.gate().Join(lv.change(a), k.now())
}

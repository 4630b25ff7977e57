package permit

import (
	"context"

	"github.com/sluice/sluice/internal/gate"
)

// mustJoin reports whether the gate in v lacks something that the worker counts by.
func (k *Manager) mustJoin(a *Request, ref gateRef, v *snapshot) bool {
	return k.joined(a, ref, v) != nil
}

// join adds that, and leaves the stored terms. The caller then comes round again.
func (k *Manager) join(ctx context.Context, a *Request, ref gateRef) error {
	v, err := k.recent(ctx, ref, 0)
	if err != nil {
		return err
	}
	next := k.joined(a, ref, v)
	if next != nil {
		_, err = k.replaceState(ctx, ref, next)
	}
	return err
}

// joined returns the state in v with a key's missing tallies, or else with a guest's
// own limits started from the stored ones. It is nil if there is nothing to add.
func (k *Manager) joined(a *Request, ref gateRef, v *snapshot) *gate.State {
	if !ref.shared {
		next, ok := v.gate().WithTallies(k.sharedLimits(k.sharedGateRef(a)), k.now())
		if ok {
			next.State.Control = next.Control.Encode()
			return next.State
		}
	}
	if ref.limitsVersion != 0 {
		return nil
	}
	return v.gate().Join(ref.change(a), k.now())
}

package permit

import (
	"context"

	"github.com/sluice/sluice/internal/gate"
)

// lacksCounters reports whether a gate is missing something that the worker counts calls
// with: a tally, or the past calls of one of a follower's own limits.
func (e *limitEditor) lacksCounters(req *Request, ref gateRef, snap *snapshot) bool {
	return e.withCounters(req, ref, snap) != nil
}

// addCounters tries once to add what is missing, and leaves the stored terms as they are.
// Another worker may write first, so the caller must check the gate again.
func (e *limitEditor) addCounters(ctx context.Context, req *Request, ref gateRef) error {
	snap, err := e.gates.load(ctx, ref)
	if err != nil {
		return err
	}
	next := e.withCounters(req, ref, snap)
	if next == nil {
		return nil
	}
	_, err = e.gates.replaceState(ctx, ref, next)
	return err
}

// withCounters returns the snapshot's state with a key's missing tallies added or, if it
// has them all, with a follower's own limits backfilled. It is nil if nothing is missing.
func (e *limitEditor) withCounters(req *Request, ref gateRef, snap *snapshot) *gate.State {
	if !ref.shared {
		sharedLimits := e.gates.sharedLimits(e.sharedGateRef(req))
		next, added := snap.gate().AddMissingTallies(sharedLimits, e.now())
		if added {
			next.State.Control = next.Control.Encode()
			return next.State
		}
	}
	if !ref.isFollower() {
		return nil
	}
	return snap.gate().BackfillFollower(ref.change(req), e.now())
}

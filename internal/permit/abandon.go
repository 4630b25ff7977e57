package permit

import (
	"context"

	"github.com/sluice/sluice/internal/gate"
)

// Abandon is [Manager.Finish] for a call that was given up long before its lease
// ends. The API may still be working on it, so a short lease takes the place of the
// permit's. If the store does not grant that one, the permit's own runs out.
func (k *Manager) Abandon(ctx context.Context, p *Permit, r *Report) {
	report := *r
	report.StillOpen = !k.acquireGraceLease(ctx, p)
	k.Finish(ctx, p, &report)
}

func (k *Manager) acquireGraceLease(ctx context.Context, p *Permit) bool {
	own, _ := k.gateRefs(&p.Request)
	grace := gate.Request{Lease: k.newLease(), LeaseFor: min(p.Request.Hold, maxLeaseGrace), Control: k.snapshot(own).text}
	for range maxRounds {
		d, err := k.Store.Acquire(ctx, own.name, grace, k.now())
		if err != nil {
			k.Log.Warn("could not shorten a lease; it will expire", "gate", own.name, "error", err)
			return false
		}
		if d.Verdict != gate.Stale {
			return d.Verdict == gate.Granted
		}
		grace.Control = d.Control
	}
	return false
}

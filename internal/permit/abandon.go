package permit

import (
	"context"

	"github.com/sluice/sluice/internal/gate"
)

// Abandon is [Keeper.Finish] for a call that was given up long before its lease
// ends. The API may still be working on it, so a short lease takes the place of the
// permit's. If the store does not grant that one, the permit's own runs out.
func (k *Keeper) Abandon(ctx context.Context, p *Permit, r *Report) {
	report := *r
	report.StillOpen = !k.takeGraceLease(ctx, p)
	k.Finish(ctx, p, &report)
}

func (k *Keeper) takeGraceLease(ctx context.Context, p *Permit) bool {
	own, _ := k.levels(&p.Ask)
	grace := gate.Request{Lease: k.newLease(), LeaseFor: min(p.Ask.Hold, maxLeaseGrace), Control: k.view(own).text}
	for range maxRounds {
		d, err := k.Store.Take(ctx, own.name, grace, k.now())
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

package permit

import (
	"context"
	"slices"

	"github.com/sluice/sluice/internal/gate"
	"github.com/sluice/sluice/internal/permit/control"
)

// latencyWeight makes one call count for an eighth of a key's mean latency.
const latencyWeight = 8

// A BreakerResult helps the caller decide whether a failed call was its job's fault.
type BreakerResult struct {
	// OpenUntil is set if a breaker is open, so the job is probably not at fault.
	OpenUntil gate.Instant
	// Alone says that the job has failed two probes in a row, so no other job is waiting.
	Alone bool
	// OthersSucceed says that calls have succeeded since the job first failed.
	OthersSucceed bool
	// OnlyFailure says that the job has failed before, and no other job has since.
	OnlyFailure bool
}

// Finish hands back a permit whose call is over. It first stores what the reply says
// about pauses, quota and the API's health, for all workers to see, and then frees the
// lease. If the store fails, it logs that and goes on: the lease expires by itself, and
// the API's next reply will say the same.
func (m *Manager) Finish(ctx context.Context, p *Permit, report *Report) BreakerResult {
	own, shared := m.gateRefs(&p.Request)
	var result BreakerResult
	result.Alone = p.Probe && m.gates.last(own).control.Breaker.FailedProber == p.Request.Caller

	for _, ref := range []gateRef{own, shared} {
		if !report.mayChange(m.gates.last(ref).control) {
			continue
		}
		updated, err := m.gates.updateControl(ctx, ref, func(c *control.Control, now gate.Instant) {
			report.applyThrottle(c, p, ref, now)
			report.applyRemaining(c, p, ref, now)
			if !ref.shared {
				atAPI := &m.gates.last(shared).control.ExternalUsage
				report.trackExternalUsage(c, p, ref, atAPI, now)
			}
			report.updateBreaker(c, p, ref, now)
		})
		if err != nil {
			m.Log.Warn("could not share what a reply taught", "gate", ref.name, "error", err)
			continue
		}

		breaker := &updated.Breaker
		result.OpenUntil = max(result.OpenUntil, breaker.Until)
		if !ref.shared && report.FirstFailure != 0 {
			result.OthersSucceed = report.FirstFailure < breaker.RecoveredAt
			result.OnlyFailure = breaker.SoleCaller == p.Request.Caller
		}
	}

	m.settle(ctx, p, own, shared, report)
	return result
}

// Refund hands back a permit whose call was never sent, with all that it spent.
func (m *Manager) Refund(ctx context.Context, p *Permit) {
	own, shared := m.gateRefs(&p.Request)
	m.refund(ctx, p, own, shared)
}

func (m *Manager) refund(ctx context.Context, p *Permit, own, shared gateRef) {
	if p.Probe {
		for _, ref := range []gateRef{own, shared} {
			// If this fails, the next probe waits for the lease to run out.
			_, _ = m.gates.updateControl(ctx, ref, func(c *control.Control, now gate.Instant) {
				c.Breaker.CancelProbe(p.Lease, now)
			})
		}
	}
	m.settle(ctx, p, own, shared, &Report{Unsent: true})
}

// Abandon is [Manager.Finish] for a call that was given up long before its lease ends.
// The API may still be working on it, so a short lease takes the place of the permit's.
// If the store does not grant that one, the permit's own is left to run out.
func (m *Manager) Abandon(ctx context.Context, p *Permit, report *Report) {
	abandoned := *report
	abandoned.StillOpen = !m.acquireGraceLease(ctx, p)
	m.Finish(ctx, p, &abandoned)
}

// acquireGraceLease gets a short lease at the key's gate, whatever its limits and pauses.
func (m *Manager) acquireGraceLease(ctx context.Context, p *Permit) (granted bool) {
	own, _ := m.gateRefs(&p.Request)
	grace := gate.Request{
		Lease:    m.newLease(),
		LeaseFor: p.Request.leaseGrace(),
		Control:  m.gates.last(own).text,
	}
	for range maxTries {
		decision, err := m.Store.Acquire(ctx, own.name, grace, m.now())
		if err != nil {
			m.Log.Warn("could not shorten a lease; it will expire", "gate", own.name, "error", err)
			return false
		}
		if decision.Verdict != gate.Stale {
			return decision.Verdict == gate.Granted
		}
		grace.Control = decision.Control
	}
	return false
}

// settle ends each of the permit's grants, and logs any failure.
func (m *Manager) settle(ctx context.Context, p *Permit, own, shared gateRef, report *Report) {
	for _, grant := range p.Grants {
		ref := own
		if grant.Shared {
			ref = shared
		}
		if err := m.settleGrant(ctx, p, ref, grant, report); err != nil {
			m.Log.Warn("could not hand back a permit; its lease will expire", "gate", ref.name, "error", err)
		}
	}
}

// settleGrant frees a grant's lease and corrects what it spent. With neither to do, it
// makes no call to the store.
func (m *Manager) settleGrant(ctx context.Context, p *Permit, ref gateRef, grant Grant, report *Report) error {
	// The store needs the request that it granted, which is rebuilt under the control of that time.
	current := m.gates.last(ref)
	atGrant := current
	if grant.Control != current.text {
		decoded, err := control.Decode(grant.Control)
		if err != nil {
			return err
		}
		atGrant = &snapshot{text: grant.Control, control: decoded}
	}
	granted := p.gateRequest(ref, atGrant, grant.At)

	settlement := gate.Settlement{
		Grant:   granted,
		At:      grant.At,
		Unsent:  report.Unsent,
		Actual:  actualCosts(&granted, report.Actual),
		Latency: report.Latency,
	}
	mean := current.state.Latency
	if mean > 0 && report.Latency > 0 {
		settlement.Latency = mean + (report.Latency-mean)/latencyWeight
	}

	changesSpending := settlement.Unsent || settlement.Actual != nil
	if report.StillOpen || (!changesSpending && granted.Lease == "") {
		return nil
	}
	if err := m.Store.Settle(ctx, ref.name, settlement, m.now()); err != nil {
		return err
	}
	if changesSpending {
		m.gates.markStale(ref)
	}
	return nil
}

// actualCosts returns what a call cost against each limit of its grant, given the costs
// that the reply states. It returns nil if those are the costs that were declared.
func actualCosts(granted *gate.Request, stated map[string]int64) []int64 {
	var costs []int64
	for i := range granted.Limits {
		declared := granted.Costs[i]
		actual, ok := stated[granted.Limits[i].Counts]
		if !ok || declared <= 0 || actual == declared {
			continue
		}
		if costs == nil {
			costs = slices.Clone(granted.Costs)
		}
		costs[i] = min(max(actual, 0), gate.MaxAmount)
	}
	return costs
}

package permit

import (
	"context"
	"errors"
	"time"

	"github.com/sluice/sluice/internal/permit/control"
	"github.com/sluice/sluice/internal/reply"
)

// maxBlockTries is how often a call asks for a block while other workers keep taking the
// room first. After that it asks for its own slot alone.
const maxBlockTries = 3

// Acquire asks for a permit. Exactly one of its results is set.
func (m *Manager) Acquire(ctx context.Context, req *Request) (*Permit, *Refusal, error) {
	if err := m.Predecessors.load(ctx, m.Name); err != nil {
		return nil, nil, err
	}
	p, refusal, err := m.acquire(ctx, req)
	if refusal != nil && refusal.EndsOnRelease() {
		freed, freeErr := m.freeDeadLeases(ctx, req, refusal)
		if freeErr != nil {
			return nil, nil, freeErr
		}
		if freed {
			p, refusal, err = m.acquire(ctx, req)
		}
	}
	if refusal == nil {
		return p, nil, err
	}
	own, shared := m.gateRefs(req)
	endBy(refusal, m.sureAt(own, m.gates.last(own).control))
	endBy(refusal, m.sureAt(shared, m.gates.last(shared).control))
	if !keepsSpares(req, refusal) {
		m.ReturnSpares(ctx, req)
	}
	return nil, refusal, err
}

// keepsSpares reports whether a worker's spares may be kept through a refusal. They must
// not outlast a pause, or keep a lease from a call that cannot use them.
func keepsSpares(req *Request, refusal *Refusal) bool {
	return refusal.Cause == LimitFull || (refusal.Cause == Concurrency && !req.Tracked)
}

// following is how many more calls to take spares for. A store that this process owns
// has no round trips to save.
func (o *Options) following(req *Request) int {
	if req.Tracked || o.LimitsVersion == SoleOwner {
		return 0
	}
	return req.Following
}

// acquire asks the gates, and again if the worker's limits turn out to have been replaced.
func (m *Manager) acquire(ctx context.Context, req *Request) (*Permit, *Refusal, error) {
	for range maxTries {
		p, refusal, err := m.askGates(ctx, req)
		if !errors.Is(err, errVersionChanged) {
			return p, refusal, err
		}
	}
	return nil, nil, errContended
}

func (m *Manager) askGates(ctx context.Context, req *Request) (*Permit, *Refusal, error) {
	began := m.now()
	own, shared, err := m.editor.prepare(ctx, req)
	if err != nil {
		return nil, nil, err
	}
	m.timing.guessSend(m.now().Sub(began), began)
	times := m.timing.plan(req)
	own.delay = times.delay
	shared.delay = times.delay
	gates := m.gates.gatesToPass(req, own, shared)

	refusal, err := m.checkReplies(ctx, req, own, shared)
	if refusal == nil && err == nil {
		refusal, err = m.precheck(ctx, req, own, shared)
	}
	if refusal == nil && err == nil {
		refusal = m.giveWay(req, own, shared)
	}
	if refusal != nil || err != nil {
		return nil, refusal, err
	}

	p := m.newPermit(req, own, shared, times.lead)
	if m.following(req) > 0 {
		p.spares.open()
	}
	ownBefore := m.gates.last(own)
	refusal, err = m.passGates(ctx, p, gates)
	if refusal == nil && err == nil && len(gates) == 1 {
		refusal, err = m.passNewSharedLimits(ctx, p, own, shared, ownBefore)
	}
	if refusal == nil && err == nil {
		refusal, err = m.passReplies(ctx, p, own, shared)
	}
	if refusal != nil || err != nil {
		m.refund(ctx, p, own, shared) // an earlier step may have been granted
		return nil, refusal, err
	}
	return p, nil, nil
}

// precheck returns the longest refusal that the gates' snapshots show, so that a call
// which cannot go costs no write.
func (m *Manager) precheck(ctx context.Context, req *Request, own, shared gateRef) (*Refusal, error) {
	if len(req.Shared.Limits) == 0 && req.Key != "" && req.API.Replies.Pauses(reply.API) {
		// The call will not write to the API's gate, so only a read can show a pause there.
		if _, err := m.gates.recent(ctx, shared, freshFor); err != nil {
			return nil, err
		}
	}

	var longest *Refusal
	for _, ref := range []gateRef{own, shared} {
		snap := m.gates.last(ref)
		refusal := ref.predict(req, snap, m.now())
		if refusal == nil || ref.replaces(snap.control) {
			continue
		}

		// Confirm the refusal, if the snapshot is too old to be trusted.
		maxAge := trustFor
		if refusal.Cause == Probing || refusal.Cause == TooCostly {
			maxAge = freshFor
		}
		snap, err := m.gates.recent(ctx, ref, maxAge)
		if err != nil {
			return nil, err
		}
		refusal = ref.predict(req, snap, m.now())
		if refusal != nil && (longest == nil || refusal.Until > longest.Until) {
			longest = refusal
		}
	}
	return longest, nil
}

// passGates asks each gate in turn, and stops at the first that refuses.
func (m *Manager) passGates(ctx context.Context, p *Permit, gates []gateRef) (*Refusal, error) {
	for _, ref := range gates {
		refusal, err := m.passGate(ctx, p, ref)
		if refusal != nil || err != nil {
			return refusal, err
		}
	}
	return nil, nil
}

// passGate asks one gate for the call, and adds the grant to p. It starts again whenever
// the gate had to be edited first, or turns out to have another control than its snapshot.
func (m *Manager) passGate(ctx context.Context, p *Permit, ref gateRef) (*Refusal, error) {
	req := &p.Request
	following := m.following(req)
	for try := range maxTries {
		if try == maxBlockTries {
			following = 0
		}
		snap := m.gates.last(ref)
		now := m.now()
		if ref.replaces(snap.control) {
			if err := m.editor.replaceLimits(ctx, req, ref); err != nil {
				return nil, err
			}
			continue
		}
		if m.editor.lacksCounters(req, ref, snap) {
			if err := m.editor.addCounters(ctx, req, ref); err != nil {
				return nil, err
			}
			continue
		}
		m.warnOfOtherLimits(req, ref, snap.control)

		// The store does not read the control, so pauses and the breaker are checked here.
		gateReq := p.gateRequest(ref, snap, now)
		refusal := ref.blocked(req, snap, &gateReq, now)
		if refusal == nil {
			refusal = ref.pathPaused(req, snap, now)
		}
		if refusal != nil {
			return refusal, nil
		}

		refusal, tryAgain, err := m.placeOrder(ctx, p, &order{ref: ref, now: now, call: gateReq}, following)
		if !tryAgain {
			return refusal, err
		}
	}
	return nil, errContended
}

// passNewSharedLimits is for a worker that knows of no shared limits, and so has passed
// only the key's gate. A newer configuration may have added some, which no refused write
// would tell it. So it reads the API's gate if the key's gate has newer terms, or now and
// then if it is resident. ownBefore is the key's snapshot from before it was passed.
func (m *Manager) passNewSharedLimits(
	ctx context.Context, p *Permit, own, shared gateRef, ownBefore *snapshot,
) (*Refusal, error) {
	stored := m.gates.last(own).control
	behind := own.isBehind(stored)
	var maxAge time.Duration
	switch {
	case behind && stored.LimitsVersion != ownBefore.control.LimitsVersion:
		maxAge = 0 // the newer terms have only just appeared
	case behind:
		maxAge = freshFor
	case m.OutlivesDeploys:
		maxAge = trustFor
	default:
		return nil, nil
	}

	if _, err := m.gates.recent(ctx, shared, maxAge); err != nil {
		return nil, err
	}
	if len(m.gates.sharedLimits(shared)) == 0 {
		return nil, nil
	}
	return m.passGate(ctx, p, shared)
}

// warnOfOtherLimits logs, once for each API, that a follower has found other limits in force.
func (m *Manager) warnOfOtherLimits(req *Request, ref gateRef, stored *control.Control) {
	if m.LimitsVersion != Follower || ref.terms.Equal(stored.Terms) {
		return
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.warned[req.API.Name] {
		return
	}
	m.warned[req.API.Name] = true
	m.Log.Warn("the shared store holds other limits than this configuration, so both are kept; --replace-limits replaces them",
		"api", req.API.Name, "stored", stored.Terms.String(), "configured", ref.terms.String())
}

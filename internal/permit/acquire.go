package permit

import (
	"cmp"
	"context"
	"time"

	"github.com/sluice/sluice/internal/gate"
	"github.com/sluice/sluice/internal/permit/control"
	"github.com/sluice/sluice/internal/reply"
)

const (
	// maxLeaseGrace is how long after its timeout a call keeps its lease, since
	// the API may still be working on it.
	maxLeaseGrace = 2 * time.Second
	// freshFor is how old a view may be where it is expected to change any moment.
	freshFor = 100 * time.Millisecond
	// maxDelay bounds how far ahead a slow store makes us date a permit.
	maxDelay = 5 * time.Second
)

// A Permit allows one call, which must be written before Expires. Hand it to
// [Manager.Finish] or [Manager.Refund]. It may be stored as JSON in between.
type Permit struct {
	Request Request `json:"Ask"`
	Lease   string  `json:"Lease"`
	// Issued, Expires and Ends are on the clock of the worker that asked. At Ends
	// the lease runs out.
	Issued  gate.Instant  `json:"Issued"`
	Expires gate.Instant  `json:"Expires"`
	Ends    gate.Instant  `json:"Ends"`
	Lead    time.Duration `json:"Lead"`
	Grants  []Grant       `json:"Grants"`
	// Probe says that the call tests an open breaker.
	Probe bool `json:"Probe"`

	saved []func(context.Context) error
	// excused is the part of the permit's age that later permits will not meet.
	excused time.Duration
}

// A Grant is a permit's part in one gate.
type Grant struct {
	Shared    bool               `json:"Shared"`
	Control   string             `json:"Control"`
	At        gate.Instant       `json:"At"`
	Positions []control.Position `json:"Positions"`
	// InFlight counts the gate's leases just after the grant.
	InFlight int `json:"-"`
}

// Acquire asks for a permit. Exactly one of its results is set.
func (k *Manager) Acquire(ctx context.Context, a *Request) (*Permit, *Refusal, error) {
	own, shared := k.gateRefs(a)
	if err := k.prepare(ctx, a, own, shared); err != nil {
		return nil, nil, err
	}
	gates := []gateRef{own}
	if len(k.sharedLimits(shared)) > 0 {
		// The first is refunded if the second refuses. Should the refund be lost,
		// the shorter window forgets it sooner.
		gates = []gateRef{own, shared}
		if a.Shared.Longest() < a.Own.Longest() {
			gates = []gateRef{shared, own}
		}
	}
	if no, err := k.look(ctx, a, own, shared); no != nil || err != nil {
		return nil, no, err
	}

	p := &Permit{Request: *a, Lease: k.newLease(), Issued: k.now(), Lead: a.Notice + k.lead(a.Own.Margin)}
	p.Expires = p.Issued.Add(p.Lead + a.Own.Margin/2)
	p.Ends = p.Issued.Add(p.leaseFor())
	before := k.snapshot(own)
	no, err := k.pass(ctx, p, gates)
	if no == nil && err == nil && len(gates) == 1 {
		no, err = k.passIfAdded(ctx, p, own, shared, before)
	}
	if no == nil && err == nil {
		no, err = k.probe(ctx, p, own, shared)
	}
	if no != nil || err != nil {
		k.Refund(ctx, p)
		return nil, no, err
	}
	return p, nil, nil
}

func (p *Permit) leaseFor() time.Duration {
	return p.Lead + p.Request.Own.Margin + p.Request.Hold + min(p.Request.Hold, maxLeaseGrace)
}

// look returns a refusal that can be had without a write.
func (k *Manager) look(ctx context.Context, a *Request, own, shared gateRef) (*Refusal, error) {
	if len(a.Shared.Limits) == 0 && a.Key != "" && a.API.Replies.Pauses(reply.API) {
		// No write goes to the API's gate, so none would bring word of a pause.
		if _, err := k.recent(ctx, shared, freshFor); err != nil {
			return nil, err
		}
	}
	var longest *Refusal
	for _, ref := range []gateRef{own, shared} {
		v := k.snapshot(ref)
		no := ref.foresee(a, v, k.now())
		if no == nil || ref.replaces(v.control) {
			continue
		}
		maxAge := trustFor
		if no.Cause == Probing || no.Cause == TooCostly {
			maxAge = freshFor
		}
		v, err := k.recent(ctx, ref, maxAge)
		if err != nil {
			return nil, err
		}
		no = ref.foresee(a, v, k.now())
		if no != nil && (longest == nil || no.Until > longest.Until) {
			longest = no
		}
	}
	return longest, nil
}

func (k *Manager) pass(ctx context.Context, p *Permit, gates []gateRef) (*Refusal, error) {
	for _, ref := range gates {
		no, err := k.passOne(ctx, p, ref)
		if no != nil || err != nil {
			return no, err
		}
	}
	return nil, nil
}

// passIfAdded passes the API's gate if another configuration has given it limits. No
// write tells a worker that has none there, but newer terms at the key's gate are a
// sign. before is the view of that gate from before it was passed.
func (k *Manager) passIfAdded(ctx context.Context, p *Permit, own, shared gateRef, before *snapshot) (*Refusal, error) {
	current := k.snapshot(own).control
	var maxAge time.Duration
	switch {
	case own.follows(current) && current.LimitsVersion != before.control.LimitsVersion:
		maxAge = 0
	case own.follows(current):
		maxAge = freshFor
	case k.Resident:
		maxAge = trustFor
	default:
		return nil, nil
	}
	_, err := k.recent(ctx, shared, maxAge)
	if err != nil || len(k.sharedLimits(shared)) == 0 {
		return nil, err
	}
	return k.passOne(ctx, p, shared)
}

func (k *Manager) passOne(ctx context.Context, p *Permit, ref gateRef) (*Refusal, error) {
	for range maxRounds {
		v := k.snapshot(ref)
		now := k.now()
		if ref.replaces(v.control) {
			if _, err := k.edit(ctx, &p.Request, ref); err != nil {
				return nil, err
			}
			continue
		}
		if k.mustJoin(&p.Request, ref, v) {
			if err := k.join(ctx, &p.Request, ref); err != nil {
				return nil, err
			}
			continue
		}
		k.warnOfOtherTerms(ref, &p.Request, v.control)
		r := p.request(ref, v, now)
		no := cmp.Or(ref.blocked(&p.Request, v, &r, now), ref.pathPaused(&p.Request, v, now))
		if no != nil {
			return no, nil
		}
		d, err := k.Store.Acquire(ctx, ref.name, r, now)
		if err != nil {
			if r.Lease != "" {
				// It may have been granted. If not, refunding the lease does nothing.
				p.Grants = append(p.Grants, Grant{Shared: ref.shared, Control: v.text, At: now})
			}
			return nil, err
		}
		if d.Verdict == gate.Granted {
			p.add(ref, &r, &d)
		}
		if _, err := k.see(ref, d.State.Control, d.State, now); err != nil {
			return nil, err
		}
		if d.Verdict != gate.Stale {
			return ref.explain(&d, v, &r, now), nil
		}
	}
	return nil, errContended
}

func (p *Permit) request(ref gateRef, v *snapshot, now gate.Instant) gate.Request {
	r := ref.request(&p.Request, v, now)
	r.Lead = p.Lead
	if !ref.shared && (r.Concurrency > 0 || p.Request.Tracked) {
		r.Lease = p.Lease
		r.LeaseFor = p.leaseFor()
	}
	return r
}

func (p *Permit) add(ref gateRef, r *gate.Request, d *gate.Decision) {
	g := Grant{Shared: ref.shared, Control: r.Control, At: d.At, Positions: make([]control.Position, 0, len(r.Limits))}
	g.InFlight, _ = d.State.InFlight(d.At)
	for i := range r.Limits {
		l := &r.Limits[i]
		if l.Tally {
			break // they come last
		}
		m := d.State.Meter(l.Meter)
		inFlightCost := int64(max(0, g.InFlight-1)) * r.Costs[i]
		g.Positions = append(g.Positions, control.Position{Spent: m.Spent, Left: l.Capacity() - m.Used(l, d.At), InFlightCost: inFlightCost})
	}
	p.Grants = append(p.Grants, g)
	if d.Saved != nil {
		p.saved = append(p.saved, d.Saved)
	}
}

// probe makes p the one call that tests each open breaker, or refuses it.
func (k *Manager) probe(ctx context.Context, p *Permit, gates ...gateRef) (*Refusal, error) {
	for _, ref := range gates {
		if !k.snapshot(ref).control.Breaker.Open() {
			continue
		}
		c, err := k.amend(ctx, ref, func(c *control.Control, now gate.Instant) {
			if c.Breaker.Open() && c.Breaker.Until <= now {
				c.Breaker.StartProbe(p.Lease, p.Ends)
			}
		})
		if err != nil {
			return nil, err
		}
		if c.Breaker.Probing(p.Lease) {
			p.Probe = true
		} else if no := ref.blocked(&p.Request, k.snapshot(ref), new(gate.Request), k.now()); no != nil {
			return no, nil
		}
	}
	return nil, nil
}

// Saved waits until the permit's spending would survive a crash.
func (p *Permit) Saved(ctx context.Context) error {
	for _, saved := range p.saved {
		if err := saved(ctx); err != nil {
			return err
		}
	}
	return nil
}

// Excuse keeps [Manager.Valid] from learning of a wait that will not recur, such as
// one for a token. It does not lengthen the permit's life.
func (p *Permit) Excuse(wait time.Duration) { p.excused += wait }

// Valid reports whether the call may be written now. It learns from the time
// that has passed, so that a slow store does not void every permit.
func (k *Manager) Valid(p *Permit) bool {
	now := k.now()
	k.mu.Lock()
	defer k.mu.Unlock()
	// It at most doubles, so that one stall pads little, and falls slowly, so that
	// a delay which varies voids few permits.
	k.delay = min(max(now.Sub(p.Issued)-p.excused, k.delay*7/8), 2*max(k.delay, freshFor), maxDelay)
	return p.Issued <= now && now <= p.Expires
}

// lead is how far ahead to date a permit, where half the margin is too short a life.
func (k *Manager) lead(margin time.Duration) time.Duration {
	k.mu.Lock()
	defer k.mu.Unlock()
	return max(0, 2*max(k.delay, time.Millisecond)-margin/2)
}

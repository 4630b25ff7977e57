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
	// glance is how old a view may be where it is expected to change any moment.
	glance = 100 * time.Millisecond
	// maxDelay bounds how far ahead a slow store makes us date a permit.
	maxDelay = 5 * time.Second
)

// A Permit allows one call, which must be written before Expires. Hand it to
// [Keeper.Finish] or [Keeper.Refund]. It may be stored as JSON in between.
type Permit struct {
	Ask   Ask    `json:"Ask"`
	Lease string `json:"Lease"`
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

// Take asks for a permit. Exactly one of its results is set.
func (k *Keeper) Take(ctx context.Context, a *Ask) (*Permit, *Refusal, error) {
	own, shared := k.levels(a)
	if err := k.prepare(ctx, a, own, shared); err != nil {
		return nil, nil, err
	}
	gates := []level{own}
	if len(k.sharedLimits(shared)) > 0 {
		// The first is refunded if the second refuses. Should the refund be lost,
		// the shorter window forgets it sooner.
		if gates = []level{own, shared}; a.Shared.Longest() < a.Own.Longest() {
			gates = []level{shared, own}
		}
	}
	if no, err := k.look(ctx, a, own, shared); no != nil || err != nil {
		return nil, no, err
	}

	p := &Permit{Ask: *a, Lease: k.newLease(), Issued: k.now(), Lead: a.Notice + k.lead(a.Own.Margin)}
	p.Expires = p.Issued.Add(p.Lead + a.Own.Margin/2)
	p.Ends = p.Issued.Add(p.leaseFor())
	before := k.view(own)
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
	return p.Lead + p.Ask.Own.Margin + p.Ask.Hold + min(p.Ask.Hold, maxLeaseGrace)
}

// look returns a refusal that can be had without a write.
func (k *Keeper) look(ctx context.Context, a *Ask, own, shared level) (*Refusal, error) {
	if len(a.Shared.Limits) == 0 && a.Key != "" && a.API.Replies.Pauses(reply.API) {
		// No write goes to the API's gate, so none would bring word of a pause.
		if _, err := k.recent(ctx, shared, glance); err != nil {
			return nil, err
		}
	}
	var longest *Refusal
	for _, lv := range []level{own, shared} {
		v := k.view(lv)
		no := lv.foresee(a, v, k.now())
		if no == nil || lv.replaces(v.control) {
			continue
		}
		maxAge := trustFor
		if no.Cause == Probing || no.Cause == TooCostly {
			maxAge = glance
		}
		v, err := k.recent(ctx, lv, maxAge)
		if err != nil {
			return nil, err
		}
		if no = lv.foresee(a, v, k.now()); no != nil && (longest == nil || no.Until > longest.Until) {
			longest = no
		}
	}
	return longest, nil
}

func (k *Keeper) pass(ctx context.Context, p *Permit, gates []level) (*Refusal, error) {
	for _, lv := range gates {
		if no, err := k.passOne(ctx, p, lv); no != nil || err != nil {
			return no, err
		}
	}
	return nil, nil
}

// passIfAdded passes the API's gate if another configuration has given it limits. No
// write tells a worker that has none there, but newer terms at the key's gate are a
// sign. before is the view of that gate from before it was passed.
func (k *Keeper) passIfAdded(ctx context.Context, p *Permit, own, shared level, before *view) (*Refusal, error) {
	current := k.view(own).control
	var maxAge time.Duration
	switch {
	case own.follows(current) && current.Stamp != before.control.Stamp:
		maxAge = 0
	case own.follows(current):
		maxAge = glance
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

func (k *Keeper) passOne(ctx context.Context, p *Permit, lv level) (*Refusal, error) {
	for range maxRounds {
		v, now := k.view(lv), k.now()
		if lv.replaces(v.control) {
			if _, err := k.edit(ctx, &p.Ask, lv); err != nil {
				return nil, err
			}
			continue
		}
		if k.mustJoin(&p.Ask, lv, v) {
			if err := k.join(ctx, &p.Ask, lv); err != nil {
				return nil, err
			}
			continue
		}
		k.warnOfOtherTerms(lv, &p.Ask, v.control)
		r := p.request(lv, v, now)
		if no := cmp.Or(lv.blocked(&p.Ask, v, &r, now), lv.pathPaused(&p.Ask, v, now)); no != nil {
			return no, nil
		}
		d, err := k.Store.Take(ctx, lv.name, r, now)
		if err != nil {
			if r.Lease != "" {
				// It may have been granted. If not, refunding the lease does nothing.
				p.Grants = append(p.Grants, Grant{Shared: lv.shared, Control: v.text, At: now})
			}
			return nil, err
		}
		if d.Verdict == gate.Granted {
			p.add(lv, &r, &d)
		}
		if _, err := k.see(lv, d.State.Control, d.State, now); err != nil {
			return nil, err
		}
		if d.Verdict != gate.Stale {
			return lv.explain(&d, v, &r, now), nil
		}
	}
	return nil, errContended
}

func (p *Permit) request(lv level, v *view, now gate.Instant) gate.Request {
	r := lv.request(&p.Ask, v, now)
	r.Lead = p.Lead
	if !lv.shared && (r.Concurrency > 0 || p.Ask.Tracked) {
		r.Lease, r.LeaseFor = p.Lease, p.leaseFor()
	}
	return r
}

func (p *Permit) add(lv level, r *gate.Request, d *gate.Decision) {
	g := Grant{Shared: lv.shared, Control: r.Control, At: d.At, Positions: make([]control.Position, 0, len(r.Limits))}
	g.InFlight, _ = d.State.InFlight(d.At)
	for i := range r.Limits {
		l := &r.Limits[i]
		if l.Tally {
			break // they come last
		}
		m := d.State.Meter(l.Meter)
		doubt := int64(max(0, g.InFlight-1)) * r.Costs[i]
		g.Positions = append(g.Positions, control.Position{Spent: m.Spent, Left: l.Capacity() - m.Used(l, d.At), Doubt: doubt})
	}
	p.Grants = append(p.Grants, g)
	if d.Saved != nil {
		p.saved = append(p.saved, d.Saved)
	}
}

// probe makes p the one call that tests each open breaker, or refuses it.
func (k *Keeper) probe(ctx context.Context, p *Permit, gates ...level) (*Refusal, error) {
	for _, lv := range gates {
		if !k.view(lv).control.Breaker.Open() {
			continue
		}
		c, err := k.amend(ctx, lv, func(c *control.Control, now gate.Instant) {
			if c.Breaker.Open() && c.Breaker.Until <= now {
				c.Breaker.StartProbe(p.Lease, p.Ends)
			}
		})
		if err != nil {
			return nil, err
		}
		if c.Breaker.Probing(p.Lease) {
			p.Probe = true
		} else if no := lv.blocked(&p.Ask, k.view(lv), new(gate.Request), k.now()); no != nil {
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

// Excuse keeps [Keeper.Valid] from learning of a wait that will not recur, such as
// one for a token. It does not lengthen the permit's life.
func (p *Permit) Excuse(wait time.Duration) { p.excused += wait }

// Valid reports whether the call may be written now. It learns from the time
// that has passed, so that a slow store does not void every permit.
func (k *Keeper) Valid(p *Permit) bool {
	now := k.now()
	k.mu.Lock()
	defer k.mu.Unlock()
	// It at most doubles, so that one stall pads little, and falls slowly, so that
	// a delay which varies voids few permits.
	k.delay = min(max(now.Sub(p.Issued)-p.excused, k.delay*7/8), 2*max(k.delay, glance), maxDelay)
	return p.Issued <= now && now <= p.Expires
}

// lead is how far ahead to date a permit, where half the margin is too short a life.
func (k *Keeper) lead(margin time.Duration) time.Duration {
	k.mu.Lock()
	defer k.mu.Unlock()
	return max(0, 2*max(k.delay, time.Millisecond)-margin/2)
}

// Package inbound decides whether a server takes a request. The public middleware
// and the rule files both come down to its rules, answers and headers.
package inbound

import (
	"errors"
	"fmt"
	"slices"
	"sync/atomic"
	"time"

	"github.com/sluice/sluice/internal/gate"
)

// MaxSoftPercent is far beyond any sensible grace, and keeps amounts in range.
const MaxSoftPercent = 1000

// A Policy is what a rule allows each of its clients.
type Policy struct {
	// Limits are not yet prepared. With none, the rule allows everything, unless
	// Closed is set: then it allows nothing, and names that period in its refusals.
	Limits []gate.Limit
	Closed time.Duration
	// SoftPercent allows that much more than the limits, and reports it.
	SoftPercent int
	Penalty     *Penalty
	// DryRun counts refusals but lets the requests through.
	DryRun bool
	// Quota rules refuse a request only if all of those that it matched do.
	Quota bool
}

// A Penalty adds Limits For a time, once a client was refused After times Within
// a span. Tell, if set, hears of it in the one process that imposed it.
type Penalty struct {
	After       int
	Within, For time.Duration
	Limits      []gate.Limit
	Publish     func(Event)
}

// A Rule is a checked Policy.
type Rule struct {
	Name string
	// Tally may be replaced before the rule is first used.
	Tally *Tally

	policy Policy
	// usual is what a request spends, strict what it spends under a penalty, and
	// strike what a refusal spends. The limits of strict begin with the usual ones.
	usual, strict, strike gate.Request
	// shown describes each of strict's limits to clients.
	shown []shownLimit
}

// NewRule checks p.
func NewRule(name string, p Policy) (*Rule, error) {
	r := &Rule{Name: name, Tally: new(Tally), policy: p}
	if p.SoftPercent < 0 || p.SoftPercent > MaxSoftPercent {
		return nil, fmt.Errorf("the soft percentage must be from 0 to %d", MaxSoftPercent)
	}
	if len(p.Limits) == 0 {
		if p.Penalty != nil || p.SoftPercent != 0 {
			return nil, errors.New("a penalty or a soft percentage needs a limit above zero")
		}
		if p.Closed > 0 {
			r.shown = show([]gate.Limit{{Period: p.Closed, Algorithm: gate.FixedWindow}})
		}
		return r, nil
	}
	stated := p.Limits
	if p.Penalty != nil {
		if err := r.prepareStrike(p.Penalty); err != nil {
			return nil, fmt.Errorf("penalty: %w", err)
		}
		stated = slices.Concat(p.Limits, p.Penalty.Limits)
	}
	limits, err := gate.Prepare(stated...)
	if err != nil {
		return nil, err
	}
	r.shown = show(limits)
	limits, err = soften(limits, len(p.Limits), p.SoftPercent)
	if err != nil {
		return nil, err
	}
	r.usual = gate.Request{Limits: limits[:len(p.Limits):len(p.Limits)], Cost: 1}
	r.strict = gate.Request{Limits: limits, Cost: 1}
	return r, nil
}

func (r *Rule) prepareStrike(p *Penalty) error {
	switch {
	case p.After < 1:
		return errors.New("it must come after at least 1 refusal")
	case min(p.Within, p.For) < gate.MinPeriod || max(p.Within, p.For) > gate.MaxPeriod:
		return errors.New("the time within which refusals count, and the time for which it lasts, must be from 1ms to 10 years")
	case len(p.Limits) == 0:
		return errors.New("it needs a stricter limit")
	}
	limits, err := gate.Prepare(gate.Limit{Amount: int64(p.After), Period: p.Within, Counts: "refusals"})
	r.strike = gate.Request{Limits: limits, Cost: 1}
	return err
}

// soften enlarges the first n limits, and keeps what it adds as their reserve. A
// request that is refused and then granted as urgent is over the soft limit.
func soften(limits []gate.Limit, n, percent int) ([]gate.Limit, error) {
	if percent == 0 {
		return limits, nil
	}
	for i := range limits[:n] {
		l := &limits[i]
		if l.Algorithm == gate.LeakyBucket {
			return nil, fmt.Errorf("%s: a leaky-bucket allows no excess, so it cannot be soft", l)
		}
		stated := l.Capacity()
		l.Amount += l.Amount * int64(percent) / 100
		l.Burst += l.Burst * int64(percent) / 100
		l.Reserve = l.Capacity() - stated
	}
	return gate.Prepare(limits...)
}

// A Tally counts a rule's decisions in this process.
type Tally struct {
	allowed, soft, refused, shadowed, unavailable, penalties atomic.Uint64
}

// Counts are the totals of a [Tally]. Each request that a rule decides adds to
// one of the first five.
type Counts struct {
	Allowed uint64
	// Soft were allowed beyond the stated limit.
	Soft    uint64
	Refused uint64
	// Shadowed were over the limit, and let through by shadow or quota mode.
	Shadowed uint64
	// StoreDown met a store that did not answer.
	StoreDown uint64
	// Penalties is how many this process imposed.
	Penalties uint64
}

// Counts returns the totals so far.
func (t *Tally) Counts() Counts {
	return Counts{t.allowed.Load(), t.soft.Load(), t.refused.Load(), t.shadowed.Load(), t.unavailable.Load(), t.penalties.Load()}
}

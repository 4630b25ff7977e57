// Package inbound limits the requests that a server receives. The public middleware
// (limiter/httplimit) and the rule files (package rules) are both built on it.
//
// Start with [Guard.Decide] in guard.go. It applies each [Rule] that a request has
// matched, and returns an [Answer], which writes the headers and the refusal.
package inbound

import (
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/sluice/sluice/internal/gate"
)

// MaxSoftPercent is far more than anyone would allow, and keeps amounts in range.
const MaxSoftPercent = 1000

// A Policy is what a rule allows each of its clients.
type Policy struct {
	// Limits need not have been through [gate.Prepare]. With none, the rule allows
	// everything, unless Closed is set: then it allows nothing, and names that period
	// in its refusals.
	Limits []gate.Limit
	Closed time.Duration
	// SoftPercent allows that much more than the limits, and reports it.
	SoftPercent int
	Penalty     *Penalty
	// ShadowMode counts refusals but lets the requests through.
	ShadowMode bool
	// Quota is Envoy's quota mode. Such rules refuse a request only if all of those
	// that it matched do.
	Quota bool
}

// A Penalty puts stricter limits on a client that keeps being refused.
type Penalty struct {
	// The penalty begins after this many refusals within this time.
	After  int
	Within time.Duration
	// For is how long it lasts, and Limits are added to the rule's meanwhile.
	For    time.Duration
	Limits []gate.Limit
	// Publish, if set, is called in the one process that imposed the penalty.
	Publish func(Event)
}

// A Rule is a [Policy] that has been validated, and is ready for a [Guard].
type Rule struct {
	Name string
	// Tally may be replaced before the rule is first used.
	Tally *Tally

	policy Policy
	// usual is what a request spends, and strict what it spends under a penalty.
	// The limits of strict begin with the usual ones.
	usual, strict gate.Request
	// refusal is what a refusal spends. Its one limit counts towards the penalty.
	refusal gate.Request
	// headers describes each of strict's limits to clients.
	headers []limitHeaders
}

// NewRule returns a rule, or says what is wrong with p.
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
			r.headers = headersFor([]gate.Limit{{Period: p.Closed, Algorithm: gate.FixedWindow}})
		}
		return r, nil
	}

	stated := p.Limits
	if p.Penalty != nil {
		if err := r.preparePenalty(p.Penalty); err != nil {
			return nil, fmt.Errorf("penalty: %w", err)
		}
		stated = slices.Concat(p.Limits, p.Penalty.Limits)
	}
	limits, err := gate.Prepare(stated...)
	if err != nil {
		return nil, err
	}
	r.headers = headersFor(limits)
	limits, err = soften(limits, len(p.Limits), p.SoftPercent)
	if err != nil {
		return nil, err
	}
	r.usual = gate.Request{Limits: limits[:len(p.Limits):len(p.Limits)], Cost: 1}
	r.strict = gate.Request{Limits: limits, Cost: 1}
	return r, nil
}

func (r *Rule) preparePenalty(p *Penalty) error {
	switch {
	case p.After < 1:
		return errors.New("it must come after at least 1 refusal")
	case min(p.Within, p.For) < gate.MinPeriod || max(p.Within, p.For) > gate.MaxPeriod:
		return errors.New("the time within which refusals count, and the time for which it lasts, " +
			"must be from 1ms to 10 years")
	case len(p.Limits) == 0:
		return errors.New("it needs a stricter limit")
	}
	limits, err := gate.Prepare(gate.Limit{Amount: int64(p.After), Period: p.Within, Counts: "refusals"})
	r.refusal = gate.Request{Limits: limits, Cost: 1}
	return err
}

// soften enlarges the first n limits by percent, and makes what it adds their reserve,
// which only an urgent request may spend. So a request that is refused, and is then
// granted as urgent, is one that has gone over the soft limit.
func soften(limits []gate.Limit, n, percent int) ([]gate.Limit, error) {
	if percent == 0 {
		return limits, nil
	}
	for i := range limits[:n] {
		limit := &limits[i]
		if limit.Algorithm == gate.LeakyBucket {
			return nil, fmt.Errorf("%s: a leaky-bucket allows no excess, so it cannot be soft", limit)
		}
		stated := limit.Capacity()
		limit.Amount += limit.Amount * int64(percent) / 100
		limit.Burst += limit.Burst * int64(percent) / 100
		limit.Reserve = limit.Capacity() - stated
	}
	return gate.Prepare(limits...)
}

package rules

import (
	"math"
	"time"

	"github.com/sluice/sluice/internal/config/yamldoc"
	"github.com/sluice/sluice/internal/gate"
	"github.com/sluice/sluice/internal/inbound"
)

const day = 24 * time.Hour

// These are Envoy's units. Its month and year have fixed lengths.
var (
	unitNames   = []string{"second", "minute", "hour", "day", "week", "month", "year"}
	unitLengths = []time.Duration{time.Second, time.Minute, time.Hour, day, 7 * day, 30 * day, 365 * day}
)

// parseRule reads a descriptor's rate_limit. It returns nil if there is none, or
// if it has a mistake.
func parseRule(descriptor yamldoc.Node, name string) *rule {
	policy := inbound.Policy{
		ShadowMode: descriptor.Get("shadow_mode").Bool(),
		Quota:      descriptor.Get("quota_mode").Bool(),
	}
	n := descriptor.Get("rate_limit")
	if !n.IsSet() {
		return nil
	}

	mistakesBefore := n.Mistakes()
	n.Fields("unit", "requests_per_unit", "unlimited", "name", "replaces",
		"limits", "algorithm", "burst", "soft_percent", "penalty")
	r := &rule{label: n.Get("name").Text(), source: n}
	r.parseReplaces(n.Get("replaces"))
	if n.Get("unlimited").Bool() {
		for _, field := range []string{"unit", "limits", "algorithm", "burst", "soft_percent", "penalty"} {
			if n.Get(field).IsSet() {
				n.Get(field).Errorf("cannot go with unlimited: true")
			}
		}
		n.Get("requests_per_unit").Int(0, math.MaxUint32) // Envoy accepts it, and ignores it
	} else {
		parseQuota(n, &policy)
		policy.SoftPercent = int(n.Get("soft_percent").Int(0, inbound.MaxSoftPercent))
		r.parsePenalty(n.Get("penalty"))
		policy.Penalty = r.penalty
	}
	if n.Mistakes() > mistakesBefore {
		return nil
	}

	var err error
	r.Rule, err = inbound.NewRule(name, policy)
	if err != nil {
		n.Errorf("%v", err)
		return nil
	}
	return r
}

func (r *rule) parseReplaces(list yamldoc.Node) {
	for _, item := range list.List() {
		item.Fields("name")
		other := requiredText(item, "name")
		if other != "" && other == r.label {
			item.Get("name").Errorf("a rule cannot replace itself")
		}
		r.replaces = append(r.replaces, other)
	}
}

// parseQuota reads Envoy's one limit, a list of limits, or both.
func parseQuota(n yamldoc.Node, policy *inbound.Policy) {
	usual := parseField(n.Get("algorithm"), gate.SlidingWindow, gate.ParseAlgorithm)
	listed := parseLimits(n.Get("limits"), usual)
	hasEnvoyLimit := n.Get("unit").IsSet() || n.Get("requests_per_unit").IsSet()
	if n.Get("limits").IsSet() && !hasEnvoyLimit {
		if n.Get("burst").IsSet() {
			n.Get("burst").Errorf("belongs to one limit: write {rate: 10/second, burst: 20}")
		}
		policy.Limits = listed
		return
	}

	unit, _ := n.Require("unit").Choice(unitNames...)
	limit := gate.Limit{
		Amount:    n.Get("requests_per_unit").Int(0, math.MaxUint32),
		Period:    unitLengths[max(0, unit)],
		Algorithm: parseAlgorithm(n, gate.FixedWindow),
		Burst:     n.Get("burst").Int(1, gate.MaxAmount),
	}
	switch {
	case limit.Amount > 0:
		policy.Limits = append([]gate.Limit{limit}, listed...)
	case len(listed) > 0:
		n.Get("unit").Errorf("with no requests_per_unit above 0 this refuses everything, whatever limits says")
	default:
		policy.Closed = limit.Period
	}
}

// parseAlgorithm returns the one that n names, or else the one that its burst or its zone implies.
func parseAlgorithm(n yamldoc.Node, fallback gate.Algorithm) gate.Algorithm {
	if n.Get("burst").IsSet() {
		fallback = gate.TokenBucket
	} else if n.Get("zone").IsSet() {
		fallback = gate.FixedWindow
	}
	return parseField(n.Get("algorithm"), fallback, gate.ParseAlgorithm)
}

// parseField reads a field's text with parse, if the field is set.
func parseField[T any](field yamldoc.Node, fallback T, parse func(string) (T, error)) T {
	if !field.IsSet() {
		return fallback
	}
	value, err := parse(field.Text())
	if err != nil {
		field.Errorf("%v", err)
	}
	return value
}

func parseLimits(list yamldoc.Node, usual gate.Algorithm) (limits []gate.Limit) {
	for _, item := range list.OneOrMore() {
		if !item.IsSet() {
			item.Errorf("is empty: write a rate such as 60/minute")
		}
		limits = append(limits, parseLimit(item, usual))
	}
	if list.IsSet() && len(limits) == 0 {
		list.Errorf("is empty: write a rate such as 60/minute")
	}
	return limits
}

// parseLimit reads "60/minute" or {rate, algorithm, burst, zone}.
func parseLimit(item yamldoc.Node, usual gate.Algorithm) gate.Limit {
	if !item.IsMap() {
		limit := parseField(item, gate.Limit{}, gate.ParseRate)
		limit.Algorithm = usual
		return limit
	}
	item.Fields("rate", "algorithm", "burst", "zone")
	limit := parseField(item.Require("rate"), gate.Limit{}, gate.ParseRate)
	limit.Algorithm = parseAlgorithm(item, usual)
	limit.Burst = item.Get("burst").Int(1, gate.MaxAmount)
	limit.Zone = parseField(item.Get("zone"), nil, time.LoadLocation)
	return limit
}

func (r *rule) parsePenalty(n yamldoc.Node) {
	if !n.IsSet() {
		return
	}
	n.Fields("after", "within", "for", "limits", "webhook")
	r.penalty = &inbound.Penalty{
		After:  int(n.Require("after").Int(1, math.MaxInt32)),
		Within: parseField(n.Require("within"), 0, gate.ParseSpan),
		For:    parseField(n.Require("for"), 0, gate.ParseSpan),
		Limits: parseLimits(n.Require("limits"), gate.SlidingWindow),
	}
	r.webhook = parseField(n.Get("webhook"), nil, inbound.NewWebhook)
}

package admin

import (
	"context"
	"maps"
	"slices"

	"github.com/sluice/sluice/internal/config"
	"github.com/sluice/sluice/internal/jobstore"
	"github.com/sluice/sluice/internal/permit/control"
)

// A LimitChange overrides limits, or clears overrides. With only a Scope it
// changes nothing.
type LimitChange struct {
	Scope
	// Limits holds limits as sluice.yaml writes them. Each takes the place of the one
	// with the same period that counts the same; the rest stay, unless Only is set.
	Limits []string `json:"set,omitempty"`
	Only   bool     `json:"only,omitempty"`
	// A Concurrency of zero allows any number of calls at once.
	Concurrency *int `json:"concurrency,omitempty"`
	// Shared means the limits of all keys together, as "scope: api" does.
	Shared bool `json:"shared,omitempty"`
	Clear  bool `json:"clear,omitempty"`
}

// Limits lists the limits in force.
type Limits struct {
	Quotas []Quota  `json:"quotas"`
	Notes  []string `json:"notes,omitempty"`
}

// A Quota is the limits of one key, of each key that has none of its own, or if
// Shared, of all keys together.
type Quota struct {
	Scope
	Shared     bool   `json:"shared,omitempty"`
	InForce    string `json:"in_force"`
	Configured string `json:"configured"`
	Overridden bool   `json:"overridden"`
}

func (c *LimitChange) setsLimits() bool {
	return len(c.Limits) > 0 || c.Concurrency != nil
}

// Limits implements [Operator].
func (d *Direct) Limits(ctx context.Context, change LimitChange) (list Limits, err error) {
	if change.setsLimits() || change.Clear {
		if err := d.changeLimits(ctx, change); err != nil {
			return list, err
		}
	}

	apis, err := d.apisIn(change.Scope)
	if err != nil {
		return list, err
	}
	for _, api := range apis {
		overrides, err := d.engine.Limits.Overrides(ctx, api.Name)
		if err != nil {
			return list, err
		}
		list.Quotas = append(list.Quotas, quotasOf(api, overrides, change.Scope)...)
	}
	if d.engine.Limits.IsFollower() {
		list.Notes = append(list.Notes, "The limits in this server's --store hold as well, "+
			"so an override can only slow this server down. Start it with --replace-limits to raise them.")
	}
	return list, nil
}

// keysWithOwnLimits returns the key that scope names. If it names none, the result is
// every key that sluice.yaml or an override gives limits of its own, in order.
func keysWithOwnLimits(api *config.API, overrides *jobstore.Overrides, scope Scope) []string {
	if scope.Key != nil {
		return []string{*scope.Key}
	}
	keys := slices.Collect(maps.Keys(api.Keys))
	for key, override := range overrides.Keys {
		if override.Terms != nil {
			keys = append(keys, key)
		}
	}
	slices.Sort(keys)
	return slices.Compact(keys)
}

// termsOf returns the limits in force: the override's if it has any, and else the
// configured ones.
func termsOf(configured config.Quota, override jobstore.Override) control.Terms {
	if override.Terms != nil {
		return *override.Terms
	}
	return control.Terms{Limits: configured.Limits, Concurrency: configured.Concurrency}
}

// sharedTerms returns the limits in force on all of an API's keys together.
func sharedTerms(api *config.API, overrides *jobstore.Overrides) control.Terms {
	return termsOf(config.Quota{Limits: api.Shared}, jobstore.Override{Terms: overrides.Shared})
}

func quotasOf(api *config.API, overrides *jobstore.Overrides, scope Scope) (quotas []Quota) {
	add := func(key *string, shared bool, configured config.Quota, override jobstore.Override) {
		quota := Quota{
			Scope:      Scope{API: api.Name, Key: key},
			Shared:     shared,
			InForce:    termsOf(configured, override).String(),
			Configured: termsOf(configured, jobstore.Override{}).String(),
			Overridden: override.Terms != nil,
		}
		if quota.InForce != "" || quota.Overridden {
			quotas = append(quotas, quota)
		}
	}
	if scope.Key == nil {
		add(nil, false, api.PerKey, overrides.Override)
	}
	for _, key := range keysWithOwnLimits(api, overrides, scope) {
		add(&key, false, api.Quota(key), overrides.For(key))
	}
	add(nil, true, config.Quota{Limits: api.Shared}, jobstore.Override{Terms: overrides.Shared})
	return quotas
}

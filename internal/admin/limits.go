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
	// Set holds limits as sluice.yaml writes them. Each takes the place of the one
	// with the same period that counts the same; the rest stay, unless Only is set.
	Set  []string `json:"set,omitempty"`
	Only bool     `json:"only,omitempty"`
	// Concurrency of zero allows any number of calls at once.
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

// Limits implements [Operator].
func (d *Direct) Limits(ctx context.Context, c LimitChange) (list Limits, err error) {
	setting := len(c.Set) > 0 || c.Concurrency != nil
	if setting || c.Clear {
		if err := d.override(ctx, c, setting); err != nil {
			return list, err
		}
	}
	apis, err := d.all(c.Scope)
	if err != nil {
		return list, err
	}
	for _, api := range apis {
		overrides, err := d.engine.Limits.Overrides(ctx, api.Name)
		if err != nil {
			return list, err
		}
		list.Quotas = append(list.Quotas, quotasOf(api, overrides, c.Scope)...)
	}
	if d.engine.LimitsVersion == 0 {
		list.Notes = append(list.Notes, "This server is a guest in its --store, whose limits hold as well, so an override can only slow this server down. Start it with --replace-limits to raise them.")
	}
	return list, nil
}

func (d *Direct) override(ctx context.Context, c LimitChange, setting bool) error {
	api, err := one(d.config, c.Scope)
	if err != nil {
		return err
	}
	e, err := readEdit(api, c)
	if err != nil {
		return err
	}
	if setting && c.Clear {
		return refuse(ErrInvalid, "limits cannot be set and cleared at once")
	}
	var refused error
	err = d.engine.Limits.ChangeOverrides(ctx, api.Name, func(o *jobstore.Overrides) {
		next := *o
		next.Keys = maps.Clone(o.Keys)
		next.Changed = max(now(), o.Changed+1)
		refused = nil
		if c.Clear {
			refused = clearOverrides(&next, api, c)
		} else {
			refused = e.applyTo(&next, api, d.engine.Gates)
		}
		if refused == nil {
			*o = next
		}
	})
	if refused != nil {
		return refuse(ErrInvalid, "%v", refused)
	} else if err != nil {
		return err
	}
	d.forgetEstimates()
	return d.engine.Lines.WakeLines(ctx, api.Name)
}

// ownKeys returns the key in scope or else, in order, those with limits of their own.
func ownKeys(api *config.API, o *jobstore.Overrides, s Scope) []string {
	if s.Key != nil {
		return []string{*s.Key}
	}
	keys := slices.Collect(maps.Keys(api.Keys))
	for key, override := range o.Keys {
		if override.Terms != nil {
			keys = append(keys, key)
		}
	}
	slices.Sort(keys)
	return slices.Compact(keys)
}

func termsOf(q config.Quota, override jobstore.Override) control.Terms {
	if override.Terms != nil {
		return *override.Terms
	}
	return control.Terms{Limits: q.Limits, Concurrency: q.Concurrency}
}

func sharedTerms(api *config.API, o *jobstore.Overrides) control.Terms {
	return termsOf(config.Quota{Limits: api.Shared}, jobstore.Override{Terms: o.Shared})
}

func quotasOf(api *config.API, o *jobstore.Overrides, s Scope) (quotas []Quota) {
	add := func(key *string, shared bool, q config.Quota, override jobstore.Override) {
		inForce := termsOf(q, override).String()
		if inForce != "" || override.Terms != nil {
			quotas = append(quotas, Quota{Scope{api.Name, key}, shared, inForce, termsOf(q, jobstore.Override{}).String(), override.Terms != nil})
		}
	}
	if s.Key == nil {
		add(nil, false, api.PerKey, o.Override)
	}
	for _, key := range ownKeys(api, o, s) {
		add(&key, false, api.Quota(key), o.For(key))
	}
	add(nil, true, config.Quota{Limits: api.Shared}, jobstore.Override{Terms: o.Shared})
	return quotas
}

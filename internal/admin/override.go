package admin

import (
	"context"
	"maps"
	"slices"
	"strings"

	"github.com/sluice/sluice/internal/config"
	"github.com/sluice/sluice/internal/gate"
	"github.com/sluice/sluice/internal/jobstore"
	"github.com/sluice/sluice/internal/permit/control"
)

// changeLimits stores a change to an API's overrides, and wakes its lines, since new
// limits may bring their turns forward.
func (d *Direct) changeLimits(ctx context.Context, change LimitChange) error {
	api, err := findAPI(d.config, change.Scope)
	if err != nil {
		return err
	}
	edit, err := parseEdit(api, change)
	if err != nil {
		return err
	}
	if change.setsLimits() && change.Clear {
		return refuse(ErrInvalid, "limits cannot be set and cleared at once")
	}

	var invalid error
	err = d.engine.Limits.ChangeOverrides(ctx, api.Name, func(stored *jobstore.Overrides) {
		// Working on a copy lets a change that is refused halfway leave no trace.
		next := *stored
		next.Keys = maps.Clone(stored.Keys)
		next.Changed = max(now(), stored.Changed+1)
		if change.Clear {
			invalid = clearOverrides(&next, api, change)
		} else {
			invalid = edit.applyTo(&next, api, d.engine.Gates)
		}
		if invalid == nil {
			*stored = next
		}
	})
	if invalid != nil {
		return refuse(ErrInvalid, "%v", invalid)
	}
	if err != nil {
		return err
	}
	d.forgetEstimates()
	return d.engine.Lines.WakeLines(ctx, api.Name)
}

// An edit is a [LimitChange] whose limits have been parsed.
type edit struct {
	LimitChange
	own, shared []givenLimit
}

type givenLimit struct {
	gate.Limit
	// rateOnly says that only a rate was given, so the limit keeps its algorithm.
	rateOnly bool
}

func parseEdit(api *config.API, change LimitChange) (*edit, error) {
	e := &edit{LimitChange: change}
	configured := slices.Concat(api.Quota(change.key()).Limits, api.Shared)
	for _, text := range change.Limits {
		limit, shared, err := config.ParseLimit(text)
		if err != nil {
			return nil, refuse(ErrInvalid, "%v", err)
		}
		if limit.Counts != "" && !anyCounts(configured, limit.Counts) {
			return nil, refuse(ErrInvalid,
				"no configured limit of %s counts %s, so its jobs have no such cost: add one to sluice.yaml first",
				api.Name, limit.Counts)
		}
		given := givenLimit{Limit: limit, rateOnly: !strings.Contains(text, ":")}
		if shared || change.Shared {
			e.shared = append(e.shared, given)
		} else {
			e.own = append(e.own, given)
		}
	}

	switch {
	case change.Key != nil && (change.Shared || len(e.shared) > 0):
		return nil, refuse(ErrInvalid, "a limit on all keys together belongs to no key: leave out --key")
	case change.Concurrency != nil && change.Shared:
		return nil, refuse(ErrInvalid, "concurrency is for each key: leave out --shared")
	case change.Concurrency != nil && *change.Concurrency < 0:
		return nil, refuse(ErrInvalid, "concurrency is at least 1, or 0 for any number")
	case change.Only && len(change.Limits) == 0:
		return nil, refuse(ErrInvalid, "--only needs the limits that are to be the only ones")
	}
	return e, nil
}

// anyCounts reports whether one of the limits counts the named cost.
func anyCounts(limits []gate.Limit, cost string) bool {
	return slices.ContainsFunc(limits, func(limit gate.Limit) bool { return limit.Counts == cost })
}

// applyTo makes the edit in overrides, which must be thrown away after an error. An
// edit for a whole API also goes to each key that has limits of its own, and leaves
// that key's other limits as they are.
func (e *edit) applyTo(overrides *jobstore.Overrides, api *config.API, store gate.Store) error {
	edited := func(terms control.Terms, given []givenLimit, concurrency *int) (*control.Terms, error) {
		if concurrency != nil {
			terms.Concurrency = *concurrency
		}
		limits, err := mergeLimits(terms.Limits, given, e.Only)
		if err != nil {
			return nil, err
		}
		terms.Limits = limits
		if len(limits) == 0 && terms.Concurrency == 0 && len(sharedTerms(api, overrides).Limits) == 0 {
			return nil, refuse(ErrInvalid, "that would leave %s without any limit", api.Name)
		}
		return &terms, store.Check(limits, terms.Concurrency)
	}

	if len(e.shared) > 0 {
		terms, err := edited(sharedTerms(api, overrides), e.shared, nil)
		if err != nil {
			return err
		}
		overrides.Shared = terms
	}
	if len(e.own) == 0 && e.Concurrency == nil {
		return nil
	}
	for _, key := range keysWithOwnLimits(api, overrides, e.Scope) {
		terms, err := edited(termsOf(api.Quota(key), overrides.For(key)), e.own, e.Concurrency)
		if err != nil {
			return err
		}
		changeKey(overrides, key, func(override *jobstore.Override) { override.Terms = terms })
	}
	if e.Key == nil {
		terms, err := edited(termsOf(api.PerKey, overrides.Override), e.own, e.Concurrency)
		if err != nil {
			return err
		}
		overrides.Terms = terms
	}
	return nil
}

// changeKey changes one key's override, and drops it if that leaves it empty.
func changeKey(overrides *jobstore.Overrides, key string, change func(*jobstore.Override)) {
	override := overrides.Keys[key]
	change(&override)
	if override == (jobstore.Override{}) {
		delete(overrides.Keys, key)
	} else {
		overrides.Keys[key] = override
	}
}

// mergeLimits puts each given limit in the place of the old one that has the same
// period and counts the same calls, or else adds it. With only, the other old limits
// are dropped.
func mergeLimits(old []gate.Limit, given []givenLimit, only bool) ([]gate.Limit, error) {
	limits := slices.Clone(old)
	if only && len(given) > 0 {
		limits = nil
	}
	for _, g := range given {
		isCounterpart := func(limit gate.Limit) bool {
			return limit.Period == g.Period && limit.Counts == g.Counts && limit.Match == g.Match
		}
		next := g.Limit
		oldIndex := slices.IndexFunc(old, isCounterpart)
		if oldIndex >= 0 && g.rateOnly {
			next = resized(old[oldIndex], g.Amount)
		}
		index := slices.IndexFunc(limits, isCounterpart)
		if index >= 0 {
			limits[index] = next
		} else {
			limits = append(limits, next)
		}
	}
	return gate.Prepare(limits...)
}

// resized returns limit with a new amount. Its reserve is scaled to match. Its burst
// is scaled down but never up, unless the burst was the whole amount.
func resized(limit gate.Limit, amount int64) gate.Limit {
	scale := float64(amount) / float64(limit.Amount)
	if limit.Burst != 0 && (limit.Burst == limit.Amount || scale < 1) {
		limit.Burst = max(1, int64(float64(limit.Burst)*scale+0.5))
	}
	limit.Amount = amount
	limit.Reserve = min(int64(float64(limit.Reserve)*scale), limit.Capacity()-1)
	return limit
}

// clearOverrides drops the overridden limits in change's scope, and leaves pauses alone.
func clearOverrides(overrides *jobstore.Overrides, api *config.API, change LimitChange) error {
	if change.Shared {
		overrides.Shared = nil
		return nil
	}
	if change.Key == nil {
		overrides.Terms = nil
		overrides.Shared = nil
	}
	for _, key := range keysWithOwnLimits(api, overrides, change.Scope) {
		var terms *control.Terms
		own, configured := api.Keys[key]
		if configured && overrides.Terms != nil {
			var err error
			terms, err = inheritedTerms(own, api.PerKey, *overrides.Terms)
			if err != nil {
				return err
			}
		}
		changeKey(overrides, key, func(override *jobstore.Override) { override.Terms = terms })
	}
	return nil
}

// inheritedTerms is for a key that sluice.yaml gives limits of its own, while the
// API's usual limits are overridden. The key gets only what that override changed.
// With no override of its own it would get all of the API's, and lose its own limits.
func inheritedTerms(own, usual config.Quota, override control.Terms) (*control.Terms, error) {
	var changed []givenLimit
	for _, limit := range override.Limits {
		unchanged := slices.ContainsFunc(usual.Limits, func(u gate.Limit) bool {
			return u.Meter == limit.Meter && u.Amount == limit.Amount
		})
		if !unchanged {
			changed = append(changed, givenLimit{Limit: limit})
		}
	}
	if override.Concurrency != usual.Concurrency {
		own.Concurrency = override.Concurrency
	}
	limits, err := mergeLimits(own.Limits, changed, false)
	return &control.Terms{Limits: limits, Concurrency: own.Concurrency}, err
}

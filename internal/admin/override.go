package admin

import (
	"slices"
	"strings"

	"github.com/sluice/sluice/internal/config"
	"github.com/sluice/sluice/internal/gate"
	"github.com/sluice/sluice/internal/jobstore"
	"github.com/sluice/sluice/internal/permit/control"
)

// An edit is a LimitChange whose limits have been read.
type edit struct {
	LimitChange
	own, shared []givenLimit
}

type givenLimit struct {
	gate.Limit
	// bare says that only a rate was given, so the limit keeps its algorithm.
	bare bool
}

func readEdit(api *config.API, c LimitChange) (*edit, error) {
	e := &edit{LimitChange: c}
	for _, text := range c.Set {
		l, shared, err := config.ParseLimit(text)
		if err != nil {
			return nil, refuse(ErrInvalid, "%v", err)
		}
		shared = shared || c.Shared
		if l.Counts != "" && !slices.ContainsFunc(slices.Concat(api.Quota(c.key()).Limits, api.Shared), func(old gate.Limit) bool { return old.Counts == l.Counts }) {
			return nil, refuse(ErrInvalid, "no configured limit of %s counts %s, so its jobs have no such cost: add one to sluice.yaml first", api.Name, l.Counts)
		}
		given := (givenLimit{l, !strings.Contains(text, ":")})
		if shared {
			e.shared = append(e.shared, given)
		} else {
			e.own = append(e.own, given)
		}
	}
	switch {
	case c.Key != nil && (c.Shared || len(e.shared) > 0):
		return nil, refuse(ErrInvalid, "a limit on all keys together belongs to no key: leave out --key")
	case c.Concurrency != nil && c.Shared:
		return nil, refuse(ErrInvalid, "concurrency is for each key: leave out --shared")
	case c.Concurrency != nil && *c.Concurrency < 0:
		return nil, refuse(ErrInvalid, "concurrency is at least 1, or 0 for any number")
	case c.Only && len(c.Set) == 0:
		return nil, refuse(ErrInvalid, "--only needs the limits that are to be the only ones")
	}
	return e, nil
}

// applyTo changes the orders. A change for an API goes to each key that has
// limits of its own as well, and leaves the rest of those as they are.
func (e *edit) applyTo(o *jobstore.Overrides, api *config.API, store gate.Store) (err error) {
	change := func(t control.Terms, given []givenLimit, concurrency *int) *control.Terms {
		if concurrency != nil {
			t.Concurrency = *concurrency
		}
		if err == nil {
			t.Limits, err = merge(t.Limits, given, e.Only)
		}
		if err == nil && len(t.Limits) == 0 && t.Concurrency == 0 && len(sharedTerms(api, o).Limits) == 0 {
			err = refuse(ErrInvalid, "that would leave %s without any limit", api.Name)
		}
		if err == nil {
			err = store.Check(t.Limits, t.Concurrency)
		}
		return &t
	}
	if len(e.shared) > 0 {
		o.Shared = change(sharedTerms(api, o), e.shared, nil)
	}
	if len(e.own) == 0 && e.Concurrency == nil {
		return err
	}
	for _, key := range ownKeys(api, o, e.Scope) {
		amend(o, key, func(override *jobstore.Override) {
			override.Terms = change(termsOf(api.Quota(key), o.For(key)), e.own, e.Concurrency)
		})
	}
	if e.Key == nil {
		o.Terms = change(termsOf(api.PerKey, o.Override), e.own, e.Concurrency)
	}
	return err
}

// merge puts the given limits in place of their counterparts.
func merge(old []gate.Limit, given []givenLimit, only bool) ([]gate.Limit, error) {
	limits := slices.Clone(old)
	if only && len(given) > 0 {
		limits = nil
	}
	for _, g := range given {
		like := func(l gate.Limit) bool { return l.Period == g.Period && l.Counts == g.Counts && l.Match == g.Match }
		next := g.Limit
		i := slices.IndexFunc(old, like)
		if i >= 0 && g.bare {
			next = resized(old[i], g.Amount)
		}
		if i := slices.IndexFunc(limits, like); i >= 0 {
			limits[i] = next
		} else {
			limits = append(limits, next)
		}
	}
	return gate.Prepare(limits...)
}

// resized scales a limit's reserve with its amount, and its burst down but never
// up, unless the burst was the whole amount.
func resized(l gate.Limit, amount int64) gate.Limit {
	scale := float64(amount) / float64(l.Amount)
	if l.Burst != 0 && (l.Burst == l.Amount || scale < 1) {
		l.Burst = max(1, int64(float64(l.Burst)*scale+0.5))
	}
	l.Amount = amount
	l.Reserve = min(int64(float64(l.Reserve)*scale), l.Capacity()-1)
	return l
}

func clearOverrides(o *jobstore.Overrides, api *config.API, c LimitChange) (err error) {
	switch {
	case c.Shared:
		o.Shared = nil
		return nil
	case c.Key == nil:
		o.Terms = nil
		o.Shared = nil
	}
	for _, key := range ownKeys(api, o, c.Scope) {
		amend(o, key, func(override *jobstore.Override) {
			override.Terms = nil
			own, named := api.Keys[key]
			if named && o.Terms != nil {
				override.Terms, err = inherit(own, api.PerKey, *o.Terms)
			}
		})
	}
	return err
}

// inherit gives a key that has limits of its own only what an override changed
// of the usual ones. With no order it would get them all, and lose its own.
func inherit(own, usual config.Quota, override control.Terms) (*control.Terms, error) {
	var changed []givenLimit
	for _, l := range override.Limits {
		if !slices.ContainsFunc(usual.Limits, func(u gate.Limit) bool { return u.Meter == l.Meter && u.Amount == l.Amount }) {
			changed = append(changed, givenLimit{Limit: l})
		}
	}
	if override.Concurrency != usual.Concurrency {
		own.Concurrency = override.Concurrency
	}
	limits, err := merge(own.Limits, changed, false)
	return &control.Terms{Limits: limits, Concurrency: own.Concurrency}, err
}

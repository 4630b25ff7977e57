package operator

import (
	"context"
	"maps"
	"slices"
	"strings"

	"github.com/sluice/sluice/internal/config"
	"github.com/sluice/sluice/internal/control"
	"github.com/sluice/sluice/internal/gate"
	"github.com/sluice/sluice/internal/ledger"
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
		orders, err := d.engine.Orders(ctx, api.Name)
		if err != nil {
			return list, err
		}
		list.Quotas = append(list.Quotas, quotasOf(api, orders, c.Scope)...)
	}
	if d.engine.IsGuest() {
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
	err = d.engine.ChangeOrders(ctx, api.Name, func(o *ledger.Orders) {
		next := *o
		next.Keys, next.Changed, refused = maps.Clone(o.Keys), max(now(), o.Changed+1), nil
		if c.Clear {
			clearOverrides(&next, c)
		} else {
			refused = e.applyTo(&next, api, d.engine.Holds)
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
	d.estimates.forget()
	return d.engine.Rouse(ctx, api.Name)
}

func clearOverrides(o *ledger.Orders, c LimitChange) {
	switch {
	case c.Shared:
		o.Shared = nil
		return
	case c.Key == nil:
		o.Terms, o.Shared = nil, nil
	}
	for key := range o.Keys {
		if c.Key == nil || *c.Key == key {
			amend(o, key, func(order *ledger.Order) { order.Terms = nil })
		}
	}
}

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
		if given := (givenLimit{l, !strings.Contains(text, ":")}); shared {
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
func (e *edit) applyTo(o *ledger.Orders, api *config.API, holds func(control.Terms) error) (err error) {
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
			err = holds(t)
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
		amend(o, key, func(order *ledger.Order) {
			order.Terms = change(termsOf(api.Quota(key), o.For(key)), e.own, e.Concurrency)
		})
	}
	if e.Key == nil {
		o.Terms = change(termsOf(api.PerKey, o.Order), e.own, e.Concurrency)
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
		if i := slices.IndexFunc(old, like); i >= 0 && g.bare {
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

// ownKeys returns the key in scope or else, in order, those with limits of their own.
func ownKeys(api *config.API, o *ledger.Orders, s Scope) []string {
	if s.Key != nil {
		return []string{*s.Key}
	}
	keys := slices.Collect(maps.Keys(api.Keys))
	for key, order := range o.Keys {
		if order.Terms != nil {
			keys = append(keys, key)
		}
	}
	slices.Sort(keys)
	return slices.Compact(keys)
}

func termsOf(q config.Quota, order ledger.Order) control.Terms {
	if order.Terms != nil {
		return *order.Terms
	}
	return control.Terms{Limits: q.Limits, Concurrency: q.Concurrency}
}

func sharedTerms(api *config.API, o *ledger.Orders) control.Terms {
	return termsOf(config.Quota{Limits: api.Shared}, ledger.Order{Terms: o.Shared})
}

func quotasOf(api *config.API, o *ledger.Orders, s Scope) (quotas []Quota) {
	add := func(key *string, shared bool, q config.Quota, order ledger.Order) {
		if inForce := termsOf(q, order).String(); inForce != "" || order.Terms != nil {
			quotas = append(quotas, Quota{Scope{api.Name, key}, shared, inForce, termsOf(q, ledger.Order{}).String(), order.Terms != nil})
		}
	}
	if s.Key == nil {
		add(nil, false, api.PerKey, o.Order)
	}
	for _, key := range ownKeys(api, o, s) {
		add(&key, false, api.Quota(key), o.For(key))
	}
	add(nil, true, config.Quota{Limits: api.Shared}, ledger.Order{Terms: o.Shared})
	return quotas
}

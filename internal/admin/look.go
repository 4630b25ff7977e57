package admin

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	"github.com/sluice/sluice/internal/config"
	"github.com/sluice/sluice/internal/jobstore"
	"github.com/sluice/sluice/internal/parallel"
	"github.com/sluice/sluice/internal/permit"
	"github.com/sluice/sluice/internal/schedule"
)

// Status implements [Operator].
func (d *Direct) Status(ctx context.Context, scope Scope) (Status, error) {
	apis, err := d.all(scope)
	if err != nil {
		return Status{}, err
	}
	select {
	case d.looking <- struct{}{}:
		defer func() { <-d.looking }()
	case <-ctx.Done():
		return Status{}, ctx.Err()
	}
	s, err := d.survey(ctx)
	if err != nil {
		return Status{}, err
	}
	status := Status{At: now().Time(), Queue: s.Queue.Ready + s.Queue.Hidden, Dead: s.DLQ.Ready + s.DLQ.Hidden}
	if d.options.Caveat != "" {
		status.Notes = append(status.Notes, d.options.Caveat)
	}
	if s.Partial {
		status.Notes = append(status.Notes, "There are more scheduled jobs than one look can count.")
	}
	if s.activePartial && scope.Key == nil {
		status.Notes = append(status.Notes, "Keys without a backlog may be missing; --key shows any key.")
	}
	for _, api := range apis {
		a, notes, err := d.lookAtAPI(ctx, &s, api, scope)
		if err != nil {
			return Status{}, err
		}
		status.APIs = append(status.APIs, a)
		status.Notes = append(status.Notes, notes...)
	}
	return status, nil
}

func (d *Direct) lookAtAPI(ctx context.Context, s *survey, api *config.API, scope Scope) (a APIStatus, notes []string, err error) {
	overrides, err := d.engine.Limits.Overrides(ctx, api.Name)
	if err != nil {
		return a, nil, err
	}
	counted, skipped, err := d.countKeys(ctx, s, api, overrides, scope)
	if err != nil {
		return a, nil, err
	}
	inScope := slices.DeleteFunc(slices.Clone(counted), func(e *entry) bool { return !scope.covers(api.Name, e.key) })
	a = APIStatus{Name: api.Name, Paused: overrides.Paused, Keys: make([]KeyStatus, len(inScope))}
	samples := make([]Sample, len(inScope))
	if err := parallel.Each(len(inScope), func(i int) (err error) {
		a.Keys[i], samples[i], err = d.lookAtKey(ctx, s, api, overrides, inScope[i])
		return err
	}); err != nil {
		return a, nil, err
	}
	a.addUp(s, scope)
	_, shared, err := d.standing(ctx, api, counted[0].key)
	if err != nil {
		return a, nil, err
	}
	a.Shared = gateOf(shared, now())
	if len(a.Shared.Limits) > 0 && a.Backlog > 0 {
		if err := d.shareLimits(ctx, &a, inScope, moving(counted, overrides)); err != nil {
			return a, nil, err
		}
	}
	a.Finish = lastFinish(a.Keys)
	a.Shared.Overridden = overrides.Shared != nil

	why := s.whyPartial(api, counted, skipped)
	if why != "" {
		a.markPartial(scope, s.unread(counted))
		notes = append(notes, why)
	}
	shown, omitted := worthShowing(a.Keys, overrides, scope)
	for _, k := range shown {
		i := slices.IndexFunc(inScope, func(e *entry) bool { return e.key == k.Key })
		d.history.record(schedule.Tenant{API: api.Name, Key: k.Key}, samples[i])
	}
	a.Keys = shown
	a.KeysOmitted = omitted
	for _, e := range skipped {
		if e.used && scope.Key == nil {
			a.KeysOmitted++
		}
	}
	if a.KeysOmitted > 0 {
		notes = append(notes, fmt.Sprintf("Of %d keys of %s, only %d are shown; --key shows any key.", len(shown)+a.KeysOmitted, api.Name, len(shown)))
	}
	return a, notes, nil
}

// countKeys reads the backlogs that bear on scope, as far as one look can. One
// key's finish depends on the others' where they share a limit.
func (d *Direct) countKeys(ctx context.Context, s *survey, api *config.API, overrides *jobstore.Overrides, scope Scope) (counted, skipped []*entry, err error) {
	roster := s.roster(api, overrides, scope)
	if scope.Key != nil && len(sharedTerms(api, overrides).Limits) > 0 {
		others := slices.DeleteFunc(s.roster(api, overrides, Scope{}), func(e *entry) bool { return e.key == *scope.Key })
		roster = append(roster, others...)
	}
	// A named key that shows no sign of use is looked at only to fill the list.
	for i, e := range roster {
		if i < d.bounds.countedKeys && (e.used || i < maxShown) {
			counted = append(counted, e)
		} else {
			skipped = append(skipped, e)
		}
	}
	return counted, skipped, d.count(ctx, api, counted)
}

func (a *APIStatus) addUp(s *survey, scope Scope) {
	for _, k := range a.Keys {
		a.Backlog += k.Backlog
		a.InFlight += k.InFlight
	}
	for tenant, n := range s.Later {
		if tenant.API == a.Name && scope.covers(tenant.API, tenant.Key) {
			a.Scheduled += n
		}
	}
	a.ScheduledPartial = s.Partial
}

func (d *Direct) lookAtKey(ctx context.Context, s *survey, api *config.API, overrides *jobstore.Overrides, e *entry) (KeyStatus, Sample, error) {
	ask, forecast, err := d.preview(ctx, api, e.longest)
	if err != nil {
		return KeyStatus{}, Sample{}, err
	}
	at := now()
	tenant := schedule.Tenant{API: api.Name, Key: e.key}
	override := overrides.For(e.key)
	own, shared := forecast.Usage()
	leases, _ := own.State.InFlight(at)
	k := KeyStatus{
		Key: e.key, Paused: override.Paused, Gate: gateOf(own, at), Outlook: Outlook{Backlog: e.backlog, Scheduled: s.Later[tenant], ScheduledPartial: s.Partial},
		InFlight: max(leases, s.Calls[tenant]), Concurrency: own.Terms.Concurrency,
	}
	k.Overridden = override.Terms != nil
	sample := sampleOf(own, shared, at)

	until, no := forecast.Earliest(ask, at)
	switch {
	case k.Paused:
		k.Waiting = "an operator to resume it"
		return k, sample, nil
	case no != nil:
		k.Waiting = no.Reason
		k.WaitingUntil = until.Time()
	case k.Concurrency > 0 && k.InFlight >= k.Concurrency:
		k.Waiting = atOnce(k.Concurrency)
	}
	k.Finish, err = d.finishOfKey(ctx, e)
	return k, sample, err
}

func atOnce(concurrency int) string { return fmt.Sprintf("the limit of %d at once", concurrency) }

// worthShowing drops idle keys, but keeps one to show the limits by. Of too many it
// keeps those in trouble and then the first, whose backlogs are the largest. It
// puts the keys in trouble first, and otherwise an order that holds from look to look.
func worthShowing(keys []KeyStatus, overrides *jobstore.Overrides, scope Scope) (shown []KeyStatus, omitted int) {
	shown = slices.DeleteFunc(slices.Clone(keys), func(k KeyStatus) bool {
		_, ordered := overrides.Keys[k.Key]
		return k.idle() && !ordered
	})
	if len(shown) == 0 {
		return slices.DeleteFunc(keys, func(k KeyStatus) bool { return k.Key != scope.key() }), 0
	}
	rank := func(k *KeyStatus) int {
		switch {
		case k.stopped():
			return 0
		case k.Backlog > 0:
			return 1
		}
		return 2
	}
	slices.SortStableFunc(shown, func(a, b KeyStatus) int { return cmp.Compare(rank(&a), rank(&b)) })
	omitted = max(0, len(shown)-maxShown)
	shown = shown[:len(shown)-omitted]
	slices.SortFunc(shown, func(a, b KeyStatus) int { return cmp.Or(cmp.Compare(rank(&a), rank(&b)), cmp.Compare(a.Key, b.Key)) })
	return shown, omitted
}

// standing reads one key's gates.
func (d *Direct) standing(ctx context.Context, api *config.API, key string) (own, shared permit.Usage, err error) {
	_, forecast, err := d.preview(ctx, api, schedule.ID{API: api.Name, Key: key})
	if err == nil {
		own, shared = forecast.Usage()
	}
	return own, shared, err
}

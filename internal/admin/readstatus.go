package admin

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	"github.com/sluice/sluice/internal/config"
	"github.com/sluice/sluice/internal/jobstore"
	"github.com/sluice/sluice/internal/parallel"
	"github.com/sluice/sluice/internal/schedule"
)

// maxShown bounds the keys of one API that a status lists.
const maxShown = 100

// Status implements [Operator].
func (d *Direct) Status(ctx context.Context, scope Scope) (Status, error) {
	apis, err := d.apisIn(scope)
	if err != nil {
		return Status{}, err
	}
	select {
	case d.statusReads <- struct{}{}:
		defer func() { <-d.statusReads }()
	case <-ctx.Done():
		return Status{}, ctx.Err()
	}

	activity, err := d.readActivity(ctx)
	if err != nil {
		return Status{}, err
	}
	status := Status{
		At:    now().Time(),
		Queue: activity.Queue.Ready + activity.Queue.Hidden,
		Dead:  activity.DLQ.Ready + activity.DLQ.Hidden,
	}
	if d.options.Caveat != "" {
		status.Notes = append(status.Notes, d.options.Caveat)
	}
	if activity.Partial {
		status.Notes = append(status.Notes, "There are more scheduled jobs than one look can count.")
	}
	if activity.recentPartial && scope.Key == nil {
		status.Notes = append(status.Notes, "Keys without a backlog may be missing; --key shows any key.")
	}

	for _, api := range apis {
		apiStatus, caveats, err := d.apiStatus(ctx, activity, api, scope)
		if err != nil {
			return Status{}, err
		}
		status.APIs = append(status.APIs, apiStatus)
		status.Notes = append(status.Notes, caveats...)
	}
	return status, nil
}

// apiStatus returns the status of one API, and sentences that say what it leaves out.
func (d *Direct) apiStatus(
	ctx context.Context, activity *activity, api *config.API, scope Scope,
) (status APIStatus, caveats []string, err error) {
	overrides, err := d.engine.Limits.Overrides(ctx, api.Name)
	if err != nil {
		return APIStatus{}, nil, err
	}
	counted, skipped := d.keysToCount(activity, api, overrides, scope)
	if err := d.readBacklogs(ctx, api, counted); err != nil {
		return APIStatus{}, nil, err
	}

	// Read each key's gate. inScope, status.Keys and samples are in the same order.
	inScope := slices.DeleteFunc(slices.Clone(counted), func(k *activeKey) bool {
		return !scope.covers(api.Name, k.key)
	})
	status = APIStatus{Name: api.Name, Paused: overrides.Paused, Keys: make([]KeyStatus, len(inScope))}
	samples := make([]Sample, len(inScope))
	err = parallel.Each(len(inScope), func(i int) (err error) {
		status.Keys[i], samples[i], err = d.keyStatus(ctx, activity, api, overrides, inScope[i])
		return err
	})
	if err != nil {
		return APIStatus{}, nil, err
	}
	status.addTotals(activity, scope)

	// Read the gate that all keys share, whose limits may put each key's finish off.
	_, shared, err := d.usageOfKey(ctx, api, counted[0].key)
	if err != nil {
		return APIStatus{}, nil, err
	}
	status.Shared = gateOf(shared, now())
	status.Shared.Overridden = overrides.Shared != nil
	if len(status.Shared.Limits) > 0 && status.Backlog > 0 {
		competing := unpausedWorkloads(counted, overrides)
		if err := d.applySharedLimits(ctx, &status, inScope, competing); err != nil {
			return APIStatus{}, nil, err
		}
	}
	status.Finish = lastFinish(status.Keys)

	whyPartial := activity.whyPartial(api, counted, skipped)
	if whyPartial != "" {
		status.markPartial(scope, activity.hasUnreadMessages(counted))
		caveats = append(caveats, whyPartial)
	}

	// The totals cover every key that was read, but only some keys are listed.
	status.Keys, status.KeysOmitted = keysToShow(status.Keys, overrides, scope)
	for _, shown := range status.Keys {
		i := slices.IndexFunc(inScope, func(k *activeKey) bool { return k.key == shown.Key })
		d.history.addSample(schedule.Tenant{API: api.Name, Key: shown.Key}, samples[i])
	}
	for _, k := range skipped {
		if k.used && scope.Key == nil {
			status.KeysOmitted++
		}
	}
	if status.KeysOmitted > 0 {
		shown := len(status.Keys)
		caveats = append(caveats, fmt.Sprintf("Of %d keys of %s, only %d are shown; --key shows any key.",
			shown+status.KeysOmitted, api.Name, shown))
	}
	return status, caveats, nil
}

// keysToCount chooses the keys whose backlogs bear on scope, as many as one status
// may read. Where keys share a limit, one key's finish depends on all the others.
func (d *Direct) keysToCount(
	activity *activity, api *config.API, overrides *jobstore.Overrides, scope Scope,
) (counted, skipped []*activeKey) {
	keys := activity.activeKeys(api, overrides, scope)
	if scope.Key != nil && len(sharedTerms(api, overrides).Limits) > 0 {
		for _, other := range activity.activeKeys(api, overrides, Scope{}) {
			if other.key != *scope.Key {
				keys = append(keys, other)
			}
		}
	}
	for i, k := range keys {
		// A configured key that shows no sign of use is read only to fill the list.
		wanted := k.used || i < maxShown
		if wanted && i < d.bounds.countedKeys {
			counted = append(counted, k)
		} else {
			skipped = append(skipped, k)
		}
	}
	return counted, skipped
}

func (a *APIStatus) addTotals(activity *activity, scope Scope) {
	for _, key := range a.Keys {
		a.Backlog += key.Backlog
		a.InFlight += key.InFlight
	}
	for tenant, jobs := range activity.Snoozed {
		if tenant.API == a.Name && scope.covers(tenant.API, tenant.Key) {
			a.Scheduled += jobs
		}
	}
	a.ScheduledPartial = activity.Partial
}

// keyStatus returns the status of one key, and a sample for its history.
func (d *Direct) keyStatus(
	ctx context.Context, activity *activity, api *config.API, overrides *jobstore.Overrides, k *activeKey,
) (KeyStatus, Sample, error) {
	request, forecast, err := d.preview(ctx, api, k.longestLine)
	if err != nil {
		return KeyStatus{}, Sample{}, err
	}
	at := now()
	tenant := schedule.Tenant{API: api.Name, Key: k.key}
	override := overrides.For(k.key)
	own, shared := forecast.Usage()
	leases, _ := own.State.InFlight(at)
	status := KeyStatus{
		Key:         k.key,
		Paused:      override.Paused,
		Gate:        gateOf(own, at),
		InFlight:    max(leases, activity.Calls[tenant]),
		Concurrency: own.Terms.Concurrency,
		Outlook: Outlook{
			Backlog:          k.backlog,
			Scheduled:        activity.Snoozed[tenant],
			ScheduledPartial: activity.Partial,
		},
	}
	status.Overridden = override.Terms != nil
	sample := sampleOf(own, shared, at)

	until, refusal := forecast.Earliest(request, at)
	switch {
	case status.Paused:
		status.Waiting = "an operator to resume it"
		return status, sample, nil
	case refusal != nil:
		status.Waiting = refusal.Reason
		status.WaitingUntil = until.Time()
	case status.Concurrency > 0 && status.InFlight >= status.Concurrency:
		status.Waiting = describeConcurrency(status.Concurrency)
	}
	status.Finish, err = d.finishOfKey(ctx, k)
	return status, sample, err
}

func describeConcurrency(concurrency int) string {
	return fmt.Sprintf("the limit of %d at once", concurrency)
}

// keysToShow chooses from keys, which come with the largest backlog first. It drops
// the idle ones, but keeps one if all are idle, so that the limits are still shown.
// If too many are left, it prefers those that are stopped, and then the largest
// backlogs. The result has the stopped keys first, and is otherwise in an order
// that stays the same from one status to the next.
func keysToShow(keys []KeyStatus, overrides *jobstore.Overrides, scope Scope) (shown []KeyStatus, omitted int) {
	for _, key := range keys {
		_, hasOverride := overrides.Keys[key.Key]
		if hasOverride || !key.idle() {
			shown = append(shown, key)
		}
	}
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
	byRank := func(a, b KeyStatus) int { return cmp.Compare(rank(&a), rank(&b)) }
	slices.SortStableFunc(shown, byRank)
	omitted = max(0, len(shown)-maxShown)
	shown = shown[:len(shown)-omitted]
	slices.SortFunc(shown, func(a, b KeyStatus) int {
		return cmp.Or(byRank(a, b), cmp.Compare(a.Key, b.Key))
	})
	return shown, omitted
}

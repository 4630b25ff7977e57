package admin

import (
	"context"
	"time"

	"github.com/sluice/sluice/internal/engine"
	"github.com/sluice/sluice/internal/jobstore"
	"github.com/sluice/sluice/internal/schedule"
)

// finishOfKey returns when a key's last job would start if no other key had jobs.
// It is zero if that is not known.
func (d *Direct) finishOfKey(ctx context.Context, k *activeKey) (time.Time, error) {
	if k.backlog == 0 {
		return time.Time{}, nil
	}
	finish, err := d.keyEstimates.get(k.workloads[0].Tenant, k.workloads, func() (engine.Finish, error) {
		return d.engine.Estimator.ExpectedFinish(ctx, k.workloads)
	})
	if finish.Partial {
		return time.Time{}, err
	}
	return finish.At, err
}

// unpausedWorkloads lists the workloads that take turns under the API's shared limits.
func unpausedWorkloads(keys []*activeKey, overrides *jobstore.Overrides) []schedule.Workload {
	var all []schedule.Workload
	for _, k := range keys {
		if !overrides.For(k.key).Paused {
			all = append(all, k.workloads...)
		}
	}
	return all
}

// applySharedLimits puts each key's finish off by the turns that other keys take
// under the API's shared limits. keys are in the same order as status.Keys.
func (d *Direct) applySharedLimits(
	ctx context.Context, status *APIStatus, keys []*activeKey, workloads []schedule.Workload,
) error {
	at := now().Time()
	allKeys := schedule.Tenant{API: status.Name}
	finishes, err := d.sharedEstimates.get(allKeys, workloads, func() ([]schedule.SharedFinish, error) {
		return d.engine.Estimator.SharedFinishes(ctx, workloads)
	})
	if err != nil {
		return err
	}
	for _, finish := range finishes {
		rotation := schedule.NewRotation(finish, workloads, at)
		for i, k := range keys {
			key := &status.Keys[i]
			if key.Finish.IsZero() {
				continue
			}
			for _, workload := range k.workloads {
				key.Finish = later(key.Finish, rotation.Finish(workload))
			}
		}
	}
	return nil
}

// lastFinish returns the latest of the keys' finishes. It is zero if a key with a
// backlog has none, as when that key is paused.
func lastFinish(keys []KeyStatus) (last time.Time) {
	for _, k := range keys {
		if k.Backlog > 0 && k.Finish.IsZero() {
			return time.Time{}
		}
		last = later(last, k.Finish)
	}
	return last
}

func later(a, b time.Time) time.Time {
	if b.After(a) {
		return b
	}
	return a
}

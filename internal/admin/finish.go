package admin

import (
	"context"
	"time"

	"github.com/sluice/sluice/internal/engine"
	"github.com/sluice/sluice/internal/jobstore"
	"github.com/sluice/sluice/internal/schedule"
)

// finishOfKey is when a key's last job would start if no other key had any.
func (d *Direct) finishOfKey(ctx context.Context, e *entry) (time.Time, error) {
	if e.backlog == 0 {
		return time.Time{}, nil
	}
	finish, err := d.keyEstimates.get(e.workloads[0].Tenant, e.workloads, func() (engine.Finish, error) {
		return d.engine.Estimator.ExpectedFinish(ctx, e.workloads)
	})
	if finish.Partial {
		return time.Time{}, err
	}
	return finish.At, err
}

// moving lists the workloads that take the API's limits in rotation.
func moving(entries []*entry, overrides *jobstore.Overrides) []schedule.Workload {
	var all []schedule.Workload
	for _, e := range entries {
		if !overrides.For(e.key).Paused {
			all = append(all, e.workloads...)
		}
	}
	return all
}

// shareLimits puts each key's finish off by the turns that other keys take under
// the API's limits. entries are those of a.Keys.
func (d *Direct) shareLimits(ctx context.Context, a *APIStatus, entries []*entry, workloads []schedule.Workload) error {
	at := now().Time()
	finishes, err := d.sharedEstimates.get(schedule.Tenant{API: a.Name}, workloads, func() ([]schedule.SharedFinish, error) {
		return d.engine.Estimator.SharedFinishes(ctx, workloads)
	})
	if err != nil {
		return err
	}
	for _, finish := range finishes {
		rotation := schedule.NewRotation(finish, workloads, at)
		for i, e := range entries {
			key := &a.Keys[i]
			if key.Finish.IsZero() {
				continue
			}
			for _, w := range e.workloads {
				key.Finish = later(key.Finish, rotation.Finish(w))
			}
		}
	}
	return nil
}

// lastFinish is zero if a key with a backlog has no finish, as when it is paused.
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

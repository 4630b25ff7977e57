package admin

import (
	"context"
	"slices"
	"time"

	"github.com/sluice/sluice/internal/engine"
	"github.com/sluice/sluice/internal/jobstore"
)

// finishOfKey is when a key's last job would start if no other key had any.
func (d *Direct) finishOfKey(ctx context.Context, e *entry) (time.Time, error) {
	if e.backlog == 0 {
		return time.Time{}, nil
	}
	finish, err := d.keyEstimates.get(e.workloads[0].Tenant, e.workloads, func() (engine.Finish, error) {
		return d.engine.ExpectedFinish(ctx, e.workloads)
	})
	if finish.Partial {
		return time.Time{}, err
	}
	return finish.At, err
}

// moving lists the workloads that take the API's limits in rotation.
func moving(entries []*entry, overrides *jobstore.Overrides) []engine.Workload {
	var all []engine.Workload
	for _, e := range entries {
		if !overrides.For(e.key).Paused {
			all = append(all, e.workloads...)
		}
	}
	return all
}

// shareLimits puts each key's finish off by the turns that other keys take under
// the API's limits. entries are those of a.Keys.
func (d *Direct) shareLimits(ctx context.Context, a *APIStatus, entries []*entry, workloads []engine.Workload) error {
	at := now().Time()
	finishes, err := d.sharedEstimates.get(engine.Tenant{API: a.Name}, workloads, func() ([]engine.SharedFinish, error) {
		return d.engine.SharedFinishes(ctx, workloads)
	})
	if err != nil {
		return err
	}
	for _, finish := range finishes {
		rivals := under(finish, workloads)
		parts := map[int]float64{} // by number of jobs, since many keys have the same
		for i, e := range entries {
			k := &a.Keys[i]
			for _, w := range under(finish, e.workloads) {
				if _, known := parts[w.Jobs]; !known {
					parts[w.Jobs] = partDone(rivals, w.Jobs)
				}
				if !k.Finish.IsZero() {
					k.Finish = later(k.Finish, at.Add(time.Duration(parts[w.Jobs]*float64(finish.At.Sub(at)))))
				}
			}
		}
	}
	return nil
}

// under leaves the workloads that a finish is about.
func under(finish engine.SharedFinish, workloads []engine.Workload) []engine.Workload {
	return slices.DeleteFunc(slices.Clone(workloads), func(w engine.Workload) bool {
		return !finish.AllEndpoints && w.Endpoint != finish.Endpoint
	})
}

// partDone is how much of the work is done once each workload has had n turns: of
// the calls or of a cost, whichever is most.
func partDone(workloads []engine.Workload, n int) (part float64) {
	const calls = "" // no cost has this name
	done := map[string]float64{}
	total := map[string]float64{}
	for _, w := range workloads {
		share := min(1, float64(n)/float64(w.Jobs))
		done[calls] += share * float64(w.Jobs)
		total[calls] += float64(w.Jobs)
		for name, cost := range w.Costs {
			done[name] += share * float64(cost)
			total[name] += float64(cost)
		}
	}
	for name := range total {
		if total[name] > 0 {
			part = max(part, done[name]/total[name])
		}
	}
	return part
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

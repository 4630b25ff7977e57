package admin

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"time"

	"github.com/sluice/sluice/internal/config"
	"github.com/sluice/sluice/internal/jobstore"
	"github.com/sluice/sluice/internal/parallel"
	"github.com/sluice/sluice/internal/schedule"
)

const (
	// maxShown bounds the keys that are listed.
	maxShown = 100
	// settledQueue is how many messages may be on their way to a line, beside a
	// tenth of the backlog, before the backlog is called a part.
	settledQueue = 100
)

// A survey is what is known of all APIs before any key is looked at.
type survey struct {
	*queueStats
	active []schedule.Tenant
	// activePartial says that keys with no backlog may be missing from active.
	activePartial bool
}

func (d *Direct) survey(ctx context.Context) (survey, error) {
	census, err := d.readQueueStats(ctx)
	s := survey{queueStats: census, active: d.history.calledSince(time.Time{}), activePartial: d.history.hasForgotten()}
	if err != nil || d.options.Active == nil {
		return s, err
	}
	active, partial, err := d.options.Active(ctx)
	s.active = append(s.active, active...)
	s.activePartial = s.activePartial || partial
	return s, err
}

// An entry is a key that may be worth showing.
type entry struct {
	key   string
	lines []schedule.ID
	// longest is the line that holds most of the backlog.
	longest schedule.ID
	backlog int
	// workloads has the lines that hold jobs, each as if all were like its first.
	workloads []schedule.Workload
	// waiting says that the key is known to have jobs in line, and used that it
	// shows any sign of use.
	waiting, used bool
}

// roster lists an API's keys that are in scope, the likeliest to matter first:
// those with lines, orders, scheduled jobs, recent use and limits of their own.
func (s *survey) roster(api *config.API, overrides *jobstore.Overrides, scope Scope) []*entry {
	lines := map[string][]schedule.ID{}
	for id := range s.Lines {
		if id.API == api.Name {
			lines[id.Key] = append(lines[id.Key], id)
		}
	}
	keys := slices.Concat([]string{scope.key()}, slices.Sorted(maps.Keys(lines)), slices.Sorted(maps.Keys(overrides.Keys)))
	byKey := func(a, b schedule.Tenant) int { return cmp.Compare(a.Key, b.Key) }
	for _, t := range slices.Concat(slices.SortedFunc(maps.Keys(s.Calls), byKey), slices.SortedFunc(maps.Keys(s.Later), byKey), s.active) {
		if t.API == api.Name {
			keys = append(keys, t.Key)
		}
	}
	used := map[string]bool{}
	for _, key := range keys[1:] {
		used[key] = true
	}
	var entries []*entry
	listed := map[string]bool{}
	for _, key := range append(keys, slices.Sorted(maps.Keys(api.Keys))...) {
		if listed[key] || !scope.covers(api.Name, key) {
			continue
		}
		waiting := len(lines[key]) > 0
		// A line whose jobs all have their turns is in no index.
		usual := schedule.ID{API: api.Name, Key: key}
		if !s.Lines[usual] {
			lines[key] = append(lines[key], usual)
		}
		listed[key] = true
		entries = append(entries, &entry{key: key, lines: lines[key], longest: usual, waiting: waiting, used: used[key]})
	}
	return entries
}

// count reads the entries' backlogs, and puts the largest first.
func (d *Direct) count(ctx context.Context, api *config.API, entries []*entry) error {
	err := parallel.Each(len(entries), func(i int) error {
		e := entries[i]
		most := 0
		for _, id := range e.lines {
			w, err := d.workload(ctx, api, id)
			if err != nil {
				return err
			}
			if w.Jobs == 0 {
				continue
			}
			e.workloads = append(e.workloads, w)
			e.backlog += w.Jobs
			if w.Jobs > most {
				e.longest = id
				most = w.Jobs
			}
		}
		return nil
	})
	slices.SortStableFunc(entries, func(a, b *entry) int { return cmp.Compare(b.backlog, a.backlog) })
	return err
}

func (d *Direct) workload(ctx context.Context, api *config.API, id schedule.ID) (schedule.Workload, error) {
	jobs, err := d.engine.Lines.Backlog(ctx, id)
	if err != nil || jobs == 0 {
		return schedule.Workload{}, err
	}
	first, err := d.firstCall(ctx, api, id)
	if err != nil {
		return schedule.Workload{}, err
	}
	w := schedule.Workload{
		Tenant: schedule.Tenant{API: id.API, Key: id.Key}, Endpoint: id.Endpoint, Urgent: id.Urgent,
		Method: first.Method, Path: first.Path, Costs: map[string]int64{}, Jobs: jobs,
	}
	for name, cost := range first.Costs {
		w.Costs[name] = cost * int64(jobs)
	}
	return w, nil
}

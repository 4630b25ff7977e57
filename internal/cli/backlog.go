package cli

import (
	"github.com/sluice/sluice/internal/config"
	"github.com/sluice/sluice/internal/job"
	"github.com/sluice/sluice/internal/permit"
	"github.com/sluice/sluice/internal/schedule"
)

// A backlog counts a run's unfinished jobs by the limits that cover them.
type backlog struct {
	config *config.Config
	groups map[schedule.ID]*jobGroup
}

// A jobGroup is all of a line's jobs, of which some are left.
type jobGroup struct {
	schedule.Workload
	left int
}

func newBacklog(c *config.Config) *backlog {
	return &backlog{config: c, groups: map[schedule.ID]*jobGroup{}}
}

// add counts a job that has been admitted, and returns its group.
func (b *backlog) add(j *job.Job) *jobGroup {
	api := b.config.APIs[j.API]
	id := schedule.ID{API: j.API, Key: j.Key, Endpoint: permit.Endpoint(api, j.Key, j.Method, j.Path)}
	g := b.groups[id]
	if g == nil {
		g = &jobGroup{Workload: schedule.Workload{Tenant: schedule.Tenant{API: j.API, Key: j.Key}, Endpoint: id.Endpoint, Method: j.Method, Path: j.Path}}
		b.groups[id] = g
	}
	for name, cost := range api.Costs(j) {
		if g.Costs == nil {
			g.Costs = map[string]int64{}
		}
		g.Costs[name] += cost
	}
	g.Jobs++
	g.left++
	return g
}

// workloads takes each job that is left to cost its group's mean.
func (b *backlog) workloads() []schedule.Workload {
	var all []schedule.Workload
	for _, g := range b.groups {
		if g.left == 0 {
			continue
		}
		w := g.Workload
		w.Jobs = g.left
		w.Costs = map[string]int64{}
		for name, total := range g.Costs {
			w.Costs[name] = int64(float64(total) / float64(g.Jobs) * float64(g.left))
		}
		all = append(all, w)
	}
	return all
}

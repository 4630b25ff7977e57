package engine

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"time"

	"github.com/sluice/sluice/internal/gate"
	"github.com/sluice/sluice/internal/schedule"
)

// maxEstimated is how many of the largest workloads an expected finish looks at.
// Each may cost a read.
const maxEstimated = 100

// A Tenant is one key of one API.
type Tenant struct{ API, Key string }

// A Workload is a number of jobs of one key that the same limits cover.
type Workload struct {
	Tenant
	Endpoint string
	// Method and Path are those of any one job, and Costs are summed over all.
	Method, Path string
	Costs        map[string]int64
	Jobs         int
	// Urgent says that all the jobs may use the limits' reserves.
	Urgent bool
}

// A Finish is when the last of some jobs could start. If it is Partial, some were
// not looked at, and may take longer.
type Finish struct {
	At      time.Time
	Partial bool
}

// ExpectedFinish estimates the workloads' finish. It is zero if an operator has
// paused any of those that it looks at.
func (e *Engine) ExpectedFinish(ctx context.Context, workloads []Workload) (Finish, error) {
	pools := e.poolsOf(workloads)
	finish := e.now()
	for _, p := range pools[:min(len(pools), maxEstimated)] {
		at, paused, err := e.finishOf(ctx, p)
		if paused || err != nil {
			return Finish{}, err
		}
		finish = max(finish, at)
	}
	return Finish{At: finish.Time(), Partial: len(pools) > maxEstimated}, nil
}

// A SharedFinish is when the limits on all keys together let the last job start,
// of one Endpoint or of AllEndpoints.
type SharedFinish struct {
	Endpoint     string
	AllEndpoints bool
	At           time.Time
}

// SharedFinishes gives the part of [Engine.ExpectedFinish] that does not depend on
// any key's own limits, for workloads of one API. It leaves none out.
func (e *Engine) SharedFinishes(ctx context.Context, workloads []Workload) ([]SharedFinish, error) {
	var all []SharedFinish
	for _, p := range e.poolsOf(workloads) {
		if !p.allKeys {
			continue
		}
		at, paused, err := e.finishOf(ctx, p)
		if paused || err != nil {
			return nil, err
		}
		all = append(all, SharedFinish{Endpoint: p.endpoint, AllEndpoints: p.allEndpoints, At: at.Time()})
	}
	return all, nil
}

// A pool is one workload, or several that spend the same limits together.
type pool struct {
	poolID
	Workload
	members int
}

type poolID struct {
	api, key, endpoint    string
	allKeys, allEndpoints bool
}

// poolsOf lists each workload and each pool of several, the largest first.
func (e *Engine) poolsOf(workloads []Workload) []*pool {
	pools := map[poolID]*pool{}
	for _, w := range workloads {
		if e.o.Config.APIs[w.API] == nil || w.Jobs == 0 {
			continue
		}
		for _, id := range []poolID{
			{api: w.API, key: w.Key, endpoint: w.Endpoint},
			{api: w.API, key: w.Key, allEndpoints: true},
			{api: w.API, endpoint: w.Endpoint, allKeys: true},
			{api: w.API, allKeys: true, allEndpoints: true},
		} {
			if pools[id] == nil {
				empty := Workload{Tenant: w.Tenant, Endpoint: w.Endpoint, Method: w.Method, Path: w.Path, Costs: map[string]int64{}, Urgent: true}
				pools[id] = &pool{poolID: id, Workload: empty}
			}
			pools[id].add(w)
		}
	}
	maps.DeleteFunc(pools, func(id poolID, p *pool) bool { return p.members == 1 && (id.allKeys || id.allEndpoints) })
	return slices.SortedFunc(maps.Values(pools), func(a, b *pool) int {
		return cmp.Or(cmp.Compare(b.Jobs, a.Jobs), cmp.Compare(a.api, b.api), cmp.Compare(a.key, b.key))
	})
}

func (p *pool) add(w Workload) {
	p.members++
	p.Jobs += w.Jobs
	p.Urgent = p.Urgent && w.Urgent
	for name, cost := range w.Costs {
		p.Costs[name] += cost
	}
}

func (e *Engine) finishOf(ctx context.Context, p *pool) (at gate.Instant, paused bool, err error) {
	a, held, err := e.askFor(ctx, e.o.Config.APIs[p.API], p.Key)
	if held != nil || err != nil {
		return 0, held != nil, err
	}
	a.Method = p.Method
	a.Path = p.Path
	a.Urgent = p.Urgent
	a.Costs = map[string]int64{}
	for name, total := range p.Costs {
		a.Costs[name] = (total + int64(p.Jobs)/2) / int64(p.Jobs)
	}
	// The keeper's own view is fresh enough while calls go, and costs no read.
	forecast, err := e.keeper.Forecast(ctx, a, e.o.Host.Recheck, nil)
	if err != nil {
		return 0, false, err
	}
	if p.allKeys {
		forecast = forecast.AllKeys()
	}
	if p.allEndpoints {
		forecast = forecast.AllEndpoints()
	} else {
		a.Endpoint = p.Endpoint
	}
	at, _ = schedule.Estimate(forecast, a, p.Jobs, forecast.Pace(a), e.now())
	return at, false, nil
}

package schedule

import (
	"cmp"
	"maps"
	"slices"

	"github.com/sluice/sluice/internal/gate"
	"github.com/sluice/sluice/internal/permit"
)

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

// A Pool is one workload, or the sum of several that spend the same limits: those
// of a key, of an endpoint for all keys, or of the whole API. Jobs finish no sooner
// than the slowest pool that they are in.
type Pool struct {
	Workload
	AllKeys bool

	id      poolID
	members int
}

type poolID struct {
	api, key, endpoint    string
	allKeys, allEndpoints bool
}

// Pools lists each workload and each pool of several, the largest first.
func Pools(workloads []Workload) []*Pool {
	pools := map[poolID]*Pool{}
	for _, w := range workloads {
		if w.Jobs == 0 {
			continue
		}
		memberOf := []poolID{
			{api: w.API, key: w.Key, endpoint: w.Endpoint},
			{api: w.API, key: w.Key, allEndpoints: true},
			{api: w.API, endpoint: w.Endpoint, allKeys: true},
			{api: w.API, allKeys: true, allEndpoints: true},
		}
		for _, id := range memberOf {
			if pools[id] == nil {
				pools[id] = newPool(id, w)
			}
			pools[id].add(w)
		}
	}
	// A wider pool with one member says no more than that workload does.
	maps.DeleteFunc(pools, func(id poolID, p *Pool) bool {
		return p.members == 1 && (id.allKeys || id.allEndpoints)
	})
	return slices.SortedFunc(maps.Values(pools), func(a, b *Pool) int {
		return cmp.Or(cmp.Compare(b.Jobs, a.Jobs), cmp.Compare(a.id.api, b.id.api), cmp.Compare(a.id.key, b.id.key))
	})
}

// newPool returns an empty pool whose calls look like those of example.
func newPool(id poolID, example Workload) *Pool {
	empty := example
	empty.Jobs = 0
	empty.Costs = map[string]int64{}
	return &Pool{Workload: empty, AllKeys: id.allKeys, id: id}
}

func (p *Pool) add(w Workload) {
	p.members++
	p.Jobs += w.Jobs
	p.Urgent = p.Urgent && w.Urgent
	for name, cost := range w.Costs {
		p.Costs[name] += cost
	}
}

// Finish says when the pool's last job could start. forKey is a request under the
// limits of the pool's key, and forecast is of its gates, which Finish spends.
func (p *Pool) Finish(forecast *permit.Forecast, forKey *permit.Request, now gate.Instant) gate.Instant {
	request := *forKey
	request.Method = p.Method
	request.Path = p.Path
	request.Urgent = p.Urgent
	request.Costs = map[string]int64{}
	jobs := int64(p.Jobs)
	for name, total := range p.Costs {
		request.Costs[name] = (total + jobs/2) / jobs // the mean, rounded
	}

	if p.id.allKeys {
		forecast = forecast.AllKeys()
	}
	if p.id.allEndpoints {
		forecast = forecast.AllEndpoints()
	} else {
		request.Endpoint = p.Endpoint
	}
	at, _ := Estimate(forecast, &request, p.Jobs, forecast.Pace(&request), now)
	return at
}

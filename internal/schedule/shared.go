package schedule

import (
	"slices"
	"time"

	"github.com/sluice/sluice/internal/gate"
)

// A SharedFinish is when the limits on all keys together let the last job start,
// of one endpoint or of all.
type SharedFinish struct {
	endpoint     string
	allEndpoints bool
	at           time.Time
}

// SharedFinish describes the finish of a pool of all keys.
func (p *Pool) SharedFinish(at gate.Instant) SharedFinish {
	return SharedFinish{endpoint: p.id.endpoint, allEndpoints: p.id.allEndpoints, at: at.Time()}
}

// A Rotation says when one of the workloads that take a shared limit in turn will
// finish: a small one is done long before the last job of all.
type Rotation struct {
	finish    SharedFinish
	workloads []Workload
	now       time.Time
	// finishes is a cache by number of jobs, since many keys have the same.
	finishes map[int]time.Time
}

// NewRotation takes, of an API's workloads, those that finish is about.
func NewRotation(finish SharedFinish, workloads []Workload, now time.Time) *Rotation {
	r := &Rotation{finish: finish, now: now, finishes: map[int]time.Time{}}
	r.workloads = slices.DeleteFunc(slices.Clone(workloads), func(w Workload) bool { return !r.covers(w) })
	return r
}

func (r *Rotation) covers(w Workload) bool {
	return r.finish.allEndpoints || w.Endpoint == r.finish.endpoint
}

// Finish is when w's last job could start. It is zero if the limit does not cover w.
func (r *Rotation) Finish(w Workload) time.Time {
	if !r.covers(w) {
		return time.Time{}
	}
	if _, known := r.finishes[w.Jobs]; !known {
		whole := r.finish.at.Sub(r.now)
		r.finishes[w.Jobs] = r.now.Add(time.Duration(r.fractionDone(w.Jobs) * float64(whole)))
	}
	return r.finishes[w.Jobs]
}

// fractionDone is how much of the work is done once each workload has had n turns:
// of the calls or of a cost, whichever is most.
func (r *Rotation) fractionDone(n int) float64 {
	const calls = "" // no cost has this name
	done := map[string]float64{}
	total := map[string]float64{}
	for _, w := range r.workloads {
		share := min(1, float64(n)/float64(w.Jobs))
		done[calls] += share * float64(w.Jobs)
		total[calls] += float64(w.Jobs)
		for name, cost := range w.Costs {
			done[name] += share * float64(cost)
			total[name] += float64(cost)
		}
	}
	var fraction float64
	for name := range total {
		if total[name] > 0 {
			fraction = max(fraction, done[name]/total[name])
		}
	}
	return fraction
}

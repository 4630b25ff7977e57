package config

import (
	"iter"
	"maps"
	"math"
	"net/http"
	"strings"

	"github.com/sluice/sluice/internal/config/yamldoc"
	"github.com/sluice/sluice/internal/gate"
	"github.com/sluice/sluice/internal/job"
	"github.com/sluice/sluice/internal/reply"
)

// An estimate stands in for a cost that a job does not declare. It is one for
// each bytesEach of the body, plus the first of fields that the body has, or
// else the method's amount, or else otherwise.
type estimate struct {
	bytesEach int64
	fields    []reply.Field
	methods   map[string]int64
	otherwise int64
}

// readEstimates lets the user's estimate of a cost replace the preset's, or turn it off.
func readEstimates(l layers) map[string]estimate {
	estimates := map[string]estimate{}
	for _, n := range append(l.preset.Entries(), l.user.Entries()...) {
		if n.IsOff() {
			delete(estimates, n.Key())
		} else {
			estimates[n.Key()] = readEstimate(n)
		}
	}
	return estimates
}

func readEstimate(n yamldoc.Node) estimate {
	if n.IsText() {
		return estimate{otherwise: n.Int(0, gate.MaxAmount)}
	}
	n.Fields("bytes_each", "json", "methods", "default")
	if len(n.Entries()) == 0 {
		n.Errorf("needs a number, or fields such as {bytes_each: 4, json: max_tokens}")
	}
	e := estimate{
		bytesEach: n.Get("bytes_each").Int(1, job.MaxBody),
		fields:    jsonFields(n.Get("json")),
		methods:   map[string]int64{},
		otherwise: n.Get("default").Int(0, gate.MaxAmount),
	}
	for _, amount := range n.Get("methods").Entries() {
		for _, method := range readMethods(amount, amount.Key()) {
			e.methods[method] = amount.Int(0, gate.MaxAmount)
		}
	}
	return e
}

func (e *estimate) of(j *job.Job) int64 {
	var size int64
	if e.bytesEach > 0 {
		size = (int64(len(j.Body)) + e.bytesEach - 1) / e.bytesEach
	}
	for _, field := range e.fields {
		if amount, ok := field.Sum(j.Body); ok {
			return size + wholeCost(amount)
		}
	}
	if amount, ok := e.methods[methodOf(j)]; ok {
		return size + amount
	}
	return size + e.otherwise
}

func wholeCost(amount float64) int64 { return int64(math.Ceil(min(amount, gate.MaxAmount))) }

func methodOf(j *job.Job) string {
	switch {
	case j.Method != "":
		return strings.ToUpper(j.Method)
	case j.Kind != job.NoBody:
		return http.MethodPost
	}
	return http.MethodGet
}

// costLimits yields the limits on key that count something other than calls.
func (a *API) costLimits(key string) iter.Seq[*gate.Limit] {
	return func(yield func(*gate.Limit) bool) {
		for _, limits := range [...][]gate.Limit{a.Quota(key).Limits, a.Shared} {
			for i := range limits {
				if limits[i].Counts != "" && !yield(&limits[i]) {
					return
				}
			}
		}
	}
}

// Costs returns a job's declared costs, and an estimate of each other cost that
// a limit covering it counts. An estimate never exceeds such a limit's quota. The
// map is the caller's own, and nil if no limit on the job's key counts anything.
func (a *API) Costs(j *job.Job) map[string]int64 {
	var costs map[string]int64
	for l := range a.costLimits(j.Key) {
		if costs == nil {
			costs = make(map[string]int64, len(j.Cost))
			maps.Copy(costs, j.Cost)
		}
		_, declared := j.Cost[l.Counts]
		e, estimated := a.estimates[l.Counts]
		if !estimated && costsOne(l.Counts, j) {
			costs[l.Counts] = 1
		}
		if declared || !estimated || !Covers(l.Match, methodOf(j), j.Path) {
			continue
		}
		amount, known := costs[l.Counts]
		if !known {
			amount = e.of(j)
		}
		costs[l.Counts] = min(amount, l.Quota(j.Urgent))
	}
	return costs
}

// Actual returns the costs that a reply's body states, by name; nil if it states none.
func (a *API) Actual(body []byte) map[string]int64 {
	var costs map[string]int64
	for name, fields := range a.actuals {
		for _, field := range fields {
			amount, ok := field.Sum(body)
			if !ok {
				continue
			}
			if costs == nil {
				costs = make(map[string]int64, len(a.actuals))
			}
			costs[name] = wholeCost(float64(costs[name]) + amount)
		}
	}
	return costs
}

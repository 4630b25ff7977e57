// Package emf reports to CloudWatch in its embedded metric format: log lines,
// which cost a function no request.
//
// CloudWatch bills each metric and each combination of dimensions. So there are
// ten metrics, keys are never dimensions, and APIs only where there are several.
package emf

import (
	"encoding/json"
	"io"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/sluice/sluice/internal/admin"
	"github.com/sluice/sluice/internal/engine"
	"github.com/sluice/sluice/internal/permit"
	"github.com/sluice/sluice/internal/reply"
)

const namespace = "Sluice"

// A metric is a total over a period, or else a gauge of which the highest counts.
type metric struct {
	Name, Unit string
	total      bool
}

var (
	callsSucceeded = metric{"CallsSucceeded", "Count", true}
	callsThrottled = metric{"CallsThrottled", "Count", true}
	callsFailed    = metric{"CallsFailed", "Count", true}
	limitHits      = metric{"LimitHits", "Count", true}
	shortLimitUsed = metric{"ShortLimitUsed", "Percent", false}
	longLimitUsed  = metric{"LongLimitUsed", "Percent", false}
	concurrency    = metric{"Concurrency", "Count", false}
	breakerOpen    = metric{"BreakerOpen", "Count", false}
	backlog        = metric{"Backlog", "Count", false}
	backlogAge     = metric{"BacklogAge", "Seconds", false}
)

// wholeStack stands in for an API's name, which is never empty.
const wholeStack = ""

// A Recorder gathers metrics until they are flushed. It is safe for concurrent use.
type Recorder struct {
	out   io.Writer
	stack string
	byAPI bool

	mu     sync.Mutex
	values map[string]map[metric]float64
}

// New returns a recorder for the named stack. With byAPI it reports each API
// as well as the whole stack.
func New(out io.Writer, stack string, byAPI bool) *Recorder {
	return &Recorder{out: out, stack: stack, byAPI: byAPI, values: map[string]map[metric]float64{}}
}

// Events returns the hooks by which an engine reports its calls and refusals.
func (r *Recorder) Events() engine.Events {
	return engine.Events{Called: r.called, Refused: r.refused}
}

func (r *Recorder) called(c engine.Call) {
	switch c.Verdict.Outcome {
	case reply.OK:
		r.record(c.API, callsSucceeded, 1)
	case reply.Throttled:
		r.record(c.API, callsThrottled, 1)
	default:
		r.record(c.API, callsFailed, 1)
	}
	r.read(c.API, admin.UtilizationAfter(c.Permit))
}

func (r *Recorder) refused(a *permit.Request, no *permit.Refusal) {
	switch no.Cause {
	case permit.LimitFull, permit.Concurrency:
		r.record(a.API.Name, limitHits, 1)
	case permit.BreakerOpen, permit.Probing:
		r.record(a.API.Name, breakerOpen, 1)
	}
}

func (r *Recorder) read(api string, reading admin.Utilization) {
	open := 0.0
	if reading.BreakerOpen {
		open = 1
	}
	r.record(api, breakerOpen, open)
	r.record(api, shortLimitUsed, 100*reading.Short)
	r.record(api, longLimitUsed, 100*reading.Long)
	r.record(api, concurrency, float64(reading.InFlight))
}

// APIStats records what the pump found. queued counts the messages in the queue,
// which belong to the stack's backlog but cannot be told apart by API.
func (r *Recorder) APIStats(surveys map[string]admin.APIStats, queued int) {
	waiting := queued
	for api, s := range surveys {
		waiting += s.Parked
		r.read(api, s.Utilization)
		r.record(api, backlog, float64(s.Parked))
		r.record(api, backlogAge, s.Oldest.Round(time.Second).Seconds())
	}
	r.record(wholeStack, backlog, float64(waiting))
}

func (r *Recorder) record(api string, m metric, value float64) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.add(wholeStack, m, value)
	if r.byAPI && api != wholeStack {
		r.add(api, m, value)
	}
}

func (r *Recorder) add(api string, m metric, value float64) {
	if r.values[api] == nil {
		r.values[api] = map[metric]float64{}
	}
	values := r.values[api]
	if m.total {
		values[m] += value
	} else {
		values[m] = max(values[m], value)
	}
}

// Flush writes what has been gathered, if anything. Call it before a handler
// returns, since Lambda then freezes the process.
func (r *Recorder) Flush(now time.Time) error {
	r.mu.Lock()
	defer r.mu.Unlock()
	defer clear(r.values)
	for _, api := range slices.Sorted(maps.Keys(r.values)) {
		if err := json.NewEncoder(r.out).Encode(r.line(api, now)); err != nil {
			return err
		}
	}
	return nil
}

func (r *Recorder) line(api string, now time.Time) map[string]any {
	line := map[string]any{"Stack": r.stack}
	dimensions := []string{"Stack"}
	if api != wholeStack {
		line["API"] = api
		dimensions = append(dimensions, "API")
	}
	var metrics []metric
	for m, value := range r.values[api] {
		line[m.Name] = value
		metrics = append(metrics, m)
	}
	line["_aws"] = map[string]any{
		"Timestamp":         now.UnixMilli(),
		"CloudWatchMetrics": []any{map[string]any{"Namespace": namespace, "Dimensions": [][]string{dimensions}, "Metrics": metrics}},
	}
	return line
}

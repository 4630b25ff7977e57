package operator

import (
	"sync"
	"time"

	"github.com/sluice/sluice/internal/config"
	"github.com/sluice/sluice/internal/engine"
	"github.com/sluice/sluice/internal/gate"
	"github.com/sluice/sluice/internal/keeper"
	"github.com/sluice/sluice/internal/line"
)

const (
	// farthest keeps an estimate within what a time.Duration holds.
	farthest = 100 * 365 * 24 * time.Hour
	// An estimate tries out every call, so that of more than cheapBacklog jobs is
	// kept for estimateLife, while the backlog stays within a tenth.
	cheapBacklog = 2000
	estimateLife = 30 * time.Second
)

// lastStart says when the last of n calls like a could start, and what holds it
// up longest, if anything but the pace. It spends the forecast.
func lastStart(f *keeper.Forecast, a *keeper.Ask, n int, pace time.Duration, from gate.Instant) (gate.Instant, string) {
	// line.Estimate extrapolates a large n, and so can miss a long limit.
	least, binding := min(float64(n-1)*float64(pace), float64(farthest)), ""
	own, shared := f.Standing()
	for suffix, s := range map[string]keeper.Standing{"": own, " (all keys)": shared} {
		for i := range s.Terms.Limits {
			l := &s.Terms.Limits[i]
			if span := leastSpan(l, a, n); span > least {
				least, binding = span, "the limit of "+l.String()+suffix
			}
		}
	}
	floor := from.Add(time.Duration(min(least, float64(farthest))))
	if least >= float64(farthest) {
		return floor, binding
	}
	at, no := line.Estimate(f, a, n, pace, from)
	// A limit that adds little to what the pace takes anyway is not what binds.
	if at < floor || no == nil || float64(at.Sub(from)) < 1.05*float64(n-1)*float64(pace) {
		return max(at, floor), binding
	}
	return min(at, from.Add(farthest)), no.Reason
}

// leastSpan is the time, in nanoseconds, that l alone spreads n calls over.
func leastSpan(l *gate.Limit, a *keeper.Ask, n int) float64 {
	cost := int64(1)
	if l.Counts != "" {
		cost = a.Costs[l.Counts]
	}
	if cost == 0 || cost > l.Capacity() || !config.Covers(l.Match, a.Method, a.Path) {
		return 0
	}
	if l.Algorithm.Refills() {
		return (float64(n)*float64(cost) - float64(l.Capacity())) / float64(l.Amount) * float64(l.Period)
	}
	windows := int64(n-1) / (l.Amount / cost)
	if l.Algorithm == gate.FixedWindow {
		windows-- // the first may be about to end
	}
	return float64(windows) * float64(l.Period)
}

type estimateID struct {
	engine.Tenant
	allKeys bool
}

type estimate struct {
	backlog      int
	made, finish time.Time
}

// estimates remembers those that take long to make.
type estimates struct {
	mu   sync.Mutex
	kept map[estimateID]estimate
}

func (e *estimates) get(id estimateID, backlog int, work func() time.Time) time.Time {
	if backlog <= cheapBacklog {
		return work()
	}
	e.mu.Lock()
	defer e.mu.Unlock()
	old := e.kept[id]
	if time.Since(old.made) < estimateLife && max(backlog-old.backlog, old.backlog-backlog) < backlog/10 {
		return old.finish
	}
	if e.kept == nil || len(e.kept) >= maxCounted {
		e.kept = map[estimateID]estimate{}
	}
	e.kept[id] = estimate{backlog, time.Now(), work()}
	return e.kept[id].finish
}

func (e *estimates) forget() {
	e.mu.Lock()
	defer e.mu.Unlock()
	e.kept = nil
}

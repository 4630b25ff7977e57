package admin

import (
	"context"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/sluice/sluice/internal/engine"
	"github.com/sluice/sluice/internal/gate"
	"github.com/sluice/sluice/internal/permit"
	"github.com/sluice/sluice/internal/schedule"
)

const (
	// Samples are kept for historySpan, no closer than sampleGap. Between looks,
	// one is taken each sampleEvery of the maxFollowed keys that were called last.
	historySpan = 15 * time.Minute
	sampleGap   = 1500 * time.Millisecond
	sampleEvery = 5 * time.Second
	maxFollowed = 20
	// maxRemembered bounds the keys that have samples, and those that are known
	// to have been called.
	maxRemembered = 2 * maxShown
)

// A Sample is what was spent of a key's limits at one moment, by each one's name.
type Sample struct {
	At     time.Time        `json:"at"`
	Used   map[string]int64 `json:"used"`
	Shared map[string]int64 `json:"shared,omitempty"`
}

func sampleOf(own, shared permit.Usage, at gate.Instant) Sample {
	used := func(s permit.Usage) map[string]int64 {
		byName := map[string]int64{}
		for _, l := range gateOf(s, at).Limits {
			byName[l.Limit] = l.Used
		}
		return byName
	}
	return Sample{At: at.Time(), Used: used(own), Shared: used(shared)}
}

type history struct {
	mu      sync.Mutex
	called  map[schedule.Tenant]time.Time
	samples map[schedule.Tenant][]Sample
	// forgot says that keys have been dropped from called.
	forgot bool
}

// Called notes that the engine made a call, so that its key is shown.
func (d *Direct) Called(c engine.Call) {
	h := &d.history
	h.mu.Lock()
	defer h.mu.Unlock()
	h.forgot = h.forgot || len(h.called) > maxRemembered
	h.called = withRoom(h.called, func(at time.Time) time.Time { return at })
	h.called[schedule.Tenant{API: c.API, Key: c.Key}] = time.Now()
}

func (h *history) hasForgotten() bool {
	h.mu.Lock()
	defer h.mu.Unlock()
	return h.forgot
}

// withRoom drops the older half of a map that is full.
func withRoom[V any](m map[schedule.Tenant]V, date func(V) time.Time) map[schedule.Tenant]V {
	if m == nil {
		return map[schedule.Tenant]V{}
	}
	if len(m) > maxRemembered {
		for _, t := range newestFirst(m, date)[maxRemembered/2:] {
			delete(m, t)
		}
	}
	return m
}

func newestFirst[V any](m map[schedule.Tenant]V, date func(V) time.Time) []schedule.Tenant {
	return slices.SortedFunc(maps.Keys(m), func(a, b schedule.Tenant) int { return date(m[b]).Compare(date(m[a])) })
}

// calledSince lists the keys that were called after an instant, the latest first.
func (h *history) calledSince(since time.Time) []schedule.Tenant {
	h.mu.Lock()
	defer h.mu.Unlock()
	all := newestFirst(h.called, func(at time.Time) time.Time { return at })
	return slices.DeleteFunc(all, func(t schedule.Tenant) bool { return h.called[t].Before(since) })
}

func (h *history) record(t schedule.Tenant, s Sample) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.samples = withRoom(h.samples, func(all []Sample) time.Time { return all[len(all)-1].At })
	kept := slices.DeleteFunc(h.samples[t], func(old Sample) bool { return s.At.Sub(old.At) > historySpan })
	if len(kept) == 0 || s.At.Sub(kept[len(kept)-1].At) >= sampleGap {
		kept = append(kept, s)
	}
	h.samples[t] = kept
}

// History implements [Operator]. Each status adds a sample, and so does [Direct.Follow].
func (d *Direct) History(_ context.Context, s Scope) ([]Sample, error) {
	api, err := one(d.config, s)
	if err != nil {
		return nil, err
	}
	d.history.mu.Lock()
	defer d.history.mu.Unlock()
	return append([]Sample{}, d.history.samples[schedule.Tenant{API: api.Name, Key: s.key()}]...), nil
}

// Follow samples the keys that are in use until ctx ends, so that there is a
// history before anyone looks. While no call is made it reads nothing.
func (d *Direct) Follow(ctx context.Context) {
	ticker := time.NewTicker(sampleEvery)
	defer ticker.Stop()
	for {
		select {
		case <-ticker.C:
		case <-ctx.Done():
			return
		}
		busy := d.history.calledSince(time.Now().Add(-historySpan))
		for _, t := range busy[:min(len(busy), maxFollowed)] {
			// The engine reports a failing store, and here it leaves a gap.
			own, shared, err := d.standing(ctx, d.config.APIs[t.API], t.Key)
			if err == nil {
				d.history.record(t, sampleOf(own, shared, now()))
			}
		}
	}
}

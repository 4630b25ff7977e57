package admin

import (
	"context"
	"slices"
	"sync"
	"time"

	"github.com/hashicorp/golang-lru/v2/simplelru"

	"github.com/sluice/sluice/internal/engine"
	"github.com/sluice/sluice/internal/gate"
	"github.com/sluice/sluice/internal/permit"
	"github.com/sluice/sluice/internal/schedule"
)

const (
	// Samples are kept for historySpan, no closer than sampleGap. Every
	// sampleEvery, one is taken of each of the maxFollowed keys that were called last.
	historySpan = 15 * time.Minute
	sampleGap   = 1500 * time.Millisecond
	sampleEvery = 5 * time.Second
	maxFollowed = 20
	// maxRemembered bounds the keys that have samples, and those that are known
	// to have been called.
	maxRemembered = 2 * maxShown
)

// A Sample is what was spent of a key's limits at one moment, by each limit's name.
type Sample struct {
	At     time.Time        `json:"at"`
	Used   map[string]int64 `json:"used"`
	Shared map[string]int64 `json:"shared,omitempty"`
}

func sampleOf(own, shared permit.Usage, at gate.Instant) Sample {
	used := func(usage permit.Usage) map[string]int64 {
		byName := map[string]int64{}
		for _, limit := range gateOf(usage, at).Limits {
			byName[limit.Limit] = limit.Used
		}
		return byName
	}
	return Sample{At: at.Time(), Used: used(own), Shared: used(shared)}
}

// history remembers which keys this process has called, and samples of their limits.
type history struct {
	mu       sync.Mutex
	lastCall *simplelru.LRU[schedule.Tenant, time.Time]
	samples  *simplelru.LRU[schedule.Tenant, []Sample]
	// forgot says that a key has been evicted from lastCall.
	forgot bool
}

func newHistory() *history {
	// NewLRU fails only for a size below 1.
	lastCall, _ := simplelru.NewLRU[schedule.Tenant, time.Time](maxRemembered, nil)
	samples, _ := simplelru.NewLRU[schedule.Tenant, []Sample](maxRemembered, nil)
	return &history{lastCall: lastCall, samples: samples}
}

func (h *history) addCall(tenant schedule.Tenant) {
	h.mu.Lock()
	defer h.mu.Unlock()
	evicted := h.lastCall.Add(tenant, time.Now())
	h.forgot = h.forgot || evicted
}

func (h *history) hasForgotten() bool {
	h.mu.Lock()
	defer h.mu.Unlock()
	return h.forgot
}

// calledSince lists the keys that were called at or after an instant, the latest first.
func (h *history) calledSince(since time.Time) []schedule.Tenant {
	h.mu.Lock()
	defer h.mu.Unlock()
	var tenants []schedule.Tenant
	for _, tenant := range slices.Backward(h.lastCall.Keys()) {
		calledAt, _ := h.lastCall.Peek(tenant)
		if !calledAt.Before(since) {
			tenants = append(tenants, tenant)
		}
	}
	return tenants
}

func (h *history) addSample(tenant schedule.Tenant, sample Sample) {
	h.mu.Lock()
	defer h.mu.Unlock()
	samples, _ := h.samples.Peek(tenant)
	samples = slices.DeleteFunc(samples, func(old Sample) bool { return sample.At.Sub(old.At) > historySpan })
	if len(samples) == 0 || sample.At.Sub(samples[len(samples)-1].At) >= sampleGap {
		samples = append(samples, sample)
	}
	h.samples.Add(tenant, samples)
}

// samplesOf returns a copy that is never nil, so that its JSON is always a list.
func (h *history) samplesOf(tenant schedule.Tenant) []Sample {
	h.mu.Lock()
	defer h.mu.Unlock()
	samples, _ := h.samples.Peek(tenant)
	return append([]Sample{}, samples...)
}

// Called records that the engine made a call, so that a status shows its key. It is
// for [engine.Events].
func (d *Direct) Called(call engine.Call) {
	d.history.addCall(schedule.Tenant{API: call.API, Key: call.Key})
}

// History implements [Operator]. Each status adds a sample, and so does [Direct.SampleHistory].
func (d *Direct) History(_ context.Context, scope Scope) ([]Sample, error) {
	api, err := findAPI(d.config, scope)
	if err != nil {
		return nil, err
	}
	return d.history.samplesOf(schedule.Tenant{API: api.Name, Key: scope.key()}), nil
}

// SampleHistory samples the keys that are in use until ctx ends, so that there is a
// history before anyone looks. While no call is made it reads nothing.
func (d *Direct) SampleHistory(ctx context.Context) {
	ticker := time.NewTicker(sampleEvery)
	defer ticker.Stop()
	for {
		select {
		case <-ticker.C:
		case <-ctx.Done():
			return
		}
		busy := d.history.calledSince(time.Now().Add(-historySpan))
		for _, tenant := range busy[:min(len(busy), maxFollowed)] {
			// An error only leaves a gap in the history. The engine reports a failing store.
			own, shared, err := d.usageOfKey(ctx, d.config.APIs[tenant.API], tenant.Key)
			if err == nil {
				d.history.addSample(tenant, sampleOf(own, shared, now()))
			}
		}
	}
}

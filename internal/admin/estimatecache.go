package admin

import (
	"sync"
	"time"

	"github.com/hashicorp/golang-lru/v2/simplelru"

	"github.com/sluice/sluice/internal/schedule"
)

const (
	// cheapBacklog is the most jobs whose finish is estimated afresh every time.
	cheapBacklog = 2000
	// estimateLife is the longest that an estimate for more jobs is reused.
	estimateLife = 30 * time.Second
	maxEstimates = 2000
)

// An estimateCache keeps the finish times of large backlogs. They are slow to work
// out, because an estimate tries the calls out on a copy of the gates.
type estimateCache[T any] struct {
	mu    sync.Mutex
	cache *simplelru.LRU[schedule.Tenant, estimate[T]]
}

type estimate[T any] struct {
	lines, backlog int
	made           time.Time
	finish         T
}

func newEstimateCache[T any]() *estimateCache[T] {
	cache, _ := simplelru.NewLRU[schedule.Tenant, estimate[T]](maxEstimates, nil) // fails only for a size below 1
	return &estimateCache[T]{cache: cache}
}

// get returns a cached estimate for the workloads, or else the one that compute makes.
func (c *estimateCache[T]) get(id schedule.Tenant, workloads []schedule.Workload, compute func() (T, error)) (T, error) {
	backlog := 0
	for _, workload := range workloads {
		backlog += workload.Jobs
	}
	if backlog <= cheapBacklog {
		return compute()
	}

	c.mu.Lock()
	defer c.mu.Unlock()
	cached, ok := c.cache.Get(id)
	if ok && cached.holdsFor(len(workloads), backlog) {
		return cached.finish, nil
	}
	finish, err := compute()
	if err != nil {
		return finish, err
	}
	c.cache.Add(id, estimate[T]{lines: len(workloads), backlog: backlog, made: time.Now(), finish: finish})
	return finish, nil
}

// holdsFor reports whether e is recent, and was made for as many lines and for a
// backlog that is within a tenth of this one.
func (e *estimate[T]) holdsFor(lines, backlog int) bool {
	drift := max(backlog-e.backlog, e.backlog-backlog)
	return e.lines == lines && drift < backlog/10 && time.Since(e.made) < estimateLife
}

func (c *estimateCache[T]) clear() {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.cache.Purge()
}

// forgetEstimates must follow every change that an operator makes to limits or jobs.
func (d *Direct) forgetEstimates() {
	d.keyEstimates.clear()
	d.sharedEstimates.clear()
}

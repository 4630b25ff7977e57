package admin

import (
	"sync"
	"time"

	"github.com/sluice/sluice/internal/schedule"
)

// An estimate tries out the calls, so that of more than cheapBacklog jobs is kept
// for estimateLife, while the backlog stays within a tenth and in as many lines.
const (
	cheapBacklog = 2000
	estimateLife = 30 * time.Second
	maxEstimates = 2000
)

type estimate[T any] struct {
	lines, backlog int
	made           time.Time
	finish         T
}

// estimates remembers those that take long to make.
type estimates[T any] struct {
	mu   sync.Mutex
	kept map[schedule.Tenant]estimate[T]
}

func (e *estimates[T]) get(id schedule.Tenant, workloads []schedule.Workload, work func() (T, error)) (T, error) {
	backlog := 0
	for _, w := range workloads {
		backlog += w.Jobs
	}
	if backlog <= cheapBacklog {
		return work()
	}
	e.mu.Lock()
	defer e.mu.Unlock()
	old := e.kept[id]
	alike := old.lines == len(workloads) && max(backlog-old.backlog, old.backlog-backlog) < backlog/10
	if alike && time.Since(old.made) < estimateLife {
		return old.finish, nil
	}
	finish, err := work()
	if err != nil {
		return finish, err
	}
	if e.kept == nil || len(e.kept) >= maxEstimates {
		e.kept = map[schedule.Tenant]estimate[T]{}
	}
	e.kept[id] = estimate[T]{lines: len(workloads), backlog: backlog, made: time.Now(), finish: finish}
	return finish, nil
}

func (e *estimates[T]) forget() {
	e.mu.Lock()
	defer e.mu.Unlock()
	e.kept = nil
}

func (d *Direct) forgetEstimates() {
	d.keyEstimates.forget()
	d.sharedEstimates.forget()
}

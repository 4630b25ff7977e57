package cli

import (
	"context"
	"maps"
	"sync"
	"time"

	"github.com/sluice/sluice/internal/engine"
	"github.com/sluice/sluice/internal/job"
	"github.com/sluice/sluice/internal/keeper"
)

const (
	redrawEvery = 100 * time.Millisecond
	// The finish is worked out anew this often, since that tries out every call.
	estimateEvery = 5 * time.Second
)

// A watch follows a run's jobs through the engine's events.
type watch struct {
	shown *progress
	done  chan struct{}

	mu      sync.Mutex
	pending map[fingerprint]struct{}
	backlog map[engine.Tenant]int
	left    int
	// waiting is the refusal that lasts longest, and busy when concurrency last refused.
	waiting keeper.Refusal
	busy    keeper.Refusal
	busyAt  time.Time
}

func newWatch(shown *progress, jobs int) *watch {
	return &watch{shown: shown, done: make(chan struct{}), pending: map[fingerprint]struct{}{}, backlog: map[engine.Tenant]int{}, left: jobs}
}

func (w *watch) events() engine.Events {
	return engine.Events{Finished: w.finished, Refused: w.refused}
}

func (w *watch) expect(jobs []job.Job) {
	w.mu.Lock()
	defer w.mu.Unlock()
	for i := range jobs {
		w.pending[fingerprintRef(jobs[i].Ref())] = struct{}{}
		w.backlog[engine.Tenant{API: jobs[i].API, Key: jobs[i].Key}]++
	}
}

// finished prints a job's result, the first time that it is reported.
func (w *watch) finished(r job.Result) {
	ref, tenant := fingerprintRef(job.Ref{API: r.API, Key: r.Key, ID: r.ID}), engine.Tenant{API: r.API, Key: r.Key}
	w.mu.Lock()
	defer w.mu.Unlock()
	if _, pending := w.pending[ref]; !pending {
		return
	}
	delete(w.pending, ref)
	if w.backlog[tenant]--; w.backlog[tenant] == 0 {
		delete(w.backlog, tenant)
	}
	w.shown.result(r)
	if w.left--; w.left == 0 {
		close(w.done)
	}
}

func (w *watch) refused(_ *keeper.Ask, no *keeper.Refusal) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if no.Brief() {
		w.busy, w.busyAt = *no, time.Now()
	} else if no.Until >= w.waiting.Until || no.Reason == w.waiting.Reason {
		w.waiting = *no
	}
}

// follow shows progress until every job has finished or ctx ends.
func (w *watch) follow(ctx context.Context, e *engine.Engine) {
	ticker := time.NewTicker(redrawEvery)
	defer ticker.Stop()
	var finish time.Time
	// The first estimate waits for some calls to have been timed.
	for estimateAt := time.Now().Add(time.Second); ; {
		select {
		case <-ticker.C:
		case <-w.done:
			return
		case <-ctx.Done():
			return
		}
		news, detail := w.waitingFor()
		if time.Now().After(estimateAt) {
			estimateAt = time.Now().Add(estimateEvery)
			w.mu.Lock()
			backlog := maps.Clone(w.backlog)
			w.mu.Unlock()
			finish, _ = e.ExpectedFinish(ctx, backlog) // the engine reports a failing store
		}
		if left := time.Until(finish); left > 0 {
			if news != "" {
				detail += "; "
			}
			detail += "done in " + roughly(left)
		}
		w.shown.show(news, detail)
	}
}

func (w *watch) waitingFor() (news, detail string) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if wait := time.Until(w.waiting.Until.Time()); wait > 0 {
		return "waiting for " + w.waiting.Reason, " (" + roughly(wait) + ")"
	}
	if time.Since(w.busyAt) < time.Second {
		return "waiting for " + w.busy.Reason, ""
	}
	return "", ""
}

package cli

import (
	"context"
	"fmt"
	"sync"
	"time"

	"github.com/sluice/sluice/internal/config"
	"github.com/sluice/sluice/internal/engine"
	"github.com/sluice/sluice/internal/job"
	"github.com/sluice/sluice/internal/permit"
	"github.com/sluice/sluice/internal/reply"
)

const (
	redrawEvery = 100 * time.Millisecond
	// The finish is worked out anew this often, since that tries out every call.
	estimateEvery = 5 * time.Second
)

// A watch follows a run's jobs through the engine's events.
type watch struct {
	shown *progress
	file  string
	done  chan struct{}

	mu sync.Mutex
	// pending has each unfinished job, and failing those to be tried again.
	pending map[fingerprint]pendingJob
	failing map[fingerprint]struct{}
	backlog *backlog
	left    int
	dead    int
	// told holds the reasons for failed calls that have been printed.
	told map[string]bool
	// waiting is the refusal that lasts longest, and busy when concurrency last refused.
	waiting permit.Refusal
	busy    permit.Refusal
	busyAt  time.Time
	// held is the longest wait that is a job's own.
	held      string
	heldUntil time.Time
}

type pendingJob struct {
	line  int
	group *jobGroup
}

func newWatch(shown *progress, file *jobFile, c *config.Config) *watch {
	return &watch{
		shown: shown, file: file.name, done: make(chan struct{}), left: file.size, told: map[string]bool{},
		pending: map[fingerprint]pendingJob{}, failing: map[fingerprint]struct{}{}, backlog: newBacklog(c),
	}
}

func (w *watch) events() engine.Events {
	return engine.Events{Called: w.called, Finished: w.finished, WholeResults: true, Refused: w.refused}
}

func (w *watch) expect(b batch) {
	for i := range b.jobs {
		w.hold("a job's not_before", b.jobs[i].NotBefore)
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	for i := range b.jobs {
		j := &b.jobs[i]
		w.pending[fingerprintRef(j.Ref())] = pendingJob{line: b.lines[i], group: w.backlog.add(j)}
	}
}

// hold notes that some job cannot go before an instant, whatever the limits allow.
func (w *watch) hold(reason string, until time.Time) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if until.After(w.heldUntil) {
		w.held = reason
		w.heldUntil = until
	}
}

// called prints, once, each reason for which a call failed that may be made again.
func (w *watch) called(c engine.Call) {
	v := &c.Verdict
	if c.Renewed || (v.Outcome != reply.Retry && (v.Outcome != reply.Fail || v.Fault == reply.JobFault)) {
		return
	}
	ref := fingerprintRef(c.Ref)
	w.mu.Lock()
	defer w.mu.Unlock()
	w.failing[ref] = struct{}{}
	reason := c.Verdict.Reason
	if !w.told[reason] && len(w.told) < maxMistakes {
		w.told[reason] = true
		fmt.Fprintf(w.shown, "%s:%d: a call failed: %s\n", w.file, w.pending[ref].line, reason)
	}
}

// finished prints a job's result, the first time that it is reported.
func (w *watch) finished(r job.Result) {
	ref := fingerprintRef(job.Ref{API: r.API, Key: r.Key, ID: r.ID})
	w.mu.Lock()
	defer w.mu.Unlock()
	j, pending := w.pending[ref]
	if !pending {
		return
	}
	delete(w.pending, ref)
	delete(w.failing, ref)
	j.group.left--
	w.shown.result(r)
	if r.State == job.Dead {
		w.dead++
		if w.dead <= maxMistakes {
			fmt.Fprintf(w.shown, "%s:%d: job %q is dead: %s\n", w.file, j.line, r.ID, r.Error.Message)
		}
	}
	w.left--
	if w.left == 0 {
		close(w.done)
	}
}

func (w *watch) refused(_ *permit.Request, no *permit.Refusal) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if no.EndsOnRelease() {
		w.busy = *no
		w.busyAt = time.Now()
	} else if no.Until >= w.waiting.Until || no.Reason == w.waiting.Reason {
		w.waiting = *no
	}
}

// follow shows progress until every job has finished or ctx ends.
func (w *watch) follow(ctx context.Context, e *engine.Engine) {
	ticker := time.NewTicker(redrawEvery)
	defer ticker.Stop()
	var finish engine.Finish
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
			finish = w.expectedFinish(ctx, e)
		}
		left := time.Until(finish.At)
		if left > 0 {
			if news != "" {
				detail += "; "
			}
			detail += "done in " + roughly(left)
			if finish.Partial {
				detail += " or more"
			}
		}
		w.shown.show(news, detail)
	}
}

func (w *watch) expectedFinish(ctx context.Context, e *engine.Engine) engine.Finish {
	w.mu.Lock()
	workloads := w.backlog.workloads()
	held := w.heldUntil
	w.mu.Unlock()
	finish, _ := e.Estimator.ExpectedFinish(ctx, workloads) // the engine reports a failing store
	if held.After(finish.At) {
		finish.At = held
	}
	return finish
}

func (w *watch) waitingFor() (news, detail string) {
	w.mu.Lock()
	defer w.mu.Unlock()
	wait := time.Until(w.waiting.Until.Time())
	if wait > 0 {
		return "waiting for " + w.waiting.Reason, " (" + roughly(wait) + ")"
	}
	if len(w.failing) == w.left && w.left > 0 {
		return "waiting to try again", ""
	}
	if time.Since(w.busyAt) < time.Second {
		return "waiting for " + w.busy.Reason, ""
	}
	if wait := time.Until(w.heldUntil); wait > 0 {
		return "waiting for " + w.held, " (" + roughly(wait) + ")"
	}
	return "", ""
}

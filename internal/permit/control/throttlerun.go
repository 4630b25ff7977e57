package control

import (
	"slices"
	"time"

	"github.com/sluice/sluice/internal/gate"
	"github.com/sluice/sluice/internal/reply"
)

const (
	// maxRuns bounds the stored item. Forgetting a run only gives its jobs more time.
	maxRuns = 8
	// maxRunJobs is how many jobs may be throttled one after another before that looks like a
	// limit. The API must then go back to serving other jobs not once, but servingsAfterLongRun
	// times, since a quota may happen to run out just as the throttled jobs come round again.
	maxRunJobs           = 8
	servingsAfterLongRun = 4
	// runMemory outlasts the longest pause, and then a long way through the line.
	runMemory = reply.MaxWait + 24*time.Hour
)

// A ThrottleRun tells a limit from jobs that the API throttles whatever its limits say. It
// begins with a throttle. If a job that was throttled is then served, the limit was real,
// and the run is over. If only other jobs are served, the API has singled the first ones out.
type ThrottleRun struct {
	// Endpoint is as in [Pause]. Calls that the throttles did not cover show nothing.
	Endpoint string `json:"e,omitempty"`
	// Began also identifies the run. Each job remembers the last in which it was throttled.
	Began gate.Instant `json:"b"`
	// LastAt dates the last throttle of a job that had not been singled out, and Served says
	// that the API has handled a call which began after it.
	LastAt gate.Instant `json:"l"`
	Served bool         `json:"s,omitempty"`
	// Jobs counts the jobs that have each begun a pause since the API last handled a call.
	Jobs int `json:"n,omitempty"`
	// ServingsDue is how many more times Served must become true before any job is singled out.
	ServingsDue int `json:"d,omitempty"`
	// UrgentSince is set if the throttle at LastAt made an urgent job step back. It dates the
	// first of the throttles that have done so, one after another.
	UrgentSince gate.Instant `json:"u,omitempty"`
}

// A ThrottleResult is what a throttle means for its job.
type ThrottleResult struct {
	// Run is for the job to remember.
	Run gate.Instant
	// StepBack says that other jobs should be tried before this one.
	StepBack bool
	// SingledOut says that the API throttled this job before, and has served others since.
	SingledOut bool
	// PausedUntil is when the pause that covers the job ends.
	PausedUntil gate.Instant
}

// RecordThrottle adds a throttle to the endpoint's run. jobsRun is the run that the job
// remembers, if any. Call it before [Control.ApplyThrottle].
func (c *Control) RecordThrottle(endpoint string, jobsRun gate.Instant, urgent bool, now gate.Instant) ThrottleResult {
	run := c.runFor(endpoint, now)
	again := jobsRun == run.Began
	if c.SinglesOut(endpoint, jobsRun) {
		return ThrottleResult{Run: run.Began, StepBack: true, SingledOut: true}
	}

	// Calls that were in flight together change the run once, since each change is a write.
	beginsPause := run.Served || c.PausedUntil(endpoint) <= now
	if beginsPause && !again {
		run.Jobs++
	}
	if run.Jobs > maxRunJobs {
		run.ServingsDue = servingsAfterLongRun
	}
	// The first job keeps its place once, since most waits are honest.
	stepBack := again || run.Jobs > 1
	if beginsPause {
		switch {
		case !urgent || !stepBack:
			run.UrgentSince = 0
		case !again || run.UrgentSince == 0:
			run.UrgentSince = now
		}
		run.Served = false
		run.LastAt = now
	}
	return ThrottleResult{Run: run.Began, StepBack: stepBack}
}

// RunAwaitingOthers returns the run that a job remembers, if [ThrottleRun.AwaitsOthers].
func (c *Control) RunAwaitingOthers(jobsRun gate.Instant) (run ThrottleRun, found bool) {
	for _, run := range c.ThrottleRuns {
		if run.Began == jobsRun && run.AwaitsOthers() {
			return run, true
		}
	}
	return ThrottleRun{}, false
}

// AwaitsOthers reports whether an urgent job has stepped back, for one of any priority to be served.
func (run ThrottleRun) AwaitsOthers() bool { return run.UrgentSince != 0 && !run.Served }

// Covers reports whether the run's throttles pause a call that belongs to these endpoints.
func (run ThrottleRun) Covers(endpoints []string) bool {
	return run.Endpoint == "" || slices.Contains(endpoints, run.Endpoint)
}

// PatientUntil is how long the run's urgent job leaves the next slot of a full limit to others.
// Calls that show nothing may keep the limit full for ever, so it waits only as long again as it
// has been stepping back. That soon outlasts the time between two slots, however long it is.
func (run ThrottleRun) PatientUntil() gate.Instant {
	return run.LastAt.Add(run.LastAt.Sub(run.UrgentSince))
}

// SinglesOut reports whether the API has served other jobs since it throttled one that
// remembers this run.
func (c *Control) SinglesOut(endpoint string, jobsRun gate.Instant) bool {
	return slices.ContainsFunc(c.ThrottleRuns, func(run ThrottleRun) bool {
		return run.Endpoint == endpoint && run.Began == jobsRun && run.Served && run.ServingsDue == 0
	})
}

// runFor returns an endpoint's run, for the caller to change. If there are too many
// runs, a new one replaces the oldest.
func (c *Control) runFor(endpoint string, now gate.Instant) *ThrottleRun {
	i := slices.IndexFunc(c.ThrottleRuns, func(run ThrottleRun) bool { return run.Endpoint == endpoint })
	if i >= 0 {
		return &c.ThrottleRuns[i]
	}
	if len(c.ThrottleRuns) >= maxRuns {
		c.ThrottleRuns = c.ThrottleRuns[1:]
	}
	c.ThrottleRuns = append(c.ThrottleRuns, ThrottleRun{Endpoint: endpoint, Began: now, LastAt: now})
	return &c.ThrottleRuns[len(c.ThrottleRuns)-1]
}

// A ServedCall is one that the API has handled.
type ServedCall struct {
	// Endpoints has those that the call belongs to.
	Endpoints []string
	Began     gate.Instant
	Urgent    bool
	// WasThrottled says that its job's last call was throttled.
	WasThrottled bool
}

// RecordServed adds a call to the runs that cover it.
func (c *Control) RecordServed(call ServedCall) {
	var kept []ThrottleRun
	for _, run := range c.ThrottleRuns {
		covered := run.Covers(call.Endpoints)
		if covered && call.WasThrottled {
			continue
		}
		if covered && call.Began > run.LastAt {
			run.serve(call)
		}
		kept = append(kept, run)
	}
	c.ThrottleRuns = kept
}

// serve records that the API has handled another job since the run's last throttle.
func (run *ThrottleRun) serve(call ServedCall) {
	run.Jobs = 0
	// Urgent calls go first after a pause. They may use up a real quota each time, and
	// so show nothing of a job that has to come after them.
	if run.Served || (call.Urgent && run.UrgentSince == 0) {
		return
	}
	run.Served = true
	run.ServingsDue = max(0, run.ServingsDue-1)
}

// AwaitsServing reports whether a run has yet to see the API handle a call.
func (c *Control) AwaitsServing() bool {
	return slices.ContainsFunc(c.ThrottleRuns, func(run ThrottleRun) bool { return !run.Served })
}

package engine

import (
	"context"
	"sync/atomic"

	"github.com/sluice/sluice/internal/config"
	"github.com/sluice/sluice/internal/gate"
	"github.com/sluice/sluice/internal/jobstore"
	"github.com/sluice/sluice/internal/permit"
	"github.com/sluice/sluice/internal/schedule"
)

const (
	// Parked jobs are read in pages that double from firstPage to lastPage, so
	// that no more than twice what can go is read.
	firstPage = 2
	lastPage  = 256
	// maxReleased bounds the jobs that one run takes from one line. Past
	// maxReleasedBytes, for all lines together, each gives only its first page.
	maxReleased      = 40_000
	maxReleasedBytes = 64 << 20
)

// A releasePlan is the pump's work on one line in one run: the parked jobs that it
// has read, and the turns that it books for them.
type releasePlan struct {
	store    *jobstore.Store
	line     *jobstore.Line
	waitlist schedule.Waitlist
	// api and forKey are nil if the API is no longer configured.
	api    *config.API
	forKey *permit.Request
	// paused is set if an operator has paused the key.
	paused *permit.Refusal

	// jobs are those read so far, and requests their calls.
	jobs     []jobstore.Parked
	requests []*permit.Request
	// readAll says that the line holds no more.
	readAll bool
	err     error

	// maxJobs is the most that may be released.
	maxJobs int
	// room is what is left of the waiter's room for this line, in places of a lane.
	room int
	// bytesRead counts for all the plans of a run.
	bytesRead *atomic.Int64
}

// request returns the call of the line's i-th job, reading another page if need be.
// It is nil if no more jobs may be released.
func (plan *releasePlan) request(ctx context.Context, i int) *permit.Request {
	if i >= plan.maxJobs {
		return nil
	}
	mayReadMore := !plan.readAll && plan.err == nil && plan.bytesRead.Load() < maxReleasedBytes
	if i == len(plan.requests) && mayReadMore {
		plan.readPage(ctx)
	}
	if i >= len(plan.requests) {
		return nil
	}
	return plan.requests[i]
}

func (plan *releasePlan) readPage(ctx context.Context) {
	var after *jobstore.Parked
	if len(plan.jobs) > 0 {
		after = &plan.jobs[len(plan.jobs)-1]
	}
	size := min(max(len(plan.jobs), firstPage), lastPage)
	if plan.api == nil {
		size = lastPage // they all go at once
	}
	page, err := plan.store.ParkedIn(ctx, plan.line.ID, after, size)
	plan.err = err
	plan.readAll = err == nil && len(page) < size

	for _, parked := range page {
		plan.jobs = append(plan.jobs, parked)
		if plan.api != nil {
			plan.requests = append(plan.requests, plan.requestFor(parked))
		}
		plan.bytesRead.Add(int64(len(parked.Value)))
		plan.room -= roomNeeded(parked.Value)
		if plan.room <= 0 {
			plan.maxJobs = min(plan.maxJobs, len(plan.jobs))
		}
	}
}

func (plan *releasePlan) requestFor(parked jobstore.Parked) *permit.Request {
	request := *plan.forKey
	request.Urgent = plan.line.ID.Urgent
	request.Endpoint = plan.line.ID.Endpoint
	if !request.CostVaries() {
		return &request // so the message need not be opened
	}
	// One that is damaged, or from a later release, is sent on as it is for a consumer to deal with.
	env, _ := jobstore.OpenEnvelope(parked.Value)
	request.Method = env.Job.Method
	request.Path = env.Job.Path
	request.Costs = env.Costs(plan.api)
	return &request
}

// competesWith reports whether two lines wait for the same gate.
func (plan *releasePlan) competesWith(other *releasePlan) bool {
	if plan.api != other.api {
		return false
	}
	return plan.line.ID.Key == other.line.ID.Key || len(plan.forKey.Shared.Limits) > 0
}

// nextWake is when the line's next turn comes within the horizon, once that many
// jobs are released. A line that stays due keeps its entry, which saves writing to
// the index.
func (plan *releasePlan) nextWake(released int, host *Host, now gate.Instant) gate.Instant {
	wake := plan.waitlist.Next.Add(-host.Horizon)
	switch {
	case plan.paused != nil && len(plan.jobs) > 0:
		wake = plan.paused.Until
	case released == len(plan.jobs) || released == plan.maxJobs:
		wake = now
	}
	if wake <= now.Add(host.Horizon/4) {
		return min(plan.line.Wake, now)
	}
	return min(wake, now.Add(host.Recheck))
}

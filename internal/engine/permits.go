package engine

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/sluice/sluice/internal/config"
	"github.com/sluice/sluice/internal/gate"
	"github.com/sluice/sluice/internal/job"
	"github.com/sluice/sluice/internal/jobstore"
	"github.com/sluice/sluice/internal/permit"
	"github.com/sluice/sluice/internal/schedule"
)

// Notice lengthens the window that a call is counted in, so by default it is a
// tenth of the shortest limit, within these bounds.
const (
	minNotice   = 250 * time.Millisecond
	usualNotice = time.Second
)

var errSlowStore = errors.New("the store is so slow that each permit ran out before it was issued")

// Permits issues slots to callers that make their own calls, from the quota that
// jobs use too, and takes them back.
type Permits struct {
	opts   *Options
	limits *Limits
	lanes  *Lanes
	lines  *Lines
}

// A PermitRequest asks for a slot for a call that the caller makes itself.
type PermitRequest struct {
	// Call describes the call as a job would. Its Path may be empty if no limit
	// has a match, and its Body serves only to estimate costs.
	Call job.Job
	// Wait is the longest to wait for a slot.
	Wait time.Duration
	// Notice is the time that the holder needs to start its call, and Hold the
	// longest that the call then takes. Zero means the default.
	Notice, Hold time.Duration
}

// An Issued is a permit as its holder sees it.
type Issued struct {
	job.Ref
	// The call must start by StartBy. At Ends it stops counting as open.
	StartBy, Ends time.Time
	// Left is the time from now to StartBy, for holders with a clock of their own.
	Left time.Duration
}

// A Denied says what a permit would have to wait for, and when to ask again.
type Denied struct {
	Reason string
	Wait   time.Duration
}

// Issue takes a slot. Exactly one result is set.
//
// While jobs of the same or a higher priority wait, permits get at most every
// second slot, so that neither kind of work starves the other.
func (ps *Permits) Issue(ctx context.Context, r PermitRequest) (*Issued, *Denied, error) {
	api, err := ps.validate(&r.Call)
	if err != nil {
		return nil, nil, &Rejection{Err: err}
	}
	w := &permitWait{PermitRequest: r, api: api, id: ps.opts.NewID(), since: ps.opts.now()}
	defer w.leaveLane()

	for expired := 0; expired <= maxRenewals; {
		p, refusal, err := ps.try(ctx, w)
		if err != nil {
			return nil, nil, err
		}
		if p != nil {
			issued, err := ps.record(ctx, w, p)
			if issued != nil || err != nil {
				return issued, nil, err
			}
			expired++
			continue
		}
		if refusal.Cause == permit.TooCostly {
			return nil, nil, &Rejection{Err: &job.Error{Field: "cost", Message: refusal.Reason}}
		}
		tryAgain := ps.waitOut(ctx, w, refusal)
		if !tryAgain {
			return nil, w.deny(refusal, ps.opts.now()), nil
		}
	}
	return nil, nil, errSlowStore
}

func (ps *Permits) validate(call *job.Job) (*config.API, error) {
	hasPath := call.Path != ""
	call.Path = cmp.Or(call.Path, "/")
	api, err := ps.opts.Config.AdmitPermit(call)
	if err != nil || hasPath {
		return api, err
	}
	for _, limit := range slices.Concat(api.Quota(call.Key).Limits, api.Shared) {
		if limit.Match != "" {
			message := fmt.Sprintf("is required, because the limit %s covers only some calls", &limit)
			return nil, &job.Error{Field: "path", Message: message}
		}
	}
	return api, nil
}

// A permitWait is one request for a permit, over all its tries.
type permitWait struct {
	PermitRequest
	api   *config.API
	id    string
	since gate.Instant

	line schedule.ID
	// behindJobs says that jobs were waiting at the last try.
	behindJobs bool
	// releaseCall, if set, gives back the call that the request has reserved in a lane.
	releaseCall func()
}

func (w *permitWait) leaveLane() {
	if w.releaseCall != nil {
		w.releaseCall()
		w.releaseCall = nil
	}
}

func (w *permitWait) deny(refusal *permit.Refusal, now gate.Instant) *Denied {
	wait := refusal.Until.Sub(now)
	switch {
	case refusal.EndsOnRelease():
		wait = min(wait, cmp.Or(refusal.Latency, time.Second))
	case refusal.Cause == permit.OperatorPaused:
		wait = min(wait, overridesMaxAge)
	case w.behindJobs:
		wait -= earlyBy
	}
	return &Denied{Reason: refusal.Reason, Wait: max(wait, time.Millisecond)}
}

// try asks once. Exactly one of its results is set.
func (ps *Permits) try(ctx context.Context, w *permitWait) (*permit.Permit, *permit.Refusal, error) {
	call := &w.Call
	request, paused, err := ps.limits.Request(ctx, w.api, call.Key)
	if paused != nil || err != nil {
		return nil, paused, err
	}
	request.Method = call.Method
	request.Path = call.Path
	request.Costs = w.api.Costs(call)
	request.Urgent = call.Urgent
	request.Endpoint = permit.Endpoint(w.api, call.Key, call.Method, call.Path)
	request.Caller = permit.Fingerprint(w.id)
	request.MaxDuration = cmp.Or(w.Hold, request.MaxDuration)
	request.Tracked = true
	window, _ := shortestLimit(request)
	defaultNotice := min(max(window/10, minNotice), usualNotice)
	request.StartWithin = cmp.Or(w.Notice, defaultNotice)

	w.line = schedule.ID{API: w.api.Name, Key: call.Key, Endpoint: request.Endpoint, Urgent: call.Urgent}
	w.behindJobs, err = ps.jobsAhead(ctx, w.line)
	if err != nil {
		return nil, nil, err
	}
	if w.behindJobs {
		return ps.acquireShare(ctx, w, request)
	}
	return ps.limits.acquire(ctx, request)
}

// waitOut sleeps until another try is worth making, if the request can wait that long.
func (ps *Permits) waitOut(ctx context.Context, w *permitWait, refusal *permit.Refusal) (tryAgain bool) {
	now := ps.opts.now()
	patience := w.Wait
	if w.behindJobs {
		patience = max(patience, shortestStay)
	}
	timeLeft := w.since.Add(patience).Sub(now)
	if deadline, ok := ctx.Deadline(); ok {
		timeLeft = min(timeLeft, time.Until(deadline)-jobstore.CommitTime)
	}

	pause := refusal.Until.Sub(now)
	if refusal.EndsOnRelease() {
		poll := max(ps.opts.Host.Poll, now.Sub(w.since)/16)
		pause = min(pause, poll)
	}
	pause = max(pause, time.Millisecond)
	if pause > timeLeft {
		return false
	}

	if refusal.Cause != permit.Concurrency {
		w.leaveLane()
	} else if w.releaseCall == nil {
		w.releaseCall = ps.lanes.reserveCall(w.line)
	}
	sleep(ctx, pause, nil)
	return ctx.Err() == nil
}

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
	"github.com/sluice/sluice/internal/permit"
	"github.com/sluice/sluice/internal/schedule"
)

const (
	// Notice lengthens the window that a call is counted in, so by default it is
	// a tenth of the shortest limit, within these bounds.
	minNotice, usualNotice = 250 * time.Millisecond, time.Second
)

var errSlowStore = errors.New("the store is so slow that each permit ran out before it was issued")

// A PermitRequest asks for a slot for a call that the asker makes itself.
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

// Permit takes a slot from the quota that jobs use too. Exactly one result is set.
//
// While jobs of the same or a higher priority wait, permits get at most every
// second slot, so that neither kind of work starves the other.
func (e *Engine) Permit(ctx context.Context, r PermitRequest) (*Issued, *Denied, error) {
	api, err := e.admitPermit(&r.Call)
	if err != nil {
		return nil, nil, &Rejection{Err: err}
	}
	w := &permitWait{PermitRequest: r, api: api, id: e.o.NewID(), since: e.now()}
	defer w.stepAside()
	for voided := 0; voided <= maxRenewals; {
		p, no, err := e.tryPermit(ctx, w)
		switch {
		case err != nil:
			return nil, nil, err
		case p != nil:
			if issued, err := e.issue(ctx, w, p); issued != nil || err != nil {
				return issued, nil, err
			}
			voided++
		case no.Cause == permit.TooCostly:
			return nil, nil, &Rejection{Err: &job.Error{Field: "cost", Message: no.Reason}}
		case !e.awaitPermit(ctx, w, no):
			return nil, w.deny(no, e.now()), nil
		}
	}
	return nil, nil, errSlowStore
}

func (e *Engine) admitPermit(call *job.Job) (*config.API, error) {
	named := call.Path != ""
	call.Path = cmp.Or(call.Path, "/")
	api, err := e.o.Config.AdmitPermit(call)
	if err != nil || named {
		return api, err
	}
	for _, l := range slices.Concat(api.Quota(call.Key).Limits, api.Shared) {
		if l.Match != "" {
			return nil, &job.Error{Field: "path", Message: fmt.Sprintf("is required, because the limit %s covers only some calls", &l)}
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
	// behind says that jobs were waiting at the last try.
	behind bool
	// leaveLane, if set, gives back the place that the request holds in a lane.
	leaveLane func()
}

func (w *permitWait) stepAside() {
	if w.leaveLane != nil {
		w.leaveLane()
		w.leaveLane = nil
	}
}

func (w *permitWait) deny(no *permit.Refusal, now gate.Instant) *Denied {
	wait := no.Until.Sub(now)
	switch {
	case no.EndsOnRelease():
		wait = min(wait, cmp.Or(no.Latency, time.Second))
	case no.Cause == permit.OperatorPaused:
		wait = min(wait, ordersMaxAge)
	case w.behind:
		wait -= earlyBy
	}
	return &Denied{Reason: no.Reason, Wait: max(wait, time.Millisecond)}
}

func (e *Engine) tryPermit(ctx context.Context, w *permitWait) (*permit.Permit, *permit.Refusal, error) {
	call := &w.Call
	a, held, err := e.askFor(ctx, w.api, call.Key)
	if held != nil || err != nil {
		return nil, held, err
	}
	a.Method, a.Path, a.Costs, a.Urgent = call.Method, call.Path, w.api.Costs(call), call.Urgent
	a.Endpoint, a.Caller = permit.Endpoint(w.api, call.Key, call.Method, call.Path), permit.Fingerprint(w.id)
	window, _ := shortestLimit(a)
	a.Notice, a.Hold, a.Tracked = cmp.Or(w.Notice, min(max(window/10, minNotice), usualNotice)), cmp.Or(w.Hold, a.Hold), true

	w.line = schedule.ID{API: w.api.Name, Key: call.Key, Endpoint: a.Endpoint, Urgent: call.Urgent}
	if w.behind, err = e.jobsAhead(ctx, w.line); err != nil {
		return nil, nil, err
	}
	if w.behind {
		return e.takeShare(ctx, w, a)
	}
	return e.takeFor(ctx, a)
}

// awaitPermit sleeps until another try is worth making, and reports whether one is.
func (e *Engine) awaitPermit(ctx context.Context, w *permitWait, no *permit.Refusal) bool {
	now, patience := e.now(), w.Wait
	if w.behind {
		patience = max(patience, shortestStay)
	}
	left := w.since.Add(patience).Sub(now)
	if deadline, ok := ctx.Deadline(); ok {
		left = min(left, time.Until(deadline)-wrapUp)
	}
	pause := no.Until.Sub(now)
	if no.EndsOnRelease() {
		pause = min(pause, max(e.o.Host.Poll, now.Sub(w.since)/16))
	}
	if pause = max(pause, time.Millisecond); pause > left {
		return false
	}
	if no.Cause != permit.Concurrency {
		w.stepAside()
	} else if w.leaveLane == nil {
		w.leaveLane = e.standInLane(w.line)
	}
	return sleep(ctx, pause, nil)
}

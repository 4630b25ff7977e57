package engine

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/sluice/sluice/internal/config"
	"github.com/sluice/sluice/internal/gate"
	"github.com/sluice/sluice/internal/job"
	"github.com/sluice/sluice/internal/keeper"
	"github.com/sluice/sluice/internal/line"
	"github.com/sluice/sluice/internal/reply"
)

const (
	permitFormat = 1
	// permitMemory is how long after its lease a permit can still be handed back.
	permitMemory = time.Hour
	// Notice lengthens the window that a call is counted in, so by default it is
	// a tenth of the shortest limit, within these bounds.
	minNotice, usualNotice = 250 * time.Millisecond, time.Second
	// Waiting jobs take each slot the moment it is free. So a request that meets
	// them is told to come back earlyBy before its slot, and may stay for it.
	earlyBy, shortestStay = time.Second, 1250 * time.Millisecond
	// permitShare is the fewest slots from one permit to the next while jobs wait.
	permitShare = 2
)

// ErrNoSuchPermit matches a permit that was never issued, or is long over.
var ErrNoSuchPermit = errors.New("no such permit")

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

// A Return says what came of a permit. With nothing set, the call counts as
// made, and teaches nothing.
type Return struct {
	Reply reply.Response
	// Actual overrides the costs that the reply's body states.
	Actual map[string]int64
	// Unused says that no call was made, and NoReply that it went unanswered.
	Unused, NoReply bool
}

// A permitNote lets any worker take a permit back.
type permitNote struct {
	Format int            `json:"v"`
	API    string         `json:"api,omitempty"`
	Permit *keeper.Permit `json:"permit,omitempty"`
	// ReturnedTo replaces the rest, and names the one hand-back that counts.
	ReturnedTo string `json:"returned_to,omitempty"`
}

// A shareNote says when a permit may next pass the jobs of a line.
type shareNote struct {
	Format int          `json:"v"`
	Next   gate.Instant `json:"next"`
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
		case no.Cause == keeper.TooCostly:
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
	api, err := e.o.Config.Admit(call)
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

	line line.ID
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

func (w *permitWait) deny(no *keeper.Refusal, now gate.Instant) *Denied {
	wait := no.Until.Sub(now)
	switch {
	case no.Brief():
		wait = min(wait, cmp.Or(no.Latency, time.Second))
	case no.Cause == keeper.Held:
		wait = min(wait, ordersMaxAge)
	case w.behind:
		wait -= earlyBy
	}
	return &Denied{Reason: no.Reason, Wait: max(wait, time.Millisecond)}
}

func (e *Engine) tryPermit(ctx context.Context, w *permitWait) (*keeper.Permit, *keeper.Refusal, error) {
	call := &w.Call
	a, held, err := e.askFor(ctx, w.api, call.Key)
	if held != nil || err != nil {
		return nil, held, err
	}
	a.Method, a.Path, a.Costs, a.Urgent = call.Method, call.Path, w.api.Costs(call), call.Urgent
	a.Endpoint, a.Caller = keeper.Endpoint(w.api, call.Key, call.Method, call.Path), keeper.Fingerprint(w.id)
	window, _ := shortestLimit(a)
	a.Notice, a.Hold, a.Tracked = cmp.Or(w.Notice, min(max(window/10, minNotice), usualNotice)), cmp.Or(w.Hold, a.Hold), true

	w.line = line.ID{API: w.api.Name, Key: call.Key, Endpoint: a.Endpoint, Urgent: call.Urgent}
	if w.behind, err = e.jobsAhead(ctx, w.line); err != nil {
		return nil, nil, err
	}
	if w.behind {
		return e.takeShare(ctx, w, a)
	}
	return e.takeFor(ctx, a)
}

// jobsAhead reports whether jobs wait in a line, or in the urgent one beside it.
func (e *Engine) jobsAhead(ctx context.Context, id line.ID) (bool, error) {
	waiting, err := e.anyWaiting(ctx, id)
	if waiting || err != nil || id.Urgent {
		return waiting, err
	}
	id.Urgent = true
	return e.anyWaiting(ctx, id)
}

// shortestLimit returns the period of the shortest limit that a spends, and the
// time in which that limit makes room for one such call.
func shortestLimit(a *keeper.Ask) (period, slot time.Duration) {
	for _, l := range slices.Concat(a.Own.Limits, a.Shared.Limits) {
		cost := int64(1)
		if l.Counts != "" {
			cost = a.Costs[l.Counts]
		}
		if config.Covers(l.Match, a.Method, a.Path) && (period == 0 || l.Period <= period) {
			if l.Period != period {
				period, slot = l.Period, 0
			}
			slot = max(slot, time.Duration(float64(period)*float64(cost)/float64(l.Amount)))
		}
	}
	return period, slot
}

// takeShare takes a permit past waiting jobs, unless another has just done so.
func (e *Engine) takeShare(ctx context.Context, w *permitWait, a *keeper.Ask) (*keeper.Permit, *keeper.Refusal, error) {
	name := "permit-share/" + token(job.Ref{API: w.line.API, Key: w.line.Key}, w.line.Endpoint, w.line.Urgent)
	old, err := e.o.Ledger.Note(ctx, name)
	if err != nil {
		return nil, nil, err
	}
	var share shareNote
	_ = json.Unmarshal(old, &share) // without one, it is a permit's turn
	ahead := &keeper.Refusal{Cause: keeper.LimitFull, Reason: "the jobs that are queued ahead", Until: share.Next}
	if share.Next > e.now() {
		return nil, ahead, nil
	}
	forecast, err := e.keeper.Forecast(ctx, a, forecastMaxAge, nil)
	if err != nil {
		return nil, nil, err
	}
	p, no, err := e.takeAsFreed(ctx, w, a)
	if p == nil {
		return nil, no, err
	}
	_, slot := shortestLimit(a)
	ahead.Until = p.Issued.Add(permitShare * max(slot, forecast.Pace(a)))
	next, _ := json.Marshal(shareNote{Format: permitFormat, Next: ahead.Until}) // plain data
	stored, err := e.o.Ledger.SwapNote(ctx, name, old, next, ahead.Until.Add(permitMemory).Time())
	if err == nil && bytes.Equal(stored, next) {
		return p, nil, nil
	}
	e.keeper.Refund(context.WithoutCancel(ctx), p)
	return nil, ahead, err
}

// takeAsFreed waits at a full limit and asks the gate as soon as it wakes. Any
// other read at that moment would lose the slot to the waiting jobs.
func (e *Engine) takeAsFreed(ctx context.Context, w *permitWait, a *keeper.Ask) (*keeper.Permit, *keeper.Refusal, error) {
	for {
		p, no, err := e.takeFor(ctx, a)
		if no == nil || no.Cause != keeper.LimitFull || !e.awaitPermit(ctx, w, no) {
			return p, no, err
		}
		if _, held, err := e.askFor(ctx, w.api, a.Key); held != nil || err != nil {
			return nil, held, err
		}
	}
}

// awaitPermit sleeps until another try is worth making, and reports whether one is.
func (e *Engine) awaitPermit(ctx context.Context, w *permitWait, no *keeper.Refusal) bool {
	now, patience := e.now(), w.Wait
	if w.behind {
		patience = max(patience, shortestStay)
	}
	left := w.since.Add(patience).Sub(now)
	if deadline, ok := ctx.Deadline(); ok {
		left = min(left, time.Until(deadline)-wrapUp)
	}
	pause := no.Until.Sub(now)
	if no.Brief() {
		pause = min(pause, max(e.o.Host.Poll, now.Sub(w.since)/16))
	}
	if pause = max(pause, time.Millisecond); pause > left {
		return false
	}
	if no.Cause != keeper.Concurrency {
		w.stepAside()
	} else if w.leaveLane == nil {
		w.leaveLane = e.standInLane(w.line)
	}
	return sleep(ctx, pause, nil)
}

// standInLane counts as one of a lane's open calls until leave is called. The
// lane would otherwise take each of its leases again the moment it is free.
func (e *Engine) standInLane(id line.ID) (leave func()) {
	e.mu.Lock()
	defer e.mu.Unlock()
	l := e.lanes[laneOf(id)]
	if l == nil {
		return nil
	}
	l.calls++
	return func() {
		e.mu.Lock()
		defer e.mu.Unlock()
		l.calls--
		e.dropIfIdle(l)
		signal(l.news)
	}
}

func permitName(id string) string { return "permit/" + id }

// issue notes p down. It returns nothing if that has used up p's life.
func (e *Engine) issue(ctx context.Context, w *permitWait, p *keeper.Permit) (*Issued, error) {
	id := e.o.NewID()
	note, err := json.Marshal(permitNote{Format: permitFormat, API: w.api.Name, Permit: p})
	if err == nil {
		err = p.Saved(ctx)
	}
	if err == nil {
		_, err = e.o.Ledger.SwapNote(ctx, permitName(id), nil, note, p.Ends.Add(permitMemory).Time())
	}
	if err = cmp.Or(err, ctx.Err()); err != nil || !e.keeper.Valid(p) {
		e.keeper.Refund(context.WithoutCancel(ctx), p)
		return nil, err
	}
	return &Issued{
		Ref:     job.Ref{API: w.api.Name, Key: w.Call.Key, ID: id},
		StartBy: p.Expires.Time(), Ends: p.Ends.Time(), Left: p.Expires.Sub(e.now()),
	}, nil
}

// HandBack frees a permit's lease and tells every worker what its reply taught.
// Only the first hand-back of a permit counts. Each returns the reply's verdict,
// which is zero if there was no reply to read.
func (e *Engine) HandBack(ctx context.Context, id string, r Return) (reply.Verdict, error) {
	ctx = context.WithoutCancel(ctx) // a holder need not stay for the answer
	old, err := e.o.Ledger.Note(ctx, permitName(id))
	if err != nil {
		return reply.Verdict{}, err
	} else if old == nil {
		return reply.Verdict{}, fmt.Errorf("%w: %q", ErrNoSuchPermit, id)
	}
	var note permitNote
	if err := json.Unmarshal(old, &note); err != nil || note.Format != permitFormat {
		return reply.Verdict{}, fmt.Errorf("permit %q is damaged, or from a later release", id)
	}
	api, p := e.o.Config.APIs[note.API], note.Permit
	if api == nil {
		return reply.Verdict{}, fmt.Errorf("%w: api %q is no longer configured", ErrNoSuchPermit, note.API)
	}
	report := r.report(api, e.o.Ledger.Now())
	verdict := report.Verdict
	if report.Moot {
		verdict = reply.Verdict{}
	}
	if p == nil {
		return verdict, nil
	}
	mine, _ := json.Marshal(permitNote{Format: permitFormat, API: note.API, ReturnedTo: e.o.NewID()}) // plain data
	stored, err := e.o.Ledger.SwapNote(ctx, permitName(id), old, mine, p.Ends.Add(permitMemory).Time())
	if err != nil || !bytes.Equal(stored, mine) {
		return verdict, err
	}
	if p.Ask.API = api; r.Unused {
		e.keeper.Refund(ctx, p)
		return verdict, nil
	}
	report.Latency = min(max(e.now().Sub(p.Issued), 0), p.Ask.Hold)
	e.keeper.Finish(ctx, p, report)
	e.o.Log.Info("permit", "id", id, "api", api.Name, "key", p.Ask.Key, "status", r.Reply.Status, "outcome", verdict.Outcome)
	if e.o.Events.Called != nil && !report.Moot {
		ref := job.Ref{API: api.Name, Key: p.Ask.Key, ID: id}
		e.o.Events.Called(Call{Ref: ref, Permit: p, Verdict: verdict, Status: r.Reply.Status, Latency: report.Latency})
	}
	return verdict, nil
}

func (r *Return) report(api *config.API, now time.Time) *keeper.Report {
	report := &keeper.Report{Actual: map[string]int64{}}
	maps.Copy(report.Actual, api.Actual(r.Reply.Body))
	maps.Copy(report.Actual, r.Actual)
	switch {
	case r.NoReply:
		report.Verdict, report.StillOpen = reply.ReadError(errors.New("a permit's call got no reply"), true), true
	case r.Reply.Status == 0:
		report.Verdict, report.Moot = reply.Verdict{Outcome: reply.OK}, true
	default:
		report.Verdict = api.Replies.Read(r.Reply, now)
	}
	return report
}

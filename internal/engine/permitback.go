package engine

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"time"

	"github.com/sluice/sluice/internal/config"
	"github.com/sluice/sluice/internal/job"
	"github.com/sluice/sluice/internal/permit"
	"github.com/sluice/sluice/internal/reply"
)

const (
	permitFormat = 1
	// permitMemory is how long after its lease a permit can still be handed back.
	permitMemory = time.Hour
)

// ErrNoSuchPermit matches a permit that was never issued, or is long over.
var ErrNoSuchPermit = errors.New("no such permit")

// A Return says what came of a permit. With nothing set, the call counts as
// made, and teaches nothing.
type Return struct {
	Reply reply.Response
	// Actual overrides the costs that the reply's body states.
	Actual map[string]int64
	// Unused says that no call was made.
	Unused bool
	// Failure, if set, says why there is no Reply.
	Failure Failure
}

// A permitNote lets any worker take a permit back.
type permitNote struct {
	Format int            `json:"v"`
	API    string         `json:"api,omitempty"`
	Permit *permit.Permit `json:"permit,omitempty"`
	// ReturnedTo replaces the rest, and names the one hand-back that counts.
	ReturnedTo string `json:"returned_to,omitempty"`
}

func permitName(id string) string { return "permit/" + id }

// issue notes p down. It returns nothing if that has used up p's life.
func (e *Engine) issue(ctx context.Context, w *permitWait, p *permit.Permit) (*Issued, error) {
	id := e.o.NewID()
	note, err := json.Marshal(permitNote{Format: permitFormat, API: w.api.Name, Permit: p})
	if err == nil {
		err = p.Saved(ctx)
	}
	if err == nil {
		_, err = e.o.Store.CompareAndSwapValue(ctx, permitName(id), nil, note, p.Ends.Add(permitMemory).Time())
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
	old, err := e.o.Store.Value(ctx, permitName(id))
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
	if p != nil {
		r.Failure = r.Failure.blame(e.now().Sub(p.Issued), p.Request.Hold)
	}
	report := r.report(api, e.o.Store.Now())
	verdict := report.Verdict
	if report.Inconclusive {
		verdict = reply.Verdict{}
	}
	if p == nil {
		return verdict, nil
	}
	mine, _ := json.Marshal(permitNote{Format: permitFormat, API: note.API, ReturnedTo: e.o.NewID()}) // plain data
	stored, err := e.o.Store.CompareAndSwapValue(ctx, permitName(id), old, mine, p.Ends.Add(permitMemory).Time())
	if err != nil || !bytes.Equal(stored, mine) {
		return verdict, err
	}
	if p.Request.API = api; r.Unused {
		e.keeper.Refund(ctx, p)
		return verdict, nil
	}
	report.Latency = min(max(e.now().Sub(p.Issued), 0), p.Request.Hold)
	if r.Failure == GaveUp {
		e.keeper.Abandon(ctx, p, report)
	} else {
		e.keeper.Finish(ctx, p, report)
	}
	e.o.Log.Info("permit", "id", id, "api", api.Name, "key", p.Request.Key, "status", r.Reply.Status, "outcome", verdict.Outcome)
	if e.o.Events.Called != nil && !report.Inconclusive {
		ref := job.Ref{API: api.Name, Key: p.Request.Key, ID: id}
		e.o.Events.Called(Call{Ref: ref, Permit: p, Verdict: verdict, Status: r.Reply.Status, Latency: report.Latency})
	}
	return verdict, nil
}

func (r *Return) report(api *config.API, now time.Time) *permit.Report {
	report := &permit.Report{Actual: map[string]int64{}}
	maps.Copy(report.Actual, api.Actual(r.Reply.Body))
	maps.Copy(report.Actual, r.Actual)
	switch {
	case r.Failure == Unreachable:
		report.Verdict = reply.ReadError(errors.New("a permit's holder could not connect"), false)
	case r.Failure == Dropped:
		report.Verdict = reply.ReadError(errors.New("a permit's call lost its connection"), true)
	case r.Failure == NoReply:
		report.Verdict = reply.ReadError(errors.New("a permit's call got no reply"), true)
		report.StillOpen = true
	case r.Reply.Status == 0:
		report.Verdict, report.Inconclusive = reply.Verdict{Outcome: reply.OK}, true
	default:
		report.Verdict = api.Replies.Read(r.Reply, now)
	}
	return report
}

package engine

import (
	"bytes"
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

// A Return says what came of a permit. With nothing set, the call counts as made,
// and shows nothing of the API.
type Return struct {
	Reply reply.Response
	// Actual overrides the costs that the reply's body states.
	Actual map[string]int64
	// Unused says that no call was made.
	Unused bool
	// Failure, if set, says why there is no Reply.
	Failure Failure
}

// A storedPermit lets any worker take a permit back.
type storedPermit struct {
	Format int            `json:"v"`
	API    string         `json:"api,omitempty"`
	Permit *permit.Permit `json:"permit,omitempty"`
	// ReturnedTo replaces Permit, and names the one hand-back that counts.
	ReturnedTo string `json:"returned_to,omitempty"`
}

func permitName(id string) string { return "permit/" + id }

// record stores p so that it can be handed back. It returns nil if that has taken
// so long that p has expired.
func (ps *Permits) record(ctx context.Context, w *permitWait, p *permit.Permit) (*Issued, error) {
	id := ps.opts.NewID()
	err := ps.store(ctx, id, w.api, p)
	if err != nil || !ps.limits.manager.Valid(p) {
		ps.limits.manager.Refund(context.WithoutCancel(ctx), p)
		return nil, err
	}
	return &Issued{
		Ref:     job.Ref{API: w.api.Name, Key: w.Call.Key, ID: id},
		StartBy: p.Expires.Time(),
		Ends:    p.Ends.Time(),
		Left:    p.Expires.Sub(ps.opts.now()),
	}, nil
}

func (ps *Permits) store(ctx context.Context, id string, api *config.API, p *permit.Permit) error {
	value, err := json.Marshal(storedPermit{Format: permitFormat, API: api.Name, Permit: p})
	if err != nil {
		return err
	}
	if err := p.WaitSaved(ctx); err != nil {
		return err
	}
	if _, err := ps.opts.Store.CompareAndSwapValue(ctx, permitName(id), nil, value, p.Ends.Add(permitMemory).Time()); err != nil {
		return err
	}
	return ctx.Err() // no one is left to use it
}

// HandBack frees a permit's lease and shares what its reply showed with every
// worker. Only the first hand-back of a permit counts. Each returns the reply's
// verdict, which is zero if there was no reply to read.
func (ps *Permits) HandBack(ctx context.Context, id string, r Return) (reply.Verdict, error) {
	ctx = context.WithoutCancel(ctx) // a holder need not stay for the answer
	old, err := ps.opts.Store.Value(ctx, permitName(id))
	if err != nil {
		return reply.Verdict{}, err
	}
	if old == nil {
		return reply.Verdict{}, fmt.Errorf("%w: %q", ErrNoSuchPermit, id)
	}
	var stored storedPermit
	if json.Unmarshal(old, &stored) != nil || stored.Format != permitFormat {
		return reply.Verdict{}, fmt.Errorf("permit %q is damaged, or from a later release", id)
	}
	api := ps.opts.Config.APIs[stored.API]
	if api == nil {
		return reply.Verdict{}, fmt.Errorf("%w: api %q is no longer configured", ErrNoSuchPermit, stored.API)
	}

	p := stored.Permit
	if p != nil {
		r.Failure = r.Failure.blame(ps.opts.now().Sub(p.Issued), p.Request.MaxDuration)
	}
	report := r.report(api, ps.opts.Store.Now())
	verdict := report.Verdict
	if report.Inconclusive {
		verdict = reply.Verdict{}
	}
	if p == nil {
		return verdict, nil // it has been handed back before
	}

	mine, _ := json.Marshal(storedPermit{Format: permitFormat, API: stored.API, ReturnedTo: ps.opts.NewID()}) // plain data
	current, err := ps.opts.Store.CompareAndSwapValue(ctx, permitName(id), old, mine, p.Ends.Add(permitMemory).Time())
	if err != nil || !bytes.Equal(current, mine) {
		return verdict, err
	}

	p.Request.API = api
	if r.Unused {
		ps.limits.manager.Refund(ctx, p)
		return verdict, nil
	}
	elapsed := ps.opts.now().Sub(p.Issued)
	report.Latency = min(max(elapsed, 0), p.Request.MaxDuration)
	if r.Failure == GaveUp {
		ps.limits.manager.Abandon(ctx, p, report)
	} else {
		ps.limits.manager.Finish(ctx, p, report)
	}

	ps.opts.Log.Info("permit", "id", id, "api", api.Name, "key", p.Request.Key, "status", r.Reply.Status, "outcome", verdict.Outcome)
	if ps.opts.Events.Called != nil && !report.Inconclusive {
		ps.opts.Events.Called(Call{
			Ref:     job.Ref{API: api.Name, Key: p.Request.Key, ID: id},
			Permit:  p,
			Verdict: verdict,
			Status:  r.Reply.Status,
			Latency: report.Latency,
		})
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
		report.Verdict = reply.Verdict{Outcome: reply.OK}
		report.Inconclusive = true
	default:
		report.Verdict = api.Replies.Read(r.Reply, now)
	}
	return report
}

package admin

import (
	"context"
	"errors"

	"github.com/sluice/sluice/internal/engine"
	"github.com/sluice/sluice/internal/job"
	"github.com/sluice/sluice/internal/jobstore"
)

// cancelBatch is how many jobs are cancelled side by side.
const cancelBatch = 200

// A Sweep cancels the queued jobs of one API or key.
type Sweep struct {
	Scope
	// DryRun only counts them.
	DryRun bool `json:"dry_run,omitempty"`
}

// Swept counts the jobs that were cancelled, or would be, and those whose call
// was in flight.
type Swept struct {
	Scope
	Cancelled int `json:"cancelled"`
	Running   int `json:"running"`
}

func (d *Direct) find(ctx context.Context, ref Ref) (*jobstore.Record, error) {
	names := []string{ref.API} // a named one need not be configured any more
	if ref.API == "" {
		names = names[:0]
		for name := range d.config.APIs {
			names = append(names, name)
		}
	}
	var found *jobstore.Record
	for _, name := range names {
		r, err := d.engine.Jobs.Find(ctx, job.Ref{API: name, Key: ref.key(), ID: ref.ID})
		_, rejected := errors.AsType[*engine.Rejection](err)
		switch {
		case errors.Is(err, engine.ErrNotFound):
		case rejected:
			return nil, refuse(ErrInvalid, "%v", err)
		case err != nil:
			return nil, err
		case found != nil:
			return nil, refuse(ErrInvalid, "both %s and %s have a job %q: name one with --api", min(found.API, name), max(found.API, name), ref.ID)
		default:
			found = r
		}
	}
	if found != nil {
		return found, nil
	}
	if _, err := d.all(ref.Scope); err != nil {
		return nil, err
	}
	hint := "if it has a key, give that with --key"
	if ref.key() != "" {
		hint = "check its --key"
	}
	return nil, refuse(ErrNotFound, "there is no job %q: %s; a finished job is forgotten after its retention", ref.ID, hint)
}

// Get implements [Operator].
func (d *Direct) Get(ctx context.Context, ref Ref) (job.Result, error) {
	r, err := d.find(ctx, ref)
	if err != nil {
		return job.Result{}, err
	}
	return d.engine.Jobs.Result(ctx, r)
}

// Cancel implements [Operator].
func (d *Direct) Cancel(ctx context.Context, ref Ref) (job.Result, error) {
	r, err := d.find(ctx, ref)
	if err != nil {
		return job.Result{}, err
	}
	after, err := d.engine.Jobs.CancelMany(ctx, []*jobstore.Record{r})
	if errors.Is(err, jobstore.ErrConflict) {
		return job.Result{}, refuse(ErrConflict, "job %q is %s, and only a queued job can be cancelled", r.ID, after[0].State)
	} else if err != nil {
		return job.Result{}, err
	}
	return after[0].Result(), nil
}

// CancelAll implements [Operator]. It reads every record that there is.
func (d *Direct) CancelAll(ctx context.Context, sweep Sweep) (Swept, error) {
	api, err := one(d.config, sweep.Scope)
	if err != nil {
		return Swept{}, err
	}
	defer d.forgetEstimates()
	swept := Swept{Scope: Scope{API: api.Name, Key: sweep.Key}}
	var batch []*jobstore.Record
	for r, err := range d.engine.Store.AllRecords(ctx, api.Name) {
		switch {
		case err != nil || ctx.Err() != nil:
			return swept, errors.Join(err, ctx.Err())
		case !sweep.covers(r.API, r.Key):
		case r.State == job.Running:
			swept.Running++
		case r.State == job.Queued && sweep.DryRun:
			swept.Cancelled++
		case r.State == job.Queued:
			batch = append(batch, r)
		}
		if len(batch) == cancelBatch {
			if err := d.withdraw(ctx, batch, &swept); err != nil {
				return swept, err
			}
			batch = batch[:0]
		}
	}
	err = d.withdraw(ctx, batch, &swept)
	return swept, err
}

func (d *Direct) withdraw(ctx context.Context, batch []*jobstore.Record, swept *Swept) error {
	after, err := d.engine.Jobs.CancelMany(ctx, batch)
	for _, r := range after {
		switch {
		case r == nil:
			return err
		case r.State == job.Cancelled:
			swept.Cancelled++
		default:
			swept.Running++ // it started just now
		}
	}
	if errors.Is(err, jobstore.ErrConflict) {
		return nil
	}
	return err
}

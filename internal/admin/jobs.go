package admin

import (
	"context"
	"errors"
	"maps"
	"slices"

	"github.com/sluice/sluice/internal/engine"
	"github.com/sluice/sluice/internal/job"
	"github.com/sluice/sluice/internal/jobstore"
)

// cancelBatch is how many jobs are cancelled side by side.
const cancelBatch = 200

// A CancelAllRequest cancels the queued jobs of one API or key.
type CancelAllRequest struct {
	Scope
	// DryRun only counts them.
	DryRun bool `json:"dry_run,omitempty"`
}

// CancelAllResult counts the jobs that were cancelled, or would be, and those whose call
// was in flight.
type CancelAllResult struct {
	Scope
	Cancelled int `json:"cancelled"`
	Running   int `json:"running"`
}

// findJob returns the one record that ref names, or a refusal that says how to name it.
func (d *Direct) findJob(ctx context.Context, ref Ref) (*jobstore.Record, error) {
	names := []string{ref.API} // an API that is named need not be configured any more
	if ref.API == "" {
		names = slices.Collect(maps.Keys(d.config.APIs))
	}
	var found *jobstore.Record
	for _, name := range names {
		record, err := d.engine.Jobs.Find(ctx, job.Ref{API: name, Key: ref.key(), ID: ref.ID})
		_, rejected := errors.AsType[*engine.Rejection](err)
		switch {
		case errors.Is(err, engine.ErrNotFound):
			continue
		case rejected:
			return nil, refuse(ErrInvalid, "%v", err)
		case err != nil:
			return nil, err
		case found != nil:
			return nil, refuse(ErrInvalid, "both %s and %s have a job %q: name one with --api",
				min(found.API, name), max(found.API, name), ref.ID)
		default:
			found = record
		}
	}
	if found != nil {
		return found, nil
	}

	if _, err := d.apisIn(ref.Scope); err != nil {
		return nil, err
	}
	hint := "if it has a key, give that with --key"
	if ref.key() != "" {
		hint = "check its --key"
	}
	return nil, refuse(ErrNotFound, "there is no job %q: %s; a finished job is forgotten after its retention",
		ref.ID, hint)
}

// Get implements [Operator].
func (d *Direct) Get(ctx context.Context, ref Ref) (job.Result, error) {
	record, err := d.findJob(ctx, ref)
	if err != nil {
		return job.Result{}, err
	}
	return d.engine.Jobs.Result(ctx, record)
}

// Cancel implements [Operator].
func (d *Direct) Cancel(ctx context.Context, ref Ref) (job.Result, error) {
	record, err := d.findJob(ctx, ref)
	if err != nil {
		return job.Result{}, err
	}
	after, err := d.engine.Jobs.CancelMany(ctx, []*jobstore.Record{record})
	if errors.Is(err, jobstore.ErrConflict) {
		return job.Result{}, refuse(ErrConflict, "job %q is %s, and only a queued job can be cancelled",
			record.ID, after[0].State)
	}
	if err != nil {
		return job.Result{}, err
	}
	return after[0].Result(), nil
}

// CancelAll implements [Operator]. It reads every record that there is.
func (d *Direct) CancelAll(ctx context.Context, request CancelAllRequest) (CancelAllResult, error) {
	api, err := findAPI(d.config, request.Scope)
	if err != nil {
		return CancelAllResult{}, err
	}
	defer d.forgetEstimates()

	result := CancelAllResult{Scope: Scope{API: api.Name, Key: request.Key}}
	var batch []*jobstore.Record
	for record, err := range d.engine.Store.AllRecords(ctx, api.Name) {
		switch {
		case err != nil || ctx.Err() != nil:
			return result, errors.Join(err, ctx.Err())
		case !request.covers(record.API, record.Key):
			continue
		case record.State == job.Running:
			result.Running++
		case record.State == job.Queued && request.DryRun:
			result.Cancelled++
		case record.State == job.Queued:
			batch = append(batch, record)
		}
		if len(batch) == cancelBatch {
			if err := d.cancelAndCount(ctx, batch, &result); err != nil {
				return result, err
			}
			batch = batch[:0]
		}
	}
	err = d.cancelAndCount(ctx, batch, &result)
	return result, err
}

func (d *Direct) cancelAndCount(ctx context.Context, batch []*jobstore.Record, result *CancelAllResult) error {
	after, err := d.engine.Jobs.CancelMany(ctx, batch)
	for _, record := range after {
		switch {
		case record == nil:
			return err
		case record.State == job.Cancelled:
			result.Cancelled++
		default:
			result.Running++ // it started just now
		}
	}
	if errors.Is(err, jobstore.ErrConflict) {
		return nil
	}
	return err
}

package engine

import (
	"context"
	"fmt"
	"time"

	"github.com/sluice/sluice/internal/job"
	"github.com/sluice/sluice/internal/jobstore"
	"github.com/sluice/sluice/internal/membudget"
	"github.com/sluice/sluice/internal/schedule"
)

// itsTurn is what a job waits for when no limit or pause holds it up.
const itsTurn = "its turn"

// Find returns a job's record. Its API may be left out if there is only one.
func (e *Engine) Find(ctx context.Context, ref job.Ref) (*jobstore.Record, error) {
	if ref.API == "" { // a named one need not be configured any more
		api, err := e.o.Config.Find("")
		if err != nil {
			return nil, &Rejection{Err: err}
		}
		ref.API = api.Name
	}
	if err := (&job.Job{API: ref.API, Key: ref.Key, ID: ref.ID, Path: "/"}).Check(); err != nil {
		return nil, &Rejection{Err: err}
	}
	if err := membudget.Reserve(ctx, e.o.Store.RecordSize(ref)); err != nil {
		return nil, err
	}
	r, err := e.o.Store.Record(ctx, ref)
	if err == nil && r.State == "" {
		return nil, fmt.Errorf("%w: id %q with api %q and key %q", ErrNotFound, ref.ID, ref.API, ref.Key)
	}
	return r, err
}

// RecordsSize is how many bytes the records of those jobs that are known take, if
// the ledger can tell without reading them.
func (e *Engine) RecordsSize(jobs []job.Job) (size int64) {
	for i := range jobs {
		ref := jobs[i].Ref()
		if api, err := e.o.Config.Find(ref.API); err == nil && ref.ID != "" {
			ref.API = api.Name
			size += e.o.Store.RecordSize(ref)
		}
	}
	return size
}

// Result returns all that is known of a job, and for a queued one what it waits for.
func (e *Engine) Result(ctx context.Context, r *jobstore.Record) (job.Result, error) {
	if err := membudget.Reserve(ctx, int64(r.Reply.BlobSize)); err != nil {
		return job.Result{}, err
	}
	result, err := e.wholeResult(ctx, r)
	if err == nil && r.State == job.Queued {
		result.Waiting, err = e.waitOf(ctx, r)
	}
	return result, err
}

// waitOf says what a queued job waits for, and the earliest that can end.
func (e *Engine) waitOf(ctx context.Context, r *jobstore.Record) (*job.Waiting, error) {
	now, api := e.now(), e.o.Config.APIs[r.API]
	switch {
	case r.Until > now && r.Error != nil:
		return &job.Waiting{Reason: "another attempt, after: " + r.Error.Message, Until: r.Until.Time()}, nil
	case r.Until > now && r.Redirect != nil:
		return &job.Waiting{Reason: "the time that the API's redirect named", Until: r.Until.Time()}, nil
	case r.Until > now:
		return &job.Waiting{Reason: "its not_before", Until: r.Until.Time()}, nil
	case api == nil:
		return nil, nil
	}
	wait, err := e.Estimate(ctx, r.Line(), 1)
	if err != nil {
		return nil, err
	}
	if wait.Reason == itsTurn {
		wait.Until = time.Time{} // the jobs ahead of it were not counted
	}
	return &wait, nil
}

// Estimate says when the last of n more jobs in a line could start, and what
// holds it up longest. Until is zero while an operator has paused the key.
func (e *Engine) Estimate(ctx context.Context, id schedule.ID, n int) (job.Waiting, error) {
	api := e.o.Config.APIs[id.API]
	if api == nil {
		return job.Waiting{}, fmt.Errorf("no api is named %q", id.API)
	}
	a, held, err := e.askFor(ctx, api, id.Key)
	if err != nil {
		return job.Waiting{}, err
	}
	if held != nil {
		return job.Waiting{Reason: held.Reason}, nil
	}
	a.Urgent, a.Endpoint = id.Urgent, id.Endpoint
	forecast, err := e.keeper.Forecast(ctx, a, forecastMaxAge, nil)
	if err != nil {
		return job.Waiting{}, err
	}
	at, no := schedule.Estimate(forecast, a, n, forecast.Pace(a), e.now())
	if no == nil {
		return job.Waiting{Reason: itsTurn, Until: at.Time()}, nil
	}
	return job.Waiting{Reason: no.Reason, Until: at.Time()}, nil
}

// Cancel ends a queued job and returns its record. Cancelling again does
// nothing. It is a conflict if the job is running or has ended otherwise.
func (e *Engine) Cancel(ctx context.Context, r *jobstore.Record) (*jobstore.Record, error) {
	for range maxRounds {
		switch r.State {
		case job.Queued:
			var err error
			if r, _, err = e.save(ctx, finished(*r, job.Cancelled, e.now())); err != nil {
				return nil, err
			}
		case job.Cancelled:
			if e.o.Events.Finished != nil {
				e.o.Events.Finished(r.Result())
			}
			// If either fails, the job's message still comes up, and ends the matter.
			if e.tell(ctx, r, nil) == nil {
				_ = e.o.Store.Discard(ctx, r)
			}
			return r, nil
		default:
			return r, conflict("job %q is %s, and only a queued job can be cancelled", r.ID, r.State)
		}
	}
	return nil, errContended
}

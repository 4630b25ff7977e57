package httpapi

import (
	"errors"
	"net/http"
	"strconv"
	"time"

	"github.com/sluice/sluice/internal/engine"
	"github.com/sluice/sluice/internal/httpreply"
	"github.com/sluice/sluice/internal/job"
	"github.com/sluice/sluice/internal/jobstore"
	"github.com/sluice/sluice/internal/membudget"
)

// outageWait is how soon a caller should try again when a store has failed.
const outageWait = 2 * time.Second

// retryAfter returns a problem that tells the caller how long to wait before trying again.
func retryAfter(wait time.Duration, status int, format string, args ...any) *httpreply.Problem {
	problem := httpreply.Problemf(status, format, args...)
	problem.Wait = seconds(wait)
	return problem
}

// seconds keeps whole milliseconds, so that the number is short in JSON.
func seconds(d time.Duration) float64 {
	return float64(d.Milliseconds()) / 1000
}

// problemOf returns what the caller is told of err. It returns nil for an error
// whose cause the caller should not see, such as a store's.
func problemOf(err error) *httpreply.Problem {
	if problem, ok := errors.AsType[*httpreply.Problem](err); ok {
		return problem
	}
	if errors.Is(err, membudget.ErrBusy) {
		return retryAfter(outageWait, http.StatusServiceUnavailable, "%v", err)
	}

	jobErr, invalid := errors.AsType[*job.Error](err)
	_, rejected := errors.AsType[*engine.Rejection](err)
	var status int
	switch {
	case errors.Is(err, job.ErrTooLarge):
		status = http.StatusRequestEntityTooLarge
	case errors.Is(err, jobstore.ErrConflict):
		status = http.StatusConflict
	case errors.Is(err, engine.ErrNotFound) || errors.Is(err, engine.ErrNoSuchPermit):
		status = http.StatusNotFound
	case invalid || rejected:
		status = http.StatusBadRequest
	default:
		return nil
	}
	problem := httpreply.Problemf(status, "%v", err)
	if invalid {
		problem.Field = jobErr.Field
	}
	return problem
}

// withJobIndex makes a rejection say which job of an array it is about, as the errors
// of [job.ParseBatch] do.
func withJobIndex(err error) error {
	rejection, ok := errors.AsType[*engine.Rejection](err)
	if !ok {
		return err
	}
	problem := problemOf(err)
	index := "[" + strconv.Itoa(rejection.Index) + "]"
	if problem.Field == "" {
		problem.Field = index
		problem.Detail = index + ": " + problem.Detail
	} else {
		problem.Field = index + "." + problem.Field
		problem.Detail = index + "." + problem.Detail
	}
	return problem
}

func (h *handler) writeError(w http.ResponseWriter, r *http.Request, err error) {
	problem := problemOf(err)
	if problem == nil {
		if r.Context().Err() == nil {
			h.Log.Error("could not answer a request", "method", r.Method, "path", r.URL.Path, "error", err)
		}
		problem = retryAfter(outageWait, http.StatusServiceUnavailable,
			"a store is unavailable; send the request again, which makes no second job of one that has an id")
	}
	problem.Write(w)
}

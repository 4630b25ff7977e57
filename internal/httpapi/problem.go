package httpapi

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"math"
	"net/http"
	"strconv"
	"time"

	"github.com/sluice/sluice/internal/engine"
	"github.com/sluice/sluice/internal/job"
	"github.com/sluice/sluice/internal/jobstore"
	"github.com/sluice/sluice/internal/membudget"
)

// outageWait is how soon a caller should try again when a store has failed.
const outageWait = 2 * time.Second

// A problem is an error as RFC 9457 writes it.
type problem struct {
	Title  string `json:"title"`
	Status int    `json:"status"`
	Detail string `json:"detail"`
	// Field names the part of the request that is at fault.
	Field string `json:"field,omitempty"`
	// Wait is Retry-After, in seconds and not rounded.
	Wait float64 `json:"wait_s,omitempty"`
}

func (p *problem) Error() string { return p.Detail }

func problemf(status int, format string, args ...any) *problem {
	return &problem{Title: http.StatusText(status), Status: status, Detail: fmt.Sprintf(format, args...)}
}

func (p *problem) after(wait time.Duration) *problem {
	p.Wait = seconds(wait)
	return p
}

func seconds(d time.Duration) float64 { return float64(d.Milliseconds()) / 1000 }

// problemOf returns nil for an error whose cause is not the caller's to know.
func problemOf(err error) *problem {
	if p, ok := errors.AsType[*problem](err); ok {
		return p
	}
	if errors.Is(err, membudget.ErrBusy) {
		return problemf(http.StatusServiceUnavailable, "%v", err).after(outageWait)
	}
	fault, faulty := errors.AsType[*job.Error](err)
	_, rejected := errors.AsType[*engine.Rejection](err)
	var status int
	switch {
	case errors.Is(err, job.ErrTooLarge):
		status = http.StatusRequestEntityTooLarge
	case errors.Is(err, jobstore.ErrConflict):
		status = http.StatusConflict
	case errors.Is(err, engine.ErrNotFound), errors.Is(err, engine.ErrNoSuchPermit):
		status = http.StatusNotFound
	case faulty, rejected:
		status = http.StatusBadRequest
	default:
		return nil
	}
	p := problemf(status, "%v", err)
	if faulty {
		p.Field = fault.Field
	}
	return p
}

// inArray makes a rejection name its job, as the errors of [job.ParseBatch] do.
func inArray(err error) error {
	rejection, ok := errors.AsType[*engine.Rejection](err)
	if !ok {
		return err
	}
	p := problemOf(err)
	index := "[" + strconv.Itoa(rejection.Index) + "]"
	if p.Field == "" {
		p.Field = index
		p.Detail = index + ": " + p.Detail
	} else {
		p.Field = index + "." + p.Field
		p.Detail = index + "." + p.Detail
	}
	return p
}

func (s *server) fail(w http.ResponseWriter, r *http.Request, err error) {
	p := problemOf(err)
	if p == nil {
		if r.Context().Err() == nil {
			s.Log.Error("could not answer a request", "method", r.Method, "path", r.URL.Path, "error", err)
		}
		p = problemf(http.StatusServiceUnavailable,
			"a store is unavailable; send the request again, which makes no second job of one that has an id").after(outageWait)
	}
	if p.Wait > 0 {
		w.Header().Set("Retry-After", strconv.FormatFloat(math.Ceil(p.Wait), 'f', 0, 64))
	}
	write(w, p.Status, "application/problem+json", encode(p))
}

func encode(v any) []byte {
	var out bytes.Buffer
	encoder := json.NewEncoder(&out)
	encoder.SetEscapeHTML(false)
	_ = encoder.Encode(v) // plain data
	return out.Bytes()
}

func answer(w http.ResponseWriter, status int, v any) {
	write(w, status, "application/json", encode(v))
}

func write(w http.ResponseWriter, status int, contentType string, body []byte) {
	w.Header().Set("Content-Type", contentType)
	w.Header().Set("Content-Length", strconv.Itoa(len(body)))
	w.WriteHeader(status)
	_, _ = w.Write(body) // the caller has gone, and there is no one to tell
}

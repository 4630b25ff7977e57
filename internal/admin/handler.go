package admin

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"io"
	"net/http"
	"strings"

	"github.com/sluice/sluice/internal/httpreply"
	"github.com/sluice/sluice/internal/membudget"
)

const (
	// pathPrefix is followed by an action's name. Every action is a POST with a JSON
	// body, so that no link or image can set one off.
	pathPrefix = "/v1/admin/"
	// maxRequest holds thousands of ids.
	maxRequest = 1 << 20
)

// refusalKinds pairs each kind of refusal with the HTTP status that carries it.
var refusalKinds = map[int]error{
	http.StatusBadRequest: ErrInvalid,
	http.StatusNotFound:   ErrNotFound,
	http.StatusConflict:   ErrConflict,
}

// Handler serves o under /v1/admin/. It checks no credentials.
func Handler(o Operator) http.Handler {
	actions := map[string]http.HandlerFunc{
		"status":     action(o.Status),
		"history":    action(o.History),
		"plan":       action(o.Plan),
		"get":        action(o.Get),
		"cancel":     action(o.Cancel),
		"cancel-all": action(o.CancelAll),
		"pause":      action(o.Pause),
		"resume":     action(o.Resume),
		"limits":     action(o.Limits),
		"letters":    action(o.DeadLetters),
		"redrive":    action(o.Redrive),
		"purge":      action(o.Purge),
	}
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Cache-Control", "no-store")
		w.Header().Set("X-Content-Type-Options", "nosniff")
		serve := actions[strings.TrimPrefix(r.URL.Path, pathPrefix)]
		switch {
		case serve == nil:
			httpreply.Error(w, http.StatusNotFound, "the server has no such action; is it of an older release?")
		case r.Method != http.MethodPost:
			w.Header().Set("Allow", http.MethodPost)
			httpreply.Error(w, http.StatusMethodNotAllowed, "use POST, with a JSON object")
		default:
			serve(w, r)
		}
	})
}

// action makes a handler of one of an [Operator]'s methods.
func action[In, Out any](do func(context.Context, In) (Out, error)) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		body, err := membudget.ReadAll(r.Context(), http.MaxBytesReader(w, r.Body, maxRequest))
		if _, tooLarge := errors.AsType[*http.MaxBytesError](err); tooLarge {
			httpreply.Error(w, http.StatusRequestEntityTooLarge, "this request is at most 1 MiB")
			return
		}
		if errors.Is(err, membudget.ErrBusy) {
			httpreply.Error(w, http.StatusServiceUnavailable, err.Error())
			return
		}

		var in *In
		if err == nil {
			in, err = readRequest[In](bytes.NewReader(body))
		}
		if err != nil {
			httpreply.Error(w, http.StatusBadRequest, "the body must be one JSON object, {} at least: "+err.Error())
			return
		}

		out, err := do(r.Context(), *in)
		if err != nil {
			httpreply.Error(w, statusOf(err), err.Error())
			return
		}
		httpreply.JSON(w, http.StatusOK, out)
	}
}

// readRequest is strict, since a filter that was misspelled or lost would select everything.
func readRequest[In any](body io.Reader) (in *In, err error) {
	decoder := json.NewDecoder(body)
	decoder.DisallowUnknownFields()
	if err := decoder.Decode(&in); err != nil {
		return nil, err
	}
	if in == nil || decoder.More() {
		return nil, errors.New("it is null, or there is more after it")
	}
	return in, nil
}

func statusOf(err error) int {
	for status, kind := range refusalKinds {
		if errors.Is(err, kind) {
			return status
		}
	}
	return http.StatusServiceUnavailable
}

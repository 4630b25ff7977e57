// Package httpapi is Sluice's HTTP API, for "sluice serve" and the producer's
// Function URL alike. docs/openapi.yaml describes it.
//
// Start with the routes in httpapi.go. Each names the method that answers it.
package httpapi

import (
	"cmp"
	"context"
	"log/slog"
	"maps"
	"net/http"
	"net/url"
	"slices"
	"strings"

	"github.com/sluice/sluice/internal/engine"
	"github.com/sluice/sluice/internal/httpreply"
)

// Options configure the API. All are optional.
type Options struct {
	// Token, if set, must come with each request as a bearer token. Without one,
	// a browser's requests on behalf of another site are refused.
	Token string
	// Links, if set, carries the bodies that are too large for a Lambda's payload.
	Links Links
	// Log gets the causes that a 503 leaves out.
	Log *slog.Logger
}

// Links gives callers short-lived, direct access to the engine's blobs.
type Links interface {
	// DownloadURL returns a URL from which GET reads an object.
	DownloadURL(ctx context.Context, name string) (string, error)
	// UploadURL returns a URL to which PUT writes an object of exactly size bytes.
	UploadURL(ctx context.Context, name string, size int64) (string, error)
	// Get is [jobstore.Blobs.Get].
	Get(ctx context.Context, name string) ([]byte, error)
}

type handler struct {
	Options
	engine *engine.Engine
}

// An action answers a request, or returns the error to answer with. The id is
// empty for a route without one.
type action func(h *handler, w http.ResponseWriter, r *http.Request, id string) error

// routes has the actions by pattern and method. It is not a [http.ServeMux], which
// would tidy the slashes and dots in an id.
var routes = map[string]map[string]action{
	"/v1/jobs": {
		http.MethodPost: withQuery((*handler).submitJobs, "api", "key", "upload", "dry_run", "retry_dead"),
	},
	"/v1/jobs/{id}": {
		http.MethodGet:    (*handler).getJob,
		http.MethodDelete: withQuery((*handler).cancelJob, "api", "key", "id"),
	},
	"/v1/calls": {
		http.MethodPost: withQuery((*handler).call, "api", "key", "upload"),
	},
	"/v1/uploads": {
		http.MethodPost: (*handler).createUpload,
	},
	"/v1/permits": {
		http.MethodPost: withQuery((*handler).issuePermit, "api", "key"),
	},
	"/v1/permits/{id}": {
		http.MethodDelete: withQuery((*handler).handBackPermit, "api", "key", "id"),
		// POST is for clients and gateways that drop the body of a DELETE.
		http.MethodPost: withQuery((*handler).handBackPermit, "api", "key", "id"),
	},
	"/v1/content-types": {
		http.MethodGet: (*handler).contentTypes,
	},
}

// New returns the API's handler.
func New(e *engine.Engine, o Options) http.Handler {
	o.Log = cmp.Or(o.Log, slog.New(slog.DiscardHandler))
	return &handler{Options: o, engine: e}
}

func (h *handler) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	w.Header().Set("Cache-Control", "no-store")
	w.Header().Set("X-Content-Type-Options", "nosniff")
	if !h.authorize(w, r) {
		return
	}
	if err := h.serve(w, r); err != nil {
		h.writeError(w, r, err)
	}
}

func (h *handler) serve(w http.ResponseWriter, r *http.Request) error {
	pattern, id := routeOf(r.URL)
	actions, ok := routes[pattern]
	if !ok {
		patterns := strings.Join(slices.Sorted(maps.Keys(routes)), ", ")
		return httpreply.Problemf(http.StatusNotFound, "no such route; the routes are %s", patterns)
	}
	method := r.Method
	if method == http.MethodHead {
		method = http.MethodGet
	}
	act, ok := actions[method]
	if !ok {
		allowed := strings.Join(slices.Sorted(maps.Keys(actions)), ", ")
		w.Header().Set("Allow", allowed)
		return httpreply.Problemf(http.StatusMethodNotAllowed, "%s takes %s", pattern, allowed)
	}
	return act(h, w, r, id)
}

// routeOf returns the pattern that u matches, and the id in it. The id is all the rest
// of the path, unless the query gives one.
func routeOf(u *url.URL) (pattern, id string) {
	rest, versioned := strings.CutPrefix(u.Path, "/v1/")
	if !versioned {
		return "", ""
	}
	collection, id, _ := strings.Cut(rest, "/")
	if id == "" {
		return "/v1/" + collection, ""
	}
	return "/v1/" + collection + "/{id}", cmp.Or(u.Query().Get("id"), id)
}

// authorize reports whether r may go on. If it may not, it has been answered.
func (h *handler) authorize(w http.ResponseWriter, r *http.Request) (allowed bool) {
	if h.Token == "" {
		return httpreply.RequireSameOrigin(w, r)
	}
	return httpreply.RequireBearer(w, r, h.Token)
}

// Package httpapi is Sluice's HTTP API, for "sluice serve" and the producer's
// Function URL alike. docs/openapi.yaml describes it.
package httpapi

import (
	"cmp"
	"context"
	"crypto/sha256"
	"crypto/subtle"
	"log/slog"
	"maps"
	"net/http"
	"net/url"
	"slices"
	"strings"

	"github.com/sluice/sluice/internal/engine"
)

// Options are all optional.
type Options struct {
	// Token, if set, must come with each request as a bearer token. Without one,
	// a browser's requests on behalf of another site are refused.
	Token string
	// Links, if set, carries what is too large for a Lambda's payload.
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

type server struct {
	Options
	engine  *engine.Engine
	origins http.CrossOriginProtection
}

// An action answers a request, or returns the error to answer with. The id is
// empty for a route without one.
type action func(s *server, w http.ResponseWriter, r *http.Request, id string) error

// routes is not a [http.ServeMux], which would tidy the slashes and dots in an id.
var routes = map[string]map[string]action{
	"/v1/jobs":      {http.MethodPost: taking((*server).submit, "api", "key", "upload", "dry_run", "retry_dead")},
	"/v1/jobs/{id}": {http.MethodGet: (*server).get, http.MethodDelete: taking((*server).cancel, "api", "key", "id")},
	"/v1/calls":     {http.MethodPost: taking((*server).call, "api", "key", "upload")},
	"/v1/uploads":   {http.MethodPost: (*server).upload},
	"/v1/permits":   {http.MethodPost: taking((*server).permit, "api", "key")},
	// POST is for clients and gateways that drop the body of a DELETE.
	"/v1/permits/{id}": {
		http.MethodDelete: taking((*server).handBack, "api", "key", "id"),
		http.MethodPost:   taking((*server).handBack, "api", "key", "id"),
	},
	"/v1/content-types": {http.MethodGet: (*server).contentTypes},
}

// New returns the API's handler.
func New(e *engine.Engine, o Options) http.Handler {
	o.Log = cmp.Or(o.Log, slog.New(slog.DiscardHandler))
	return &server{Options: o, engine: e}
}

func (s *server) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	w.Header().Set("Cache-Control", "no-store")
	w.Header().Set("X-Content-Type-Options", "nosniff")
	if err := s.serve(w, r); err != nil {
		s.fail(w, r, err)
	}
}

func (s *server) serve(w http.ResponseWriter, r *http.Request) error {
	if err := s.authorize(w, r); err != nil {
		return err
	}
	pattern, id := routeOf(r.URL)
	actions, ok := routes[pattern]
	if !ok {
		return problemf(http.StatusNotFound, "no such route; the routes are %s", strings.Join(slices.Sorted(maps.Keys(routes)), ", "))
	}
	method := r.Method
	if method == http.MethodHead {
		method = http.MethodGet
	}
	act, ok := actions[method]
	if !ok {
		allowed := strings.Join(slices.Sorted(maps.Keys(actions)), ", ")
		w.Header().Set("Allow", allowed)
		return problemf(http.StatusMethodNotAllowed, "%s takes %s", pattern, allowed)
	}
	return act(s, w, r, id)
}

// routeOf splits off the id, which is all the rest of the path unless the query gives it.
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

func (s *server) authorize(w http.ResponseWriter, r *http.Request) error {
	if s.Token == "" {
		if s.origins.Check(r) != nil {
			return problemf(http.StatusForbidden, "a web page from another origin cannot use a server that has no token")
		}
		return nil
	}
	scheme, token, _ := strings.Cut(r.Header.Get("Authorization"), " ")
	given := sha256.Sum256([]byte(strings.TrimSpace(token)))
	wanted := sha256.Sum256([]byte(s.Token))
	if !strings.EqualFold(scheme, "Bearer") || subtle.ConstantTimeCompare(given[:], wanted[:]) != 1 {
		w.Header().Set("WWW-Authenticate", "Bearer")
		return problemf(http.StatusUnauthorized, `send the server's token as "Authorization: Bearer TOKEN"`)
	}
	return nil
}

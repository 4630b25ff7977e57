package server

import (
	"io"
	"net/http"
	"net/netip"
	"net/url"
	"strings"

	"github.com/sluice/sluice/internal/httpreply"
)

// Routes sends each request to one of its handlers, any of which may be nil.
type Routes struct {
	// Token, if set, is needed for all but /healthz and the Page's own files.
	Token string
	// Check serves /v1/check, Admin all under /v1/admin/, and API the rest of /v1/.
	Check, Admin, API http.Handler
	Metrics           http.Handler
	// Page serves every other path, and must hold no data.
	Page http.Handler
}

const noAPIs = "this server has no apis: start it with a sluice.yaml"

// ServeHTTP does without a [http.ServeMux], which would tidy the dots and
// slashes in a job's id. Each check that refuses a request also answers it.
func (rs *Routes) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	path := r.URL.Path
	switch {
	case path == "/healthz":
		// A load balancer's check may have any Host.
		if rs.Token != "" || requireSameOrigin(w, r) {
			w.Header().Set("Cache-Control", "no-store")
			_, _ = io.WriteString(w, "ok\n")
		}
	case path == "/v1/check":
		// A proxy passes on its visitors' Host and Origin, so those mean nothing here.
		if rs.Token == "" || httpreply.RequireBearer(w, r, rs.Token) {
			serveOr404(rs.Check, w, r, "this server has no rules: start it with --rules")
		}
	case path == "/metrics":
		if rs.authorize(w, r) {
			serveOr404(rs.Metrics, w, r, "this server has no metrics")
		}
	case strings.HasPrefix(path, "/v1/admin/"):
		if rs.authorize(w, r) {
			serveOr404(rs.Admin, w, r, noAPIs)
		}
	case strings.HasPrefix(path, "/v1/"):
		if rs.authorize(w, r) {
			serveOr404(rs.API, w, r, noAPIs)
		}
	default:
		if rs.authorizePage(w, r) {
			serveOr404(rs.Page, w, r, noAPIs)
		}
	}
}

func serveOr404(h http.Handler, w http.ResponseWriter, r *http.Request, whyMissing string) {
	if h == nil {
		httpreply.Error(w, http.StatusNotFound, whyMissing)
		return
	}
	h.ServeHTTP(w, r)
}

// authorize guards the routes that show or change data. A web site cannot know the
// token, so only a server without one has to tell a site's requests from the user's own.
func (rs *Routes) authorize(w http.ResponseWriter, r *http.Request) (allowed bool) {
	if rs.Token != "" {
		return httpreply.RequireBearer(w, r, rs.Token)
	}
	return requireLocalName(w, r) && requireSameOrigin(w, r)
}

// authorizePage guards the page's files. They hold no data, so they need no token,
// and another site may link to them.
func (rs *Routes) authorizePage(w http.ResponseWriter, r *http.Request) (allowed bool) {
	if rs.Token != "" {
		return true
	}
	if !requireLocalName(w, r) {
		return false
	}
	return followsLink(r) || requireSameOrigin(w, r)
}

func requireLocalName(w http.ResponseWriter, r *http.Request) (allowed bool) {
	if isLocalName(r.Host) {
		return true
	}
	httpreply.Error(w, http.StatusForbidden, "a server that has no token answers only to an address or a local name: "+
		"use one as the Host, or start it with --token")
	return false
}

// requireSameOrigin checks even a GET as if it were a write. Another site cannot read
// the answer, but its status and its timing would show whether a job exists.
func requireSameOrigin(w http.ResponseWriter, r *http.Request) (allowed bool) {
	asWrite := *r
	asWrite.Method = http.MethodPost
	return httpreply.RequireSameOrigin(w, &asWrite)
}

// followsLink reports whether the browser is opening the address as a page of its
// own, which the site that linked to it cannot look into.
func followsLink(r *http.Request) bool {
	navigates := r.Method == http.MethodGet && r.Header.Get("Sec-Fetch-Mode") == "navigate"
	destination := r.Header.Get("Sec-Fetch-Dest")
	return navigates && (destination == "document" || destination == "")
}

// isLocalName reports whether no one on the internet can own this host's name,
// and so point it at loopback to make their page share our origin. A name
// without a dot is what nginx sends for an upstream block.
func isLocalName(host string) bool {
	name := strings.ToLower((&url.URL{Host: host}).Hostname())
	_, err := netip.ParseAddr(name)
	if err == nil {
		return true
	}
	name = strings.TrimSuffix(name, ".")
	return !strings.Contains(name, ".") || strings.HasSuffix(name, ".localhost") || strings.HasSuffix(name, ".internal")
}

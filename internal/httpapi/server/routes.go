package server

import (
	"crypto/sha256"
	"crypto/subtle"
	"io"
	"net/http"
	"net/netip"
	"net/url"
	"strings"

	"github.com/sluice/sluice/internal/inbound"
)

// Routes sends each request to one of its handlers, any of which may be nil.
type Routes struct {
	// Token, if set, is needed for all but /healthz and the Page's own files.
	Token string
	// Check has /v1/check, Admin all under /v1/admin/, and API the rest of /v1/.
	Check, Admin, API http.Handler
	Metrics           http.Handler
	// Page has every other path, and must hold no data.
	Page http.Handler
}

// ServeHTTP does without a [http.ServeMux], which would tidy the dots and
// slashes in a job's id.
func (s *Routes) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	path := r.URL.Path
	switch {
	case path == "/healthz":
		// A load balancer's check may have any Host.
		if s.Token != "" || fromOwnSite(w, r) {
			w.Header().Set("Cache-Control", "no-store")
			_, _ = io.WriteString(w, "ok\n")
		}
	case path == "/v1/check":
		// A proxy passes on its visitors' Host and Origin, so those mean nothing here.
		if s.Token == "" || s.hasToken(w, r) {
			pass(s.Check, w, r, "this server has no rules: start it with --rules")
		}
	case path == "/metrics":
		if s.admits(w, r) {
			pass(s.Metrics, w, r, "this server has no metrics")
		}
	case strings.HasPrefix(path, "/v1/admin/"):
		if s.admits(w, r) {
			pass(s.Admin, w, r, noAPIs)
		}
	case strings.HasPrefix(path, "/v1/"):
		if s.admits(w, r) {
			pass(s.API, w, r, noAPIs)
		}
	default:
		if s.Token != "" || (toLocalName(w, r) && (followsLink(r) || fromOwnSite(w, r))) {
			pass(s.Page, w, r, noAPIs)
		}
	}
}

const noAPIs = "this server has no apis: start it with a sluice.yaml"

func pass(h http.Handler, w http.ResponseWriter, r *http.Request, without string) {
	if h == nil {
		inbound.Problem(w, http.StatusNotFound, without)
		return
	}
	h.ServeHTTP(w, r)
}

var sameOrigin http.CrossOriginProtection

// admits answers a request that may not go on. A web site cannot know the token,
// so only a server without one has to tell its requests from the user's own.
func (s *Routes) admits(w http.ResponseWriter, r *http.Request) bool {
	if s.Token != "" {
		return s.hasToken(w, r)
	}
	return toLocalName(w, r) && fromOwnSite(w, r)
}

func toLocalName(w http.ResponseWriter, r *http.Request) bool {
	if isLocalName(r.Host) {
		return true
	}
	inbound.Problem(w, http.StatusForbidden, "a server that has no token answers only to an address or a local name: use one as the Host, or start it with --token")
	return false
}

func fromOwnSite(w http.ResponseWriter, r *http.Request) bool {
	// The check passes every GET, but even one whose answer cannot be read shows
	// by its status and its time whether a job exists.
	asWrite := *r
	asWrite.Method = http.MethodPost
	if sameOrigin.Check(&asWrite) == nil {
		return true
	}
	inbound.Problem(w, http.StatusForbidden, "a web page from another origin cannot use a server that has no token")
	return false
}

// followsLink reports whether the browser is opening the address as a page of its
// own, which the site that linked to it cannot look into.
func followsLink(r *http.Request) bool {
	destination := r.Header.Get("Sec-Fetch-Dest")
	return r.Method == http.MethodGet && r.Header.Get("Sec-Fetch-Mode") == "navigate" && (destination == "document" || destination == "")
}

func (s *Routes) hasToken(w http.ResponseWriter, r *http.Request) bool {
	scheme, token, _ := strings.Cut(r.Header.Get("Authorization"), " ")
	given := sha256.Sum256([]byte(strings.TrimSpace(token)))
	wanted := sha256.Sum256([]byte(s.Token))
	if strings.EqualFold(scheme, "Bearer") && subtle.ConstantTimeCompare(given[:], wanted[:]) == 1 {
		return true
	}
	w.Header().Set("WWW-Authenticate", "Bearer")
	inbound.Problem(w, http.StatusUnauthorized, `send the server's token as "Authorization: Bearer TOKEN"`)
	return false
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

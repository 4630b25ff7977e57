package upstream

import (
	"errors"
	"net/http"
	"net/url"
	"strings"

	"github.com/sluice/sluice/internal/job"
	"github.com/sluice/sluice/internal/reply"
)

// redirectTarget returns where a redirect points, or "" if a job may not go there.
// The reply must not have been scrubbed yet.
func (e *Exchange) redirectTarget(r *reply.Response) string {
	location := r.Header.Get("Location")
	if !reply.IsRedirect(r.Status) || location == "" {
		return ""
	}
	u, err := e.req.URL.Parse(location)
	if err != nil || u.User != nil || !job.Under(e.call.API.URL, u) {
		return ""
	}
	u.Fragment = ""
	u.RawFragment = ""
	u.RawQuery = strings.ReplaceAll(u.RawQuery, " ", "%20")
	// Prepare adds these parameters again.
	if e.creds.QueryName != "" {
		u.RawQuery = withoutParam(u.RawQuery, e.creds.QueryName)
	}
	for name := range e.call.API.URL.Query() {
		u.RawQuery = withoutParam(u.RawQuery, name)
	}
	target := u.String()
	if e.creds.Secrets.String(target) != target {
		return ""
	}
	return target
}

// nextHop returns the call that follows a redirect to target, or nil if none does.
func (e *Exchange) nextHop(how reply.Redirect, target string) *Hop {
	switch {
	case how == reply.Resend:
		return &Hop{Method: e.req.Method, URL: target, KeepBody: e.call.keepsBody()}
	case how == reply.Fetch && e.req.Method == http.MethodHead:
		return &Hop{Method: http.MethodHead, URL: target}
	case how == reply.Fetch:
		return &Hop{Method: http.MethodGet, URL: target}
	}
	return nil
}

// resolve returns where the hop leads, with base's own query. The configuration
// may have changed since the hop was stored, so it is checked again.
func (h *Hop) resolve(base *url.URL) (*url.URL, error) {
	u, err := url.Parse(h.URL)
	if err != nil || !job.Under(base, u) {
		return nil, errors.New("it was redirected to a place that is not under the API's url")
	}
	u.RawQuery = joinQuery(base.RawQuery, u.RawQuery)
	return u, nil
}

// A Hop is a redirect to follow. It holds no secret, so it may be stored.
type Hop struct {
	Method   string
	URL      string
	KeepBody bool
}

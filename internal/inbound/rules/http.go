package rules

import (
	"context"
	"fmt"
	"net/http"
	"strconv"
	"strings"
	"time"

	"github.com/sluice/sluice/internal/inbound"
)

const (
	// maxQuery is the longest request line that common proxies pass on.
	maxQuery = 8 << 10
	// warnEvery keeps a proxy that sends the wrong keys from flooding the log.
	warnEvery = time.Minute

	// senderDomain is the domain whose rules limit Sluice's own HTTP API.
	senderDomain = "sluice"
)

// ServeHTTP answers GET /v1/check?domain=D&KEY=VALUE&… with 200 or 429 and the
// rate limit headers; see [Set.parseQuery]. It never reads a body.
func (s *Service) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	w.Header().Set("Cache-Control", "no-store")
	if r.ContentLength != 0 {
		w.Header().Set("Connection", "close") // or net/http would wait for the body before it answers
	}
	if r.Method != http.MethodGet && r.Method != http.MethodHead {
		w.Header().Set("Allow", "GET, HEAD")
		inbound.Problem(w, http.StatusMethodNotAllowed, "use GET")
		return
	}
	if len(r.URL.RawQuery) > maxQuery {
		inbound.Problem(w, http.StatusRequestURITooLong, fmt.Sprintf("the query is longer than %d bytes", maxQuery))
		return
	}
	set := s.set.Load()
	q, err := set.parseQuery(r.URL.RawQuery)
	if err != nil {
		inbound.Problem(w, http.StatusBadRequest, err.Error())
		return
	}
	s.reportUnmatched(w.Header(), set, q)
	checks := set.checks(q.domain, q.descriptors)
	for i := range checks {
		checks[i].Cost = q.hits
	}
	a := s.guard.Decide(r.Context(), checks)
	a.SetHeaders(w.Header())
	if !a.Allowed {
		a.Refuse(w)
	}
}

// reportUnmatched tells the caller and the log of descriptors whose keys no rule
// has. As in Envoy they are allowed, or removing a rule would fail every request.
func (s *Service) reportUnmatched(h http.Header, set *Set, q query) {
	var positions []string
	for i, d := range q.descriptors {
		if !set.keys[q.domain].knows(d) {
			positions = append(positions, strconv.Itoa(i+1))
			s.warnUnmatched(q.domain, d)
		}
	}
	if len(positions) > 0 {
		h.Set("Sluice-Unmatched", strings.Join(positions, ", "))
	}
}

func (s *Service) warnUnmatched(domain string, d Descriptor) {
	now := time.Now()
	last := s.warned.Load()
	if last != nil && now.Sub(*last) < warnEvery {
		return
	}
	if !s.warned.CompareAndSwap(last, &now) {
		return
	}
	var keys []string // and no values, which may be credentials
	for _, e := range d {
		keys = append(keys, e.Key)
	}
	s.options.Log.Warn("a descriptor was not counted, because no rule has its domain and keys",
		"domain", domain, "keys", strings.Join(keys, "&"))
}

// checkSender decides a request to Sluice's own HTTP API. It has two descriptors
// in [senderDomain]: (sender), and (sender, route) with a route such as
// "POST /v1/jobs", which leaves out any id.
func (s *Service) checkSender(ctx context.Context, sender, method, path string) inbound.Answer {
	segments := strings.SplitN(strings.TrimPrefix(path, "/"), "/", 3)
	route := method + " /" + strings.Join(segments[:min(2, len(segments))], "/")
	who := Entry{"sender", sender}
	return s.Check(ctx, senderDomain, Descriptor{who}, Descriptor{who, {"route", route}})
}

// LimitSenders passes to next the requests that [Service.checkSender] allows. The
// sender is whom identify names. Where that is nil or names no one, it is the
// peer's IPv4 address or IPv6 /64.
func (s *Service) LimitSenders(next http.Handler, identify func(*http.Request) string) http.Handler {
	var direct inbound.Addresses
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		var sender string
		if identify != nil {
			sender = identify(r)
		}
		if sender == "" {
			sender = direct.Client(r)
		}
		a := s.checkSender(r.Context(), sender, r.Method, r.URL.Path)
		a.SetHeaders(w.Header())
		if !a.Allowed {
			a.Refuse(w)
			return
		}
		next.ServeHTTP(w, r)
	})
}

package rules

import (
	"context"
	"fmt"
	"net/http"
	"strconv"
	"strings"
	"time"

	"github.com/sluice/sluice/internal/httpreply"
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
// rate limit headers; see [RuleSet.parseQuery]. It never reads a body.
func (s *Service) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	w.Header().Set("Cache-Control", "no-store")
	if r.ContentLength != 0 {
		w.Header().Set("Connection", "close") // or net/http would wait for the body before it answers
	}
	if r.Method != http.MethodGet && r.Method != http.MethodHead {
		w.Header().Set("Allow", "GET, HEAD")
		httpreply.Error(w, http.StatusMethodNotAllowed, "use GET")
		return
	}
	if len(r.URL.RawQuery) > maxQuery {
		httpreply.Error(w, http.StatusRequestURITooLong, fmt.Sprintf("the query is longer than %d bytes", maxQuery))
		return
	}

	set := s.set.Load()
	q, err := set.parseQuery(r.URL.RawQuery)
	if err != nil {
		httpreply.Error(w, http.StatusBadRequest, err.Error())
		return
	}
	s.reportUnmatched(w.Header(), set, q)
	checks := set.checks(q.domain, q.descriptors)
	for i := range checks {
		checks[i].Cost = q.hits
	}
	answer := s.guard.Decide(r.Context(), checks)
	answer.SetHeaders(w.Header())
	if !answer.Allowed {
		answer.Refuse(w)
	}
}

// reportUnmatched tells the caller and the log about descriptors whose keys no rule
// has. They are allowed, as in Envoy, since otherwise removing a rule would fail
// every request.
func (s *Service) reportUnmatched(h http.Header, set *RuleSet, q query) {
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
	last := s.lastWarning.Load()
	if last != nil && now.Sub(*last) < warnEvery {
		return
	}
	if !s.lastWarning.CompareAndSwap(last, &now) {
		return
	}
	var keys []string // the values are left out, since they may be credentials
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
// sender is the name that identify returns. If identify is nil or returns "", it is
// the peer's IPv4 address or IPv6 /64.
func (s *Service) LimitSenders(next http.Handler, identify func(*http.Request) string) http.Handler {
	var noProxies inbound.Addresses
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		var sender string
		if identify != nil {
			sender = identify(r)
		}
		if sender == "" {
			sender = noProxies.Client(r)
		}
		answer := s.checkSender(r.Context(), sender, r.Method, r.URL.Path)
		answer.SetHeaders(w.Header())
		if !answer.Allowed {
			answer.Refuse(w)
			return
		}
		next.ServeHTTP(w, r)
	})
}

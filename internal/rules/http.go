package rules

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"strings"

	"github.com/sluice/sluice/internal/inbound"
)

const (
	// maxQuery is the longest request line that common proxies pass on.
	maxQuery = 8 << 10
	// maxEntries is far deeper than any file's descriptors.
	maxEntries = 32

	// senderDomain is the domain whose rules limit Sluice's own HTTP API.
	senderDomain = "sluice"
)

// ServeHTTP answers GET /v1/check?domain=D&KEY=VALUE&… with 200 or 429 and the
// rate limit headers. It never reads a body.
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
	domain, descriptor, err := parseQuery(r.URL.RawQuery)
	if err != nil {
		inbound.Problem(w, http.StatusBadRequest, err.Error())
		return
	}
	a := s.Check(r.Context(), domain, descriptor)
	if a.SetHeaders(w.Header()); !a.Allowed {
		a.Refuse(w)
	}
}

// parseQuery keeps the order of the pairs, which url.ParseQuery would lose. Only
// the first "domain" is the domain, so a descriptor can have a key of that name.
func parseQuery(query string) (domain string, d Descriptor, err error) {
	for pair := range strings.SplitSeq(query, "&") {
		rawKey, rawValue, _ := strings.Cut(pair, "=")
		key, keyErr := url.QueryUnescape(rawKey)
		value, valueErr := url.QueryUnescape(rawValue)
		switch {
		case pair == "":
		case keyErr != nil || valueErr != nil:
			return "", nil, fmt.Errorf("the query is not URL-encoded: %w", errors.Join(keyErr, valueErr))
		case key == "":
			return "", nil, errors.New("a pair in the query has no key")
		case key == "domain" && domain == "":
			domain = value
		case len(d) == maxEntries:
			return "", nil, fmt.Errorf("the query has more than %d pairs", maxEntries)
		default:
			d = append(d, Entry{key, value})
		}
	}
	if domain == "" || len(d) == 0 {
		return "", nil, errors.New("the query needs a domain and at least one pair, as in ?domain=web&remote_address=192.0.2.1")
	}
	return domain, d, nil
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
		if a.SetHeaders(w.Header()); !a.Allowed {
			a.Refuse(w)
			return
		}
		next.ServeHTTP(w, r)
	})
}

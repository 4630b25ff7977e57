package upstream

import (
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"strings"

	"github.com/sluice/sluice/internal/config"
	"github.com/sluice/sluice/internal/job"
	"github.com/sluice/sluice/internal/upstream/credential"
)

const userAgent = "sluice"

// newRequest builds the job's own part of the request.
func newRequest(call Call) (*http.Request, error) {
	j := call.Job
	req := &http.Request{
		Method: j.Method, Header: make(http.Header, len(j.Headers)+8),
		Proto: "HTTP/1.1", ProtoMajor: 1, ProtoMinor: 1, Body: http.NoBody,
	}
	var err error
	if call.Hop == nil {
		req.URL, err = j.URL(call.API.URL)
	} else {
		req.Method = call.Hop.Method
		req.URL, err = call.Hop.under(call.API.URL)
	}
	if err != nil {
		return nil, err
	}
	if !isToken(req.Method) {
		return nil, fmt.Errorf("%q is not a method", req.Method)
	}
	req.Host = req.URL.Host
	for name, value := range j.Headers {
		if !mimics(name, call.API) {
			req.Header.Set(name, value)
		}
	}
	req.Header.Del("Host")
	return req, nil
}

// mimics reports whether name is one of the API's own headers with underscores
// for hyphens, which some gateways take for the same.
func mimics(name string, api *config.API) bool {
	twin := strings.ReplaceAll(name, "_", "-")
	if twin == name {
		return false
	}
	for own := range api.Headers {
		if strings.EqualFold(twin, own) {
			return true
		}
	}
	if api.Auth.OAuth2 != nil && strings.EqualFold(twin, api.Auth.OAuth2.Header) {
		return true
	}
	return strings.EqualFold(twin, api.KeyHeader) || api.Auth.APIKey != nil && strings.EqualFold(twin, api.Auth.APIKey.Header)
}

// under returns where the hop leads, with base's own query. The configuration
// may have changed since the hop was stored, so it is checked again.
func (h *Hop) under(base *url.URL) (*url.URL, error) {
	u, err := url.Parse(h.URL)
	if err != nil || !job.Under(base, u) {
		return nil, errors.New("it was redirected to a place that is not under the API's url")
	}
	u.RawQuery = joinQuery(base.RawQuery, u.RawQuery)
	return u, nil
}

func (c Call) keepsBody() bool { return c.Hop == nil || c.Hop.KeepBody }

// applyHeaders adds what the configuration and Sluice contribute. The configuration
// wins over the job, except in describing the content and tracing the call.
func applyHeaders(req *http.Request, call Call, set *credential.Credentials) error {
	h := req.Header
	api := call.API
	idempotency := http.CanonicalHeaderKey(api.Idempotency.Header)
	for name, values := range set.Header {
		jobWins := name == "Accept" || name == "Content-Type" || name == "Traceparent" || name == idempotency
		if !jobWins || h[name] == nil {
			h[name] = values
		}
	}
	if api.KeyHeader != "" {
		// A job must not act for one tenant on the quota of another, or of none.
		if call.Job.Key != "" {
			h.Set(api.KeyHeader, call.Job.Key)
		} else if set.Header.Get(api.KeyHeader) == "" {
			h.Del(api.KeyHeader)
		}
	}
	host := h.Get("Host")
	if host != "" {
		req.Host = host
	}
	setDefault(h, "User-Agent", userAgent)
	setDefault(h, "Traceparent", call.Traceparent)
	setDefault(h, idempotency, call.IdempotencyKey)
	if call.keepsBody() {
		if err := setContent(req, call); err != nil {
			return err
		}
	} else {
		h.Del("Content-Type")
		h.Del("Content-Encoding")
	}
	ownConnection(req)

	if set.QueryName != "" {
		key := job.Escape(set.QueryName) + "=" + job.Escape(set.QueryValue)
		req.URL.RawQuery = joinQuery(withoutParam(req.URL.RawQuery, set.QueryName), key)
	}
	return checkHeader(h)
}

// ownConnection removes the headers that would change how the connection is
// used, and asks only for an encoding in which the reply can be scrubbed.
func ownConnection(req *http.Request) {
	h := req.Header
	for _, name := range [...]string{
		"Connection", "Content-Length", "Expect", "Host", "Keep-Alive", "Proxy-Authorization",
		"Proxy-Connection", "Te", "Trailer", "Transfer-Encoding", "Upgrade",
	} {
		delete(h, name)
	}
	if h["Range"] != nil || req.Method == http.MethodHead || strings.EqualFold(h.Get("Accept-Encoding"), "identity") {
		h.Set("Accept-Encoding", "identity")
	} else {
		h.Set("Accept-Encoding", "gzip")
	}
}

func setDefault(h http.Header, canonical, value string) {
	if canonical != "" && value != "" && h[canonical] == nil {
		h[canonical] = []string{value}
	}
}

// checkHeader finds now what net/http would refuse after the permit is spent.
func checkHeader(h http.Header) error {
	for name, values := range h {
		if !isToken(name) {
			return fmt.Errorf("%q is not a header's name", name)
		}
		if !credential.ValidHeaderValue(values[0]) {
			return fmt.Errorf("the header %s holds a line break or another control character", name)
		}
	}
	return nil
}

func isToken(s string) bool {
	return s != "" && !strings.ContainsFunc(s, func(r rune) bool {
		return r <= ' ' || r > '~' || strings.ContainsRune(`"(),/:;<=>?@[\]{}`, r)
	})
}

func joinQuery(a, b string) string {
	if a == "" || b == "" {
		return a + b
	}
	return a + "&" + b
}

// withoutParam removes a parameter from a query, and keeps the rest as written.
func withoutParam(query, name string) string {
	var kept []string
	for pair := range strings.SplitSeq(query, "&") {
		raw, _, _ := strings.Cut(pair, "=")
		n, err := url.QueryUnescape(raw)
		if err != nil || n != name {
			kept = append(kept, pair)
		}
	}
	return strings.Join(kept, "&")
}

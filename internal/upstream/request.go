package upstream

import (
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
		Method:     j.Method,
		Header:     make(http.Header, len(j.Headers)+8),
		Proto:      "HTTP/1.1",
		ProtoMajor: 1,
		ProtoMinor: 1,
		Body:       http.NoBody,
	}
	var err error
	if call.Hop == nil {
		req.URL, err = j.URL(call.API.URL)
	} else {
		req.Method = call.Hop.Method
		req.URL, err = call.Hop.resolve(call.API.URL)
	}
	if err != nil {
		return nil, err
	}
	if !isToken(req.Method) {
		return nil, fmt.Errorf("%q is not a method", req.Method)
	}

	req.Host = req.URL.Host
	for name, value := range j.Headers {
		if !isUnderscoreAlias(name, call.API) {
			req.Header.Set(name, value)
		}
	}
	req.Header.Del("Host")
	return req, nil
}

// isUnderscoreAlias reports whether name is one of the API's configured headers
// with underscores in place of hyphens. Some gateways treat the two as one header,
// so a job could use the alias to replace the configured value.
func isUnderscoreAlias(name string, api *config.API) bool {
	hyphenated := strings.ReplaceAll(name, "_", "-")
	if hyphenated == name {
		return false
	}
	for configured := range api.Headers {
		if strings.EqualFold(hyphenated, configured) {
			return true
		}
	}
	if api.Auth.OAuth2 != nil && strings.EqualFold(hyphenated, api.Auth.OAuth2.Header) {
		return true
	}
	if api.Auth.APIKey != nil && strings.EqualFold(hyphenated, api.Auth.APIKey.Header) {
		return true
	}
	return strings.EqualFold(hyphenated, api.KeyHeader)
}

func (c Call) keepsBody() bool { return c.Hop == nil || c.Hop.KeepBody }

// applyHeaders adds what the configuration and Sluice contribute. The configuration
// wins over the job, except in describing the content and tracing the call.
func applyHeaders(req *http.Request, call Call, creds *credential.Credentials) error {
	header := req.Header
	api := call.API
	idempotency := http.CanonicalHeaderKey(api.Idempotency.Header)
	for name, values := range creds.Header {
		jobWins := name == "Accept" || name == "Content-Type" || name == "Traceparent" || name == idempotency
		if !jobWins || header[name] == nil {
			header[name] = values
		}
	}
	if api.KeyHeader != "" {
		// A job must not act for one tenant on the quota of another, or of none.
		if call.Job.Key != "" {
			header.Set(api.KeyHeader, call.Job.Key)
		} else if creds.Header.Get(api.KeyHeader) == "" {
			header.Del(api.KeyHeader)
		}
	}
	host := header.Get("Host")
	if host != "" {
		req.Host = host
	}
	setDefault(header, "User-Agent", userAgent)
	setDefault(header, "Traceparent", call.Traceparent)
	setDefault(header, idempotency, call.IdempotencyKey)

	// A redirect may have turned the call into one without a body.
	if call.keepsBody() {
		if err := setContent(req, call); err != nil {
			return err
		}
	} else {
		header.Del("Content-Type")
		header.Del("Content-Encoding")
	}
	setTransportHeaders(req)

	if creds.QueryName != "" {
		key := job.Escape(creds.QueryName) + "=" + job.Escape(creds.QueryValue)
		req.URL.RawQuery = joinQuery(withoutParam(req.URL.RawQuery, creds.QueryName), key)
	}
	return checkHeader(header)
}

// setTransportHeaders removes the headers that would change how the connection is
// used, and asks only for an encoding in which the reply can be scrubbed.
func setTransportHeaders(req *http.Request) {
	header := req.Header
	for _, name := range [...]string{
		"Connection", "Content-Length", "Expect", "Host", "Keep-Alive", "Proxy-Authorization",
		"Proxy-Connection", "Te", "Trailer", "Transfer-Encoding", "Upgrade",
	} {
		delete(header, name)
	}
	wantsIdentity := strings.EqualFold(header.Get("Accept-Encoding"), "identity")
	if wantsIdentity || header["Range"] != nil || req.Method == http.MethodHead {
		header.Set("Accept-Encoding", "identity")
	} else {
		header.Set("Accept-Encoding", "gzip")
	}
}

func setDefault(h http.Header, canonical, value string) {
	if canonical != "" && value != "" && h[canonical] == nil {
		h[canonical] = []string{value}
	}
}

// checkHeader rejects the headers that net/http would reject later, when the
// permit has already been spent.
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

// isToken reports whether s is a token of RFC 9110, as methods and header names must be.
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
		decoded, err := url.QueryUnescape(raw)
		if err != nil || decoded != name {
			kept = append(kept, pair)
		}
	}
	return strings.Join(kept, "&")
}

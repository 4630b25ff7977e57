package config

import (
	"net/http"
	"regexp"
	"slices"
	"strings"

	"github.com/sluice/sluice/internal/config/yamldoc"
)

var headerPattern = regexp.MustCompile("^[-!#$%&'*+.^_`|~0-9A-Za-z]+$")

func checkHeaderName(node yamldoc.Node, name string) {
	if !headerPattern.MatchString(name) {
		node.Errorf("%q is not a header name: use letters, digits and hyphens", name)
	}
}

// connectionHeaders follow from the URL and the request, so no setting may write them.
var connectionHeaders = []string{
	"Host", "Connection", "Content-Length", "Keep-Alive", "Te", "Trailer", "Transfer-Encoding", "Upgrade",
}

// requestHeader checks the name of a header to send, and makes it canonical.
func requestHeader(node yamldoc.Node, name string) string {
	checkHeaderName(node, name)
	name = http.CanonicalHeaderKey(name)
	if slices.Contains(connectionHeaders, name) {
		node.Errorf("%s cannot be set: it follows from the url and the request", name)
	}
	return name
}

// optionalHeader reads the name of a header. It returns "" if the node is unset or says
// off.
func optionalHeader(node yamldoc.Node) string {
	if node.IsOff() || node.Text() == "" {
		return ""
	}
	return requestHeader(node, text(node))
}

// readHeaders adds the user's headers to the preset's. A header with no value removes
// the preset's header of that name.
func readHeaders(settings layers) map[string]string {
	headers := map[string]string{}
	for _, layer := range []yamldoc.Node{settings.preset, settings.user} {
		seen := map[string]bool{}
		for _, node := range layer.Entries() {
			name := requestHeader(node, node.Key())
			if seen[name] {
				node.KeyErrorf("is given twice; letter case does not matter in a header's name")
			}
			seen[name] = true
			_, inherited := headers[name]
			if inherited && !node.IsSet() {
				delete(headers, name)
			} else {
				headers[name] = secretText(node)
			}
		}
	}
	return headers
}

// checkHeaderUses refuses two settings that would write the same header.
func (a *API) checkHeaderUses(node yamldoc.Node) {
	owners := map[string]string{}
	for name := range a.Headers {
		owners[name] = "headers"
	}
	if !node.Get("key_header").Written() {
		// The user may give a value for a preset's key_header, which serves jobs with no key.
		delete(owners, a.KeyHeader)
	}

	uses := []struct{ field, header string }{
		{"idempotency", a.Idempotency.Header},
		{"key_header", a.KeyHeader},
		{"auth", a.Auth.header()},
	}
	for _, use := range uses {
		owner, inUse := owners[use.header]
		if inUse && use.header != "" {
			node.Get(use.field).Errorf("sets the header %s, and so does %s", use.header, owner)
		}
		owners[use.header] = use.field
	}
}

// readHeaderSpellings records how the name of each configured header was written.
// Letter case means nothing in HTTP, but some servers accept only their own spelling.
func (a *API) readHeaderSpellings(settings layers) {
	for _, layer := range []yamldoc.Node{settings.preset, settings.user} {
		for _, header := range layer.Get("headers").Entries() {
			if _, sent := a.Headers[http.CanonicalHeaderKey(header.Key())]; sent {
				a.setSpelling(header.Key())
			}
		}
	}
	if a.KeyHeader != "" {
		a.setSpelling(settings.get("key_header").Text())
	}
	if a.Idempotency.Header != "" {
		a.setSpelling(settings.field("idempotency").get("header").Text())
	}
	if a.Auth.APIKey != nil && a.Auth.APIKey.Header != "" {
		a.setSpelling(settings.field("auth").field("api_key").get("header").Text())
	}
	tokenHeader := settings.field("auth").field("oauth2").get("header")
	if a.Auth.OAuth2 != nil && !tokenHeader.IsOff() {
		a.setSpelling(tokenHeader.Text())
	}
}

func (a *API) setSpelling(written string) {
	written = strings.TrimSpace(written)
	canonical := http.CanonicalHeaderKey(written)
	if written == canonical {
		delete(a.HeaderSpellings, canonical) // The preset may have spelt it otherwise.
		return
	}
	if a.HeaderSpellings == nil {
		a.HeaderSpellings = map[string]string{}
	}
	a.HeaderSpellings[canonical] = written
}

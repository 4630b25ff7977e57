package config

import (
	"net/http"
	"strings"

	"github.com/sluice/sluice/internal/config/yamldoc"
)

// readHeaderSpellings notes how each header that a sets was written. Letter case
// means nothing in HTTP, but some servers take only their own.
func (a *API) readHeaderSpellings(l layers) {
	for _, layer := range []yamldoc.Node{l.preset, l.user} {
		for _, n := range layer.Get("headers").Entries() {
			if _, sent := a.Headers[http.CanonicalHeaderKey(n.Key())]; sent {
				a.setSpelling(n.Key())
			}
		}
	}
	if a.KeyHeader != "" {
		a.setSpelling(l.get("key_header").Text())
	}
	if a.Idempotency.Header != "" {
		a.setSpelling(l.at("idempotency").get("header").Text())
	}
	if a.Auth.APIKey != nil && a.Auth.APIKey.Header != "" {
		a.setSpelling(l.at("auth").at("api_key").get("header").Text())
	}
	n := l.at("auth").at("oauth2").get("header")
	if a.Auth.OAuth2 != nil && !n.IsOff() {
		a.setSpelling(n.Text())
	}
}

func (a *API) setSpelling(written string) {
	written = strings.TrimSpace(written)
	canonical := http.CanonicalHeaderKey(written)
	if written == canonical {
		delete(a.HeaderSpellings, canonical) // the preset may have had another
		return
	}
	if a.HeaderSpellings == nil {
		a.HeaderSpellings = map[string]string{}
	}
	a.HeaderSpellings[canonical] = written
}

package credential

import (
	"crypto/sha256"
	"encoding/hex"
	"maps"
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"strings"

	"github.com/sluice/sluice/internal/config"
	"github.com/sluice/sluice/internal/secret"
)

// A grant is an API's oauth2 settings, resolved for one key.
type grant struct {
	tokenURL, clientID, clientSecret string
	// seed is the refresh token that the user stored, where the chain begins.
	// It is empty for client credentials.
	seed    string
	scopes  []string
	params  url.Values
	formats []config.RequestFormat
	// header holds those of the API's headers that go with a token request.
	header http.Header
	// resolved lists the values that references gave.
	resolved secret.Scrubber
}

func readGrant(api *config.API, r *reader) *grant {
	o := api.Auth.OAuth2
	g := &grant{
		tokenURL:     r.read(o.TokenURL),
		clientID:     r.read(o.ClientID),
		clientSecret: r.read(o.ClientSecret),
		seed:         r.read(o.RefreshToken),
		params:       url.Values{},
		formats:      o.RequestFormats,
	}
	g.header = tokenRequestHeader(api, g.tokenURL)
	for _, scope := range o.Scopes {
		g.scopes = append(g.scopes, r.read(scope))
	}
	for _, name := range slices.Sorted(maps.Keys(o.Params)) {
		g.params.Set(name, r.read(o.Params[name]))
	}
	r.seen.Add(g.seed)
	r.seen.AddBasic(g.clientID, g.clientSecret)
	r.seen.AddBasic(url.QueryEscape(g.clientID), url.QueryEscape(g.clientSecret))
	g.resolved = r.seen.Clone()
	return g
}

// tokenRequestHeader returns the API's fixed headers if the token endpoint is on
// the API's own host, where it may insist on a version or a User-Agent as any
// other endpoint does. Secrets, and what describes a job's content, stay out.
func tokenRequestHeader(api *config.API, tokenURL string) http.Header {
	header := http.Header{}
	endpoint, err := url.Parse(tokenURL)
	if err != nil || api.URL == nil || !strings.EqualFold(endpoint.Host, api.URL.Host) {
		return header
	}
	for name, value := range api.Headers {
		describesContent := strings.HasPrefix(name, "Content-") || strings.HasPrefix(name, "Accept")
		if !describesContent && name != "Authorization" && !strings.Contains(value, "${") {
			header.Set(name, value)
		}
	}
	return header
}

// identity is the same for all keys and APIs that must share tokens, and is
// itself secret. That of a refresh token leaves out whatever may change while
// the token lives on: the client's secret, the scopes, the endpoint's path.
// Changing it would lose every stored chain.
func (g *grant) identity() string {
	if g.seed == "" {
		return joined("client", g.tokenURL, g.clientID, g.clientSecret, strings.Join(g.scopes, " "), g.params.Encode())
	}
	host := g.tokenURL
	u, err := url.Parse(g.tokenURL)
	if err == nil {
		host = strings.ToLower(u.Hostname())
	}
	return joined("refresh", host, g.clientID, g.seed)
}

// fingerprint covers what can be corrected without a change of identity.
func (g *grant) fingerprint() string {
	sum := sha256.Sum256([]byte(joined(g.tokenURL, g.clientSecret)))
	return hex.EncodeToString(sum[:8])
}

// joined writes each field after its length, so that no two lists read alike.
func joined(fields ...string) string {
	var b []byte
	for _, f := range fields {
		b = append(append(strconv.AppendInt(b, int64(len(f)), 10), ':'), f...)
	}
	return string(b)
}

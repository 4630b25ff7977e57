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
	// firstRefreshToken is the one that the user stored. The endpoint may since have
	// replaced it with others. It is empty for client credentials.
	firstRefreshToken string
	scopes            []string
	params            url.Values
	formats           []config.RequestFormat
	// header holds those of the API's headers that go with a token request.
	header http.Header
	// resolved masks the secrets that the settings referred to.
	resolved secret.Scrubber
}

func readGrant(api *config.API, r *secretReader) *grant {
	oauth := api.Auth.OAuth2
	g := &grant{
		tokenURL:          r.read(oauth.TokenURL),
		clientID:          r.read(oauth.ClientID),
		clientSecret:      r.read(oauth.ClientSecret),
		firstRefreshToken: r.read(oauth.RefreshToken),
		params:            url.Values{},
		formats:           oauth.RequestFormats,
	}
	g.header = tokenRequestHeader(api, g.tokenURL)
	for _, scope := range oauth.Scopes {
		g.scopes = append(g.scopes, r.read(scope))
	}
	for _, name := range slices.Sorted(maps.Keys(oauth.Params)) {
		g.params.Set(name, r.read(oauth.Params[name]))
	}
	r.seen.Add(g.firstRefreshToken)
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

// identity is the same for all keys and APIs that must share tokens, and is itself
// secret. For a refresh token it leaves out whatever may change while the token
// lives on: the client's secret, the scopes and the endpoint's path.
//
// Stored tokens are found and decrypted by it, so a change here would lose them all.
func (g *grant) identity() string {
	if g.firstRefreshToken == "" {
		scopes := strings.Join(g.scopes, " ")
		return joinFields("client", g.tokenURL, g.clientID, g.clientSecret, scopes, g.params.Encode())
	}
	host := g.tokenURL
	u, err := url.Parse(g.tokenURL)
	if err == nil {
		host = strings.ToLower(u.Hostname())
	}
	return joinFields("refresh", host, g.clientID, g.firstRefreshToken)
}

// fingerprint is a hash of the settings that can be corrected without a change of identity.
func (g *grant) fingerprint() string {
	sum := sha256.Sum256([]byte(joinFields(g.tokenURL, g.clientSecret)))
	return hex.EncodeToString(sum[:8])
}

// joinFields writes each field after its length, so that no two lists read alike.
func joinFields(fields ...string) string {
	var joined []byte
	for _, field := range fields {
		joined = strconv.AppendInt(joined, int64(len(field)), 10)
		joined = append(joined, ':')
		joined = append(joined, field...)
	}
	return string(joined)
}

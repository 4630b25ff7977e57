package credential

import (
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"maps"
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"time"

	"golang.org/x/oauth2"
	"golang.org/x/oauth2/clientcredentials"

	"github.com/sluice/sluice/internal/config"
	"github.com/sluice/sluice/internal/secret"
)

const (
	// assumedLife is for a token that comes without one. A 401 ends it sooner.
	assumedLife = time.Hour
	// maxAskedWait keeps a wild Retry-After from stopping an API for days.
	maxAskedWait = time.Hour
	// maxMessage keeps the endpoint's own words from swelling a note.
	maxMessage = 400
)

// A grant is an API's oauth2 settings, resolved for one key.
type grant struct {
	tokenURL, clientID, clientSecret string
	// seed is the refresh token that the user stored, where the chain begins.
	// It is empty for client credentials.
	seed   string
	scopes []string
	params url.Values
	// resolved lists the values that references gave.
	resolved secret.Scrubber
}

func readGrant(o *config.OAuth2, r *reader) *grant {
	g := &grant{
		tokenURL:     r.read(o.TokenURL),
		clientID:     r.read(o.ClientID),
		clientSecret: r.read(o.ClientSecret),
		seed:         r.read(o.RefreshToken),
		params:       url.Values{},
	}
	for _, scope := range o.Scopes {
		g.scopes = append(g.scopes, r.read(scope))
	}
	for _, name := range slices.Sorted(maps.Keys(o.Params)) {
		g.params.Set(name, r.read(o.Params[name]))
	}
	r.seen.Add(g.seed)
	if g.clientSecret != "" {
		r.seen.AddBasic(url.QueryEscape(g.clientID), url.QueryEscape(g.clientSecret))
		r.seen.Add(g.clientSecret)
	}
	g.resolved = r.seen.Clone()
	return g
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
	if u, err := url.Parse(g.tokenURL); err == nil {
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

// ask gets the token that follows last.
//
// Endpoints want the client's secret either in a header or in the form. The
// oauth2 package would try the second after any failure, even a timeout, and so
// might spend a rotating token twice. Here only a refusal of the client does.
func (g *grant) ask(ctx context.Context, client *http.Client, last token, now time.Time) (token, error) {
	ctx = context.WithValue(ctx, oauth2.HTTPClient, client)
	refresh := cmp.Or(last.Refresh, g.seed)
	inBody := last.InBody || g.clientSecret == ""
	got, err := g.request(ctx, refresh, inBody)
	if r := refusal(err); r != nil && r.ErrorCode != "invalid_grant" && g.clientSecret != "" {
		inBody = !inBody
		first := err
		if got, err = g.request(ctx, refresh, inBody); refusal(err) != nil && refusal(err).ErrorCode != "invalid_grant" {
			err = first
		}
	}
	if err != nil {
		return token{}, err
	}

	life := time.Duration(got.ExpiresIn) * time.Second
	if life == 0 && !got.Expiry.IsZero() {
		life = time.Until(got.Expiry).Round(time.Second) // the oauth2 package dates it by the system's clock
	}
	if life <= 0 {
		life = assumedLife
	}
	t := token{Access: got.AccessToken, InBody: inBody, Expires: now.Add(life), Renew: now.Add(life - min(renewEarly, life/4))}
	if g.seed != "" {
		t.Refresh = got.RefreshToken // the one that was sent, unless it rotated
	}
	return t, nil
}

func (g *grant) request(ctx context.Context, refresh string, inBody bool) (*oauth2.Token, error) {
	style := oauth2.AuthStyleInHeader
	if inBody {
		style = oauth2.AuthStyleInParams
	}
	if refresh == "" {
		c := clientcredentials.Config{
			ClientID: g.clientID, ClientSecret: g.clientSecret, TokenURL: g.tokenURL,
			Scopes: g.scopes, EndpointParams: g.params, AuthStyle: style,
		}
		return c.Token(ctx)
	}
	c := oauth2.Config{
		ClientID: g.clientID, ClientSecret: g.clientSecret,
		Endpoint: oauth2.Endpoint{TokenURL: g.tokenURL, AuthStyle: style},
	}
	return c.TokenSource(ctx, &oauth2.Token{RefreshToken: refresh}).Token()
}

// refusal returns the endpoint's answer if err is a "no", and not an outage.
func refusal(err error) *oauth2.RetrieveError {
	r, ok := errors.AsType[*oauth2.RetrieveError](err)
	if !ok || r.ErrorCode == "temporarily_unavailable" || r.ErrorCode == "server_error" {
		return nil
	}
	if s := r.Response.StatusCode; s >= 500 || s == http.StatusRequestTimeout || s == http.StatusTooManyRequests {
		return nil
	}
	return r
}

// failure describes an error of ask, without the reply's body or any secret.
func (g *grant) failure(err error, last token, now time.Time) failure {
	f := failure{Message: err.Error(), Refused: refusal(err) != nil, Client: g.fingerprint()}
	if r, ok := errors.AsType[*oauth2.RetrieveError](err); ok {
		f.Message = strings.TrimSpace(fmt.Sprintf("the token endpoint answered %d %s", r.Response.StatusCode, r.ErrorCode))
		if r.ErrorDescription != "" {
			f.Message += ": " + r.ErrorDescription
		}
		if seconds, err := strconv.ParseUint(r.Response.Header.Get("Retry-After"), 10, 31); err == nil {
			f.Until = now.Add(min(time.Duration(seconds)*time.Second, maxAskedWait))
		}
	}
	secrets := g.resolved.Clone()
	secrets.Add(last.Access, last.Refresh)
	f.Message = secrets.String(f.Message)
	f.Message = strings.ToValidUTF8(f.Message[:min(len(f.Message), maxMessage)], "")
	return f
}

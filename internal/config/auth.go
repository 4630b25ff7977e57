package config

import (
	"maps"
	"net/http"
	"slices"
	"strings"

	"github.com/sluice/sluice/internal/config/yamldoc"
)

// readAuth takes the kind from the user alone. A preset only completes it.
func readAuth(l layers) Auth {
	kinds := []string{"bearer", "basic", "api_key", "oauth2"}
	if !l.user.IsSet() || !l.fields(kinds...) {
		return Auth{}
	}
	kind := oneOf(l.user, kinds...)
	switch kind {
	case "bearer":
		return Auth{Bearer: readBearer(l.get(kind))}
	case "basic":
		return Auth{Basic: readBasic(l.get(kind))}
	case "api_key":
		return Auth{APIKey: readAPIKey(l.at(kind))}
	case "oauth2":
		return Auth{OAuth2: readOAuth2(l.at(kind))}
	}
	return Auth{}
}

func readBearer(n yamldoc.Node) string {
	token := secretText(n)
	if strings.HasPrefix(strings.ToLower(token), "bearer ") {
		n.Errorf(`give the token alone: "Bearer " is put before it`)
	}
	return token
}

// readBasic allows an empty password, for APIs that take their key as the user name.
func readBasic(n yamldoc.Node) *Basic {
	n.Fields("username", "password")
	b := &Basic{Username: secretText(n.Require("username"))}
	password := n.Get("password")
	if password.Text() != "" {
		b.Password = secretText(password)
	}
	return b
}

func readAPIKey(l layers) *APIKey {
	k := &APIKey{}
	if l.user.IsText() && l.preset.Written() {
		k.Value = secretText(l.user)
	} else if l.user.IsText() {
		l.user.Errorf(`say where the key goes, as in {header: X-Api-Key, value: "${env:API_KEY}"}`)
		return k
	} else if l.fields("header", "query", "value") {
		k.Value = secretText(l.user.Require("value"))
	} else {
		return k
	}
	place := l.user
	if l.preset.Written() && !place.Get("header").Written() && !place.Get("query").Written() {
		place = l.preset
	}
	oneOf(place, "header", "query")
	k.Query = text(place.Get("query"))
	n := place.Get("header")
	if n.Written() {
		k.Header = requestHeader(n, text(n))
	}
	return k
}

func readOAuth2(l layers) *OAuth2 {
	l.fields("token_url", "client_id", "client_secret", "refresh_token", "scopes", "params", "header", "request_format")
	o := &OAuth2{
		TokenURL:     secretURL(l.get("token_url")),
		ClientID:     secretText(l.user.Require("client_id")),
		ClientSecret: secretText(l.get("client_secret")),
		RefreshToken: secretText(l.get("refresh_token")),
		Scopes:       strings.Fields(strings.Join(texts(l.get("scopes")), " ")),
	}
	o.Header = readTokenHeader(l.get("header"))
	o.RequestFormats = readRequestFormats(l.at("request_format"))
	if o.TokenURL == "" {
		l.user.Require("token_url")
	}
	// A public client has no secret, and so can only refresh.
	if o.ClientSecret == "" && !l.get("refresh_token").Written() {
		l.user.Get("client_secret").Errorf("is required where there is no refresh_token")
	}
	for _, n := range l.get("params").Entries() {
		if o.Params == nil {
			o.Params = map[string]string{}
		}
		o.Params[n.Key()] = secretText(n)
	}
	return o
}

// readTokenHeader returns "" for Authorization, where a token is a bearer token.
func readTokenHeader(n yamldoc.Node) string {
	name := optionalHeader(n)
	if name == "Authorization" {
		return ""
	}
	return name
}

// readRequestFormats keeps the form as a second try after a preset's JSON: the
// user's token_url may be another server than the one that the preset knows.
func readRequestFormats(l layers) []RequestFormat {
	refuseBlank(l.top(), "form or json")
	formats := []RequestFormat{FormRequest, JSONRequest}
	choice, ok := l.top().Choice(string(FormRequest), string(JSONRequest))
	switch {
	case !ok || formats[choice] == FormRequest:
		return nil
	case l.user.Written():
		return []RequestFormat{JSONRequest}
	}
	return []RequestFormat{JSONRequest, FormRequest}
}

// header is the one that carries the credentials, if any does.
func (a *Auth) header() string {
	switch {
	case a.APIKey != nil:
		return a.APIKey.Header
	case a.OAuth2 != nil && a.OAuth2.Header != "":
		return a.OAuth2.Header
	case *a != Auth{}:
		return "Authorization"
	}
	return ""
}

// SecretTexts returns every text that goes into a call's headers or credentials,
// and so may hold a secret reference.
func (a *API) SecretTexts() []string {
	texts := append(slices.Collect(maps.Values(a.Headers)), a.Auth.Bearer)
	b := a.Auth.Basic
	if b != nil {
		texts = append(texts, b.Username, b.Password)
	}
	k := a.Auth.APIKey
	if k != nil {
		texts = append(texts, k.Value)
	}
	o := a.Auth.OAuth2
	if o != nil {
		texts = append(texts, o.TokenURL, o.ClientID, o.ClientSecret, o.RefreshToken)
		texts = slices.AppendSeq(append(texts, o.Scopes...), maps.Values(o.Params))
	}
	slices.Sort(texts)
	return slices.Compact(texts)
}

// connectionHeaders are net/http's to set.
var connectionHeaders = []string{"Host", "Connection", "Content-Length", "Keep-Alive", "Te", "Trailer", "Transfer-Encoding", "Upgrade"}

// requestHeader checks the name of a header to send, and makes it canonical.
func requestHeader(n yamldoc.Node, name string) string {
	checkHeaderName(n, name)
	name = http.CanonicalHeaderKey(name)
	if slices.Contains(connectionHeaders, name) {
		n.Errorf("%s cannot be set: it follows from the url and the request", name)
	}
	return name
}

// optionalHeader reads a header's name, or off or nothing for none.
func optionalHeader(n yamldoc.Node) string {
	if n.IsOff() || n.Text() == "" {
		return ""
	}
	return requestHeader(n, text(n))
}

// readHeaders lets a header without a value remove the preset's.
func readHeaders(l layers) map[string]string {
	headers := map[string]string{}
	for _, layer := range []yamldoc.Node{l.preset, l.user} {
		seen := map[string]bool{}
		for _, n := range layer.Entries() {
			name := requestHeader(n, n.Key())
			if seen[name] {
				n.KeyErrorf("is given twice; letter case does not matter in a header's name")
			}
			seen[name] = true
			_, inherited := headers[name]
			if inherited && !n.IsSet() {
				delete(headers, name)
			} else {
				headers[name] = secretText(n)
			}
		}
	}
	return headers
}

// checkHeaderUses refuses two settings that would write the same header.
func (a *API) checkHeaderUses(n yamldoc.Node) {
	owners := map[string]string{}
	for name := range a.Headers {
		owners[name] = "headers"
	}
	if !n.Get("key_header").Written() {
		delete(owners, a.KeyHeader) // the user's value for a preset's key_header serves jobs with no key
	}
	for _, use := range []struct{ field, header string }{
		{"idempotency", a.Idempotency.Header}, {"key_header", a.KeyHeader}, {"auth", a.Auth.header()},
	} {
		owner, taken := owners[use.header]
		if taken && use.header != "" {
			n.Get(use.field).Errorf("sets the header %s, and so does %s", use.header, owner)
		}
		owners[use.header] = use.field
	}
}

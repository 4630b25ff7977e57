package config

import (
	"maps"
	"slices"
	"strings"

	"github.com/sluice/sluice/internal/config/yamldoc"
)

// readAuth takes the kind of authentication from the user alone. A preset only supplies
// details of that kind, such as the token's URL.
func readAuth(settings layers) Auth {
	kinds := []string{"bearer", "basic", "api_key", "oauth2"}
	if !settings.user.IsSet() || !settings.checkFields(kinds...) {
		return Auth{}
	}
	kind := oneOf(settings.user, kinds...)
	switch kind {
	case "bearer":
		return Auth{Bearer: readBearer(settings.get(kind))}
	case "basic":
		return Auth{Basic: readBasic(settings.get(kind))}
	case "api_key":
		return Auth{APIKey: readAPIKey(settings.field(kind))}
	case "oauth2":
		return Auth{OAuth2: readOAuth2(settings.field(kind))}
	}
	return Auth{}
}

func readBearer(node yamldoc.Node) string {
	token := secretText(node)
	if strings.HasPrefix(strings.ToLower(token), "bearer ") {
		node.Errorf(`give the token alone: "Bearer " is put before it`)
	}
	return token
}

// readBasic allows an empty password, for APIs that take their key as the user name.
func readBasic(node yamldoc.Node) *Basic {
	node.Fields("username", "password")
	basic := &Basic{Username: secretText(node.Require("username"))}
	password := node.Get("password")
	if password.Text() != "" {
		basic.Password = secretText(password)
	}
	return basic
}

// readAPIKey accepts the key alone if a preset says where it goes.
func readAPIKey(settings layers) *APIKey {
	key := &APIKey{}
	switch {
	case settings.user.IsText() && settings.preset.Written():
		key.Value = secretText(settings.user)
	case settings.user.IsText():
		settings.user.Errorf(`say where the key goes, as in {header: X-Api-Key, value: "${env:API_KEY}"}`)
		return key
	default:
		if !settings.checkFields("header", "query", "value") {
			return key
		}
		key.Value = secretText(settings.user.Require("value"))
	}

	placement := settings.user
	userPlacesKey := settings.user.Get("header").Written() || settings.user.Get("query").Written()
	if settings.preset.Written() && !userPlacesKey {
		placement = settings.preset
	}
	oneOf(placement, "header", "query")
	key.Query = text(placement.Get("query"))
	header := placement.Get("header")
	if header.Written() {
		key.Header = requestHeader(header, text(header))
	}
	return key
}

func readOAuth2(settings layers) *OAuth2 {
	settings.checkFields("token_url", "client_id", "client_secret", "refresh_token",
		"scopes", "params", "header", "request_format")
	oauth := &OAuth2{
		TokenURL:       secretURL(settings.get("token_url")),
		ClientID:       secretText(settings.user.Require("client_id")),
		ClientSecret:   secretText(settings.get("client_secret")),
		RefreshToken:   secretText(settings.get("refresh_token")),
		Scopes:         strings.Fields(strings.Join(texts(settings.get("scopes")), " ")),
		Header:         readTokenHeader(settings.get("header")),
		RequestFormats: readRequestFormats(settings.field("request_format")),
	}

	if oauth.TokenURL == "" {
		settings.user.Require("token_url")
	}
	// A public client has no secret, and so can only refresh.
	if oauth.ClientSecret == "" && !settings.get("refresh_token").Written() {
		settings.user.Get("client_secret").Errorf("is required where there is no refresh_token")
	}
	for _, param := range settings.get("params").Entries() {
		if oauth.Params == nil {
			oauth.Params = map[string]string{}
		}
		oauth.Params[param.Key()] = secretText(param)
	}
	return oauth
}

// readTokenHeader returns "" for Authorization, where a token is a bearer token.
func readTokenHeader(node yamldoc.Node) string {
	name := optionalHeader(node)
	if name == "Authorization" {
		return ""
	}
	return name
}

// readRequestFormats keeps the form as a second try after a preset's JSON: the
// user's token_url may be another server than the one that the preset knows.
func readRequestFormats(settings layers) []RequestFormat {
	refuseBlank(settings.effective(), "form or json")
	formats := []RequestFormat{FormRequest, JSONRequest}
	choice, ok := settings.effective().Choice(string(FormRequest), string(JSONRequest))
	switch {
	case !ok || formats[choice] == FormRequest:
		return nil
	case settings.user.Written():
		return []RequestFormat{JSONRequest}
	}
	return []RequestFormat{JSONRequest, FormRequest}
}

// header returns the name of the header that carries the credentials, or "" if none
// does.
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
	basic := a.Auth.Basic
	if basic != nil {
		texts = append(texts, basic.Username, basic.Password)
	}
	apiKey := a.Auth.APIKey
	if apiKey != nil {
		texts = append(texts, apiKey.Value)
	}
	oauth := a.Auth.OAuth2
	if oauth != nil {
		texts = append(texts, oauth.TokenURL, oauth.ClientID, oauth.ClientSecret, oauth.RefreshToken)
		texts = append(texts, oauth.Scopes...)
		texts = slices.AppendSeq(texts, maps.Values(oauth.Params))
	}
	slices.Sort(texts)
	return slices.Compact(texts)
}

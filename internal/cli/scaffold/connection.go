package scaffold

import (
	"errors"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"

	"github.com/sluice/sluice/internal/config"
	"github.com/sluice/sluice/internal/secret"
)

// inSecretsManager matches the references that CloudFormation can resolve in a
// connection. It reads a SecureString from SSM only for a few other resources.
var inSecretsManager = regexp.MustCompile(`^\$\{secretsmanager:([\w/+=.@:-]+)(?:#([\w.-]+))?\}$`)

// secretValue returns what stands in the template for prefix+text, so that the secret
// itself is never written there. That is a dynamic reference to Secrets Manager, or
// else a new parameter of that name.
func (t *template) secretValue(name, prefix, text string) any {
	match := inSecretsManager.FindStringSubmatch(text)
	if match != nil {
		reference := match[1] + ":SecretString"
		jsonKey := match[2]
		if jsonKey != "" {
			reference += ":" + jsonKey
		}
		return prefix + "{{resolve:secretsmanager:" + reference + "}}"
	}

	t.parameters = append(t.parameters, obj(name, obj("Type", "String", "NoEcho", true, "MinLength", 1))...)
	if prefix == "" {
		return ref(name)
	}
	return obj("Fn::Sub", prefix+"${"+name+"}")
}

// value is [template.secretValue] for text that is secret only if it refers to a secret.
func (t *template) value(name, text string) any {
	if secret.Has(text) {
		return t.secretValue(name, "", text)
	}
	return strings.ReplaceAll(text, "$${", "${")
}

var notInName = regexp.MustCompile(`[^A-Za-z0-9]`)

// keyValues lists headers or parameters as a connection takes them. kind starts the
// name of the template's parameter for each one that is secret.
func (t *template) keyValues(kind string, values map[string]string) []object {
	var list []object
	for i, key := range slices.Sorted(maps.Keys(values)) {
		name := fmt.Sprintf("%s%d%s", kind, i+1, notInName.ReplaceAllString(key, ""))
		text := values[key]
		list = append(list, obj("Key", key, "Value", t.value(name, text), "IsValueSecret", secret.Has(text)))
	}
	return list
}

// connection returns the properties of the EventBridge connection: the credentials,
// and the headers and query parameters that go with every call.
func (t *template) connection() (object, error) {
	if hasPerKeyCredentials(t.api) {
		return nil, errors.New("auth: a connection has one set of credentials, and this API has one for each key")
	}
	kind, parameters, err := t.authorization()
	if err != nil {
		return nil, err
	}

	urlQuery := map[string]string{}
	for name, values := range t.api.URL.Query() {
		urlQuery[name] = values[0]
	}
	headers := t.keyValues("Header", t.api.Headers)
	query := t.keyValues("Query", urlQuery)
	apiKey := t.api.Auth.APIKey
	if apiKey != nil && apiKey.Query != "" {
		value := t.secretValue("ApiKey", "", apiKey.Value)
		query = append(query, obj("Key", apiKey.Query, "Value", value, "IsValueSecret", true))
	}

	var everyCall object
	if len(headers) > 0 {
		everyCall = obj("HeaderParameters", headers)
	}
	if len(query) > 0 {
		everyCall = append(everyCall, obj("QueryStringParameters", query)...)
	}
	if everyCall != nil {
		parameters = append(parameters, obj("InvocationHttpParameters", everyCall)...)
	}
	return obj("AuthorizationType", kind, "AuthParameters", parameters), nil
}

func hasPerKeyCredentials(api *config.API) bool {
	auth := api.Auth
	texts := slices.Collect(maps.Values(api.Headers))
	texts = append(texts, auth.Bearer)
	switch {
	case auth.Basic != nil:
		texts = append(texts, auth.Basic.Username, auth.Basic.Password)
	case auth.APIKey != nil:
		texts = append(texts, auth.APIKey.Value)
	case auth.OAuth2 != nil:
		texts = slices.AppendSeq(texts, maps.Values(auth.OAuth2.Params))
		texts = append(texts, auth.OAuth2.ClientID, auth.OAuth2.ClientSecret)
	}
	return slices.ContainsFunc(texts, secret.PerKey)
}

// authorization returns the connection's AuthorizationType and its AuthParameters.
func (t *template) authorization() (kind string, parameters object, err error) {
	inHeader := func(name string, value any) (string, object, error) {
		return "API_KEY", obj("ApiKeyAuthParameters", obj("ApiKeyName", name, "ApiKeyValue", value)), nil
	}
	auth := t.api.Auth
	switch {
	case auth.Bearer != "":
		return inHeader("Authorization", t.secretValue("Token", "Bearer ", auth.Bearer))
	case auth.APIKey != nil && auth.APIKey.Header != "":
		return inHeader(auth.APIKey.Header, t.secretValue("ApiKey", "", auth.APIKey.Value))
	case auth.Basic != nil && auth.Basic.Password == "":
		return "", nil, errors.New("auth.basic: a connection needs a password")
	case auth.Basic != nil:
		// Some providers take the key as the user's name, so that is secret too.
		return "BASIC", obj("BasicAuthParameters", obj(
			"Username", t.secretValue("Username", "", auth.Basic.Username),
			"Password", t.secretValue("Password", "", auth.Basic.Password),
		)), nil
	case auth.OAuth2 != nil:
		return t.oauth(auth.OAuth2)
	}
	return inHeader("X-Sent-By", "eventbridge") // a connection must send something
}

func (t *template) oauth(o *config.OAuth2) (kind string, parameters object, err error) {
	if o.RefreshToken != "" {
		return "", nil, errors.New("auth.oauth2.refresh_token: a connection knows only the client credentials grant")
	}
	if o.Header != "" {
		return "", nil, errors.New("auth.oauth2.header: a connection sends its token only in Authorization")
	}
	if len(o.RequestFormats) > 0 && !slices.Contains(o.RequestFormats, config.FormRequest) {
		return "", nil, errors.New("auth.oauth2.request_format: the template asks for its token only with a form")
	}

	form := map[string]string{"grant_type": "client_credentials"}
	maps.Copy(form, o.Params)
	if len(o.Scopes) > 0 {
		form["scope"] = strings.Join(o.Scopes, " ")
	}
	return "OAUTH_CLIENT_CREDENTIALS", obj("OAuthParameters", obj(
		"AuthorizationEndpoint", t.value("TokenUrl", o.TokenURL),
		"HttpMethod", "POST",
		"ClientParameters", obj(
			"ClientID", t.value("ClientId", o.ClientID),
			"ClientSecret", t.secretValue("ClientSecret", "", o.ClientSecret),
		),
		"OAuthHttpParameters", obj("BodyParameters", t.keyValues("TokenField", form)),
	)), nil
}

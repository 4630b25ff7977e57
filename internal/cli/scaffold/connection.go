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

// secretValue returns what stands in the template for text, which is never text
// itself: a dynamic reference, or a new parameter with a name.
func (t *template) secretValue(name, prefix, text string) any {
	m := inSecretsManager.FindStringSubmatch(text)
	if m != nil {
		return prefix + "{{resolve:secretsmanager:" + strings.TrimSuffix(m[1]+":SecretString:"+m[2], ":") + "}}"
	}
	t.parameters = append(t.parameters, obj(name, obj("Type", "String", "NoEcho", true, "MinLength", 1))...)
	if prefix == "" {
		return ref(name)
	}
	return obj("Fn::Sub", prefix+"${"+name+"}")
}

// value is for text that is secret only if it holds a reference.
func (t *template) value(name, text string) any {
	if secret.Has(text) {
		return t.secretValue(name, "", text)
	}
	return strings.ReplaceAll(text, "$${", "${")
}

var notInName = regexp.MustCompile(`[^A-Za-z0-9]`)

// pairs lists headers or parameters. kind starts the name of each secret's parameter.
func (t *template) pairs(kind string, values map[string]string) (list []object) {
	for i, key := range slices.Sorted(maps.Keys(values)) {
		name := fmt.Sprintf("%s%d%s", kind, i+1, notInName.ReplaceAllString(key, ""))
		list = append(list, obj("Key", key, "Value", t.value(name, values[key]), "IsValueSecret", secret.Has(values[key])))
	}
	return list
}

func (t *template) connection() (object, error) {
	if err := oneForAllKeys(t.api); err != nil {
		return nil, err
	}
	kind, parameters, err := t.authorization()
	if err != nil {
		return nil, err
	}
	fixed := map[string]string{}
	for name, values := range t.api.URL.Query() {
		fixed[name] = values[0]
	}
	headers := t.pairs("Header", t.api.Headers)
	query := t.pairs("Query", fixed)
	key := t.api.Auth.APIKey
	if key != nil && key.Query != "" {
		query = append(query, obj("Key", key.Query, "Value", t.secretValue("ApiKey", "", key.Value), "IsValueSecret", true))
	}
	var each object
	if len(headers) > 0 {
		each = obj("HeaderParameters", headers)
	}
	if len(query) > 0 {
		each = append(each, obj("QueryStringParameters", query)...)
	}
	if each != nil {
		parameters = append(parameters, obj("InvocationHttpParameters", each)...)
	}
	return obj("AuthorizationType", kind, "AuthParameters", parameters), nil
}

func oneForAllKeys(api *config.API) error {
	auth := api.Auth
	texts := append(slices.Collect(maps.Values(api.Headers)), auth.Bearer)
	switch {
	case auth.Basic != nil:
		texts = append(texts, auth.Basic.Username, auth.Basic.Password)
	case auth.APIKey != nil:
		texts = append(texts, auth.APIKey.Value)
	case auth.OAuth2 != nil:
		texts = append(slices.AppendSeq(texts, maps.Values(auth.OAuth2.Params)), auth.OAuth2.ClientID, auth.OAuth2.ClientSecret)
	}
	if slices.ContainsFunc(texts, secret.PerKey) {
		return errors.New("auth: a connection has one set of credentials, and this API has one for each key")
	}
	return nil
}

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
			"Username", t.secretValue("Username", "", auth.Basic.Username), "Password", t.secretValue("Password", "", auth.Basic.Password),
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
		"AuthorizationEndpoint", t.value("TokenUrl", o.TokenURL), "HttpMethod", "POST",
		"ClientParameters", obj("ClientID", t.value("ClientId", o.ClientID), "ClientSecret", t.secretValue("ClientSecret", "", o.ClientSecret)),
		"OAuthHttpParameters", obj("BodyParameters", t.pairs("TokenField", form)),
	)), nil
}

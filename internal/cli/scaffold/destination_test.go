package scaffold_test

import (
	"strings"
	"testing"

	"github.com/goccy/go-yaml"
	"github.com/tidwall/gjson"

	"github.com/sluice/sluice/internal/cli/scaffold"
	"github.com/sluice/sluice/internal/config"
)

func template(t *testing.T, settings string) ([]byte, []string, error) {
	t.Helper()
	c, err := config.Parse("sluice.yaml", []byte("apis:\n  books: {"+settings+"}\n"))
	if err != nil {
		t.Fatal(err)
	}
	return scaffold.DestinationTemplate(c.APIs["books"])
}

func read(t *testing.T, text []byte) gjson.Result {
	t.Helper()
	data, err := yaml.YAMLToJSON(text)
	if err != nil {
		t.Fatal(err)
	}
	return gjson.ParseBytes(data)
}

const (
	site   = "url: 'https://api.example.com/v2', "
	simple = site + "limits: [5/second], timeout: 5s, "
	oauth  = "oauth2: {token_url: 'https://id.example.com/token', client_id: me, "
)

// auths has settings, and what their template must hold.
var auths = map[string][2]string{
	"none":   {simple + "key_header: X-Tenant", "$.detail.key"},
	"bearer": {simple + `auth: {bearer: "${env:TOKEN}"}`, "Bearer ${Token}"},
	"stored": {simple + `auth: {bearer: "${secretsmanager:sluice/books#token}"}`, "Bearer {{resolve:secretsmanager:sluice/books:SecretString:token}}"},
	"basic":  {simple + `auth: {basic: {username: hunter2, password: "${ssm:/books}"}}`, "Ref: Password"},
	"header": {simple + `auth: {api_key: {header: X-Key, value: hunter2}}, headers: {Accept: "a: #b", X-Sig: "v1 ${env:S}"}`, "Ref: Header2XSig"},
	"query":  {simple + `auth: {api_key: {query: key, value: "${secretsmanager:books}"}}`, "{{resolve:secretsmanager:books:SecretString}}"},
	"oauth":  {simple + "auth: {" + oauth + "client_secret: hunter2, scopes: [a, b], params: {audience: books}}}", "Value: a b"},
}

func TestSecretsStayOutOfTheTemplate(t *testing.T) {
	for name, c := range auths {
		text, unenforced, err := template(t, c[0])
		if err != nil || len(unenforced) > 0 || !strings.Contains(string(text), c[1]) {
			t.Fatalf("%s: %v, %q, want %s in\n%s", name, err, unenforced, c[1], text)
		}
		if strings.Contains(string(text), "hunter2") || strings.Contains(string(text), "${env") {
			t.Errorf("%s:\n%s", name, text)
		}
		for parameter, p := range read(t, text).Get("Parameters").Map() {
			if p.Get("NoEcho").Bool() == p.Get("Default").Exists() {
				t.Errorf("%s: the parameter %s is %s", name, parameter, p)
			}
		}
	}
}

func TestTheRateAndWhatItMisses(t *testing.T) {
	for _, c := range []struct {
		settings   string
		rate       int64
		unenforced []string
	}{
		{"limits: [60/minute, 5000/day], concurrency: 3", 1, []string{"5000/day", "concurrency 3", "timeout 10s"}},
		{"limits: [100/second, {rate: 150/minute, scope: api}], timeout: 5s", 2, nil},
		{"limits: [10000/second], timeout: 5s", 300, nil},
		{"limits: [9/second, {rate: 20/minute, match: {path: /a}}, {rate: 99/second, counts: cost}], timeout: 5s, keys: {big: {limits: [1/second]}}",
			9, []string{"20/minute", "counts only calls", `"big"`}},
	} {
		text, unenforced, err := template(t, site+c.settings)
		if err != nil || len(unenforced) != len(c.unenforced) {
			t.Fatalf("%s: %q, %v", c.settings, unenforced, err)
		}
		if rate := read(t, text).Get("Resources.Destination.Properties.InvocationRateLimitPerSecond").Int(); rate != c.rate {
			t.Errorf("%s: the rate is %d, want %d", c.settings, rate, c.rate)
		}
		for _, want := range c.unenforced {
			if !strings.Contains(strings.Join(unenforced, "\n"), want) {
				t.Errorf("%s: %q lacks %q", c.settings, unenforced, want)
			}
		}
	}
}

func TestWhatADestinationCannotDo(t *testing.T) {
	for settings, want := range map[string]string{
		"url: 'http://127.0.0.1:1', limits: [1/second]":                               "apis.books.url",
		simple + `auth: {bearer: "${ssm:/tenants/{key}}"}`:                            "one for each key",
		simple + "auth: {" + oauth + `client_secret: s, refresh_token: "${ssm:/r}"}}`: "apis.books.auth.oauth2.refresh_token",
		simple + "auth: {" + oauth + `client_secret: s, header: X-Token}}`:            "apis.books.auth.oauth2.header",
		simple + "auth: {" + oauth + `client_secret: s, request_format: json}}`:       "apis.books.auth.oauth2.request_format",
	} {
		if _, _, err := template(t, settings); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: %v, want %q", settings, err, want)
		}
	}
}

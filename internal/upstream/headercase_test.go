package upstream

import (
	"bytes"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"testing"

	"github.com/sluice/sluice/internal/config"
	"github.com/sluice/sluice/internal/job"
	"github.com/sluice/sluice/internal/secret"
)

func TestHeadersAreWrittenAsSpelled(t *testing.T) {
	const oauth2 = "token_url: 'https://id.test/token', client_id: a, client_secret: b"
	for _, test := range []struct {
		settings, jobHeaders string
		// want has the only line for each of its headers.
		want []string
	}{
		{"auth: {api_key: {header: X-API-KEY, value: k}}", `"x-api-key": "job"`, []string{"X-API-KEY: k"}},
		{"auth: {oauth2: {" + oauth2 + ", header: x-token}}", `"X-TOKEN": "job"`, []string{"x-token: planted-access"}},
		{"key_header: tenantID, idempotency: {header: X-ONCE}", ``, []string{"tenantID: t1", "X-ONCE: once"}},
		{"headers: {user-agent: mine, content-type: a/b}", ``, []string{"user-agent: mine", "content-type: a/b"}},
		{"headers: {X-Version: '2', ACCEPT: a/b}", `"x-version": "1", "accept": "c/d"`, []string{"X-Version: 2", "ACCEPT: c/d"}},
		{"headers: {accept-encoding: br}", ``, []string{"accept-encoding: gzip"}},
		{"preset: notion, headers: {notion-version: '1'}", ``, []string{"notion-version: 1"}},
		{"preset: anthropic, auth: {api_key: {header: x-api-key, value: k}}", ``, []string{"x-api-key: k"}},
		{
			"timeout: 5s", `"SOAPAction": "a", "USER-AGENT": "b", "content-type": "c/d", "idempotency-key": "e"`,
			[]string{"SOAPAction: a", "USER-AGENT: b", "content-type: c/d", "idempotency-key: e"},
		},
	} {
		var wire bytes.Buffer
		c := fakeClient(t, func(w http.ResponseWriter, r *http.Request) {
			if r.URL.Path == "/token" {
				fmt.Fprint(w, `{"access_token": "planted-access"}`)
			} else if err := r.Write(&wire); err != nil {
				t.Error(err)
			}
		})
		send(t, c, parsedCall(t, test.settings, test.jobHeaders))
		for _, want := range test.want {
			name, _, _ := strings.Cut(want, ":")
			got := slices.DeleteFunc(strings.Split(wire.String(), "\r\n"), func(line string) bool {
				return !strings.HasPrefix(strings.ToLower(line), strings.ToLower(name)+":")
			})
			if !slices.Equal(got, []string{want}) {
				t.Errorf("%s and {%s}: sent %q, want %q", test.settings, test.jobHeaders, got, want)
			}
		}
	}
}

func TestARespelledSecretIsStillMaskedInAnEcho(t *testing.T) {
	c := fakeClient(t, func(w http.ResponseWriter, _ *http.Request) { w.Header().Set("X-Key", "k") })
	r := send(t, c, parsedCall(t, "auth: {api_key: {header: x-KEY, value: k}}", ""))
	if got := r.Header.Get("X-Key"); got != secret.Mask {
		t.Errorf("got %q", got)
	}
}

func parsedCall(t *testing.T, settings, jobHeaders string) Call {
	t.Helper()
	c, err := config.Parse("f", []byte("apis: {a: {url: 'https://api.test', limits: [1/s], "+settings+"}}"))
	if err != nil {
		t.Fatal(err)
	}
	j, err := job.Parse([]byte(`{"path": "/a", "key": "t1", "body": "text", "headers": {` + jobHeaders + `}}`))
	if err != nil {
		t.Fatal(err)
	}
	return Call{API: c.APIs["a"], Job: &j, IdempotencyKey: "once"}
}

package upstream

import (
	"bytes"
	"cmp"
	"compress/gzip"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"net/url"
	"reflect"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/sluice/sluice/internal/config"
	"github.com/sluice/sluice/internal/job"
	"github.com/sluice/sluice/internal/secret"
)

// A fake is a Conn without a network.
type fake http.HandlerFunc

func (fake) Close() error { return nil }

func (f fake) RoundTrip(req *http.Request) (*http.Response, error) {
	out := httptest.NewRecorder()
	f(out, req)
	return out.Result(), req.Context().Err()
}

func fakeClient(t *testing.T, f fake) *Client {
	c := New(Options{Connect: func(context.Context, *url.URL) (Conn, error) { return f, nil }})
	t.Cleanup(c.Close)
	return c
}

func newCall(t testing.TB, base string) Call {
	u, err := url.Parse(base + "/v2")
	if err != nil {
		t.Fatal(err)
	}
	return Call{
		API:            &config.API{URL: u, Timeout: time.Minute, Idempotency: config.Idempotency{Header: "idempotency-key"}},
		Job:            &job.Job{ID: "1", Key: "t1", Method: http.MethodPost, Path: "/a", Body: []byte(`{"n": 1.50}`), Kind: job.JSONBody},
		IdempotencyKey: "once",
	}
}

func prepare(t testing.TB, c *Client, call Call) *Exchange {
	t.Helper()
	e, err := c.Prepare(t.Context(), call)
	if err != nil {
		t.Fatal(err)
	}
	return e
}

func send(t testing.TB, c *Client, call Call) Reply {
	t.Helper()
	r := prepare(t, c, call).Send(t.Context())
	kept := r
	r.Release()
	return kept
}

func TestHeaders(t *testing.T) {
	var got http.Header
	c := fakeClient(t, func(_ http.ResponseWriter, r *http.Request) { got = r.Header })
	call := newCall(t, "https://api.test")
	call.Traceparent = "ours"
	call.API.KeyHeader = "X-Tenant"
	call.API.Auth.Basic = &config.Basic{Username: "u", Password: "p"}
	call.API.Headers = map[string]string{"accept": "application/json", "X-Version": "2"}
	want := http.Header{
		"Accept": {"application/json"}, "Accept-Encoding": {"gzip"}, "Authorization": {"Basic dTpw"},
		"Content-Type": {"application/json"}, "Idempotency-Key": {"once"}, "Traceparent": {"ours"},
		"User-Agent": {"sluice"}, "X-Tenant": {"t1"}, "X-Version": {"2"},
	}
	send(t, c, call)
	if !reflect.DeepEqual(got, want) {
		t.Errorf("got  %v\nwant %v", got, want)
	}

	call.Job.Headers = map[string]string{}
	for _, name := range []string{"accept", "content-type", "idempotency-key", "traceparent", "user-agent", "x-extra"} {
		call.Job.Headers[name] = "job"
		want.Set(name, "job")
	}
	for _, name := range []string{"authorization", "x-tenant", "x_tenant", "x-version", "host", "upgrade", "accept-encoding"} {
		call.Job.Headers[name] = "loses"
	}
	send(t, c, call)
	if !reflect.DeepEqual(got, want) {
		t.Errorf("got  %v\nwant %v", got, want)
	}

	call.Job = &job.Job{Method: http.MethodGet, Path: "/a", Headers: map[string]string{"X-Tenant": "t2"}}
	send(t, c, call)
	if got["X-Tenant"] != nil || got["Content-Type"] != nil || got.Get("Idempotency-Key") != "once" {
		t.Errorf("a GET without a key sent %v", got)
	}
}

func TestPrepareSaysWhoseFaultItIs(t *testing.T) {
	refused := errors.New("connection refused")
	c := New(Options{
		Connect: func(context.Context, *url.URL) (Conn, error) { return nil, refused },
		Secrets: secret.NewResolver(map[string]secret.Source{
			secret.SSM: func(context.Context, string) (string, error) { return "", errors.New("throttled") },
		}, nil),
	})
	defer c.Close()
	for name, test := range map[string]struct {
		change func(*Call)
		want   error
	}{
		"no connection":  {func(*Call) {}, nil},
		"no endpoint":    {func(c *Call) { c.API.Auth.OAuth2 = &config.OAuth2{TokenURL: "https://id.test", ClientID: "a"} }, nil},
		"missing secret": {func(c *Call) { c.API.Auth.Bearer = "${env:SLUICE_TEST_UNSET}" }, ErrCredentials},
		"source is down": {func(c *Call) { c.API.Auth.Bearer = "${ssm:/a}" }, ErrUnavailable},
		"steering key": {func(c *Call) {
			c.API.Auth.Bearer = "${ssm:/a/{key}}"
			c.Job.Key = "../b"
		}, ErrBadJob},
		"key with break": {func(c *Call) {
			c.API.KeyHeader = "X-Tenant"
			c.Job.Key = "a\r\nb"
		}, ErrBadJob},
		"foreign hop": {func(c *Call) { c.Hop = &Hop{Method: http.MethodGet, URL: "https://other.test/v2"} }, ErrBadJob},
	} {
		call := newCall(t, "https://api.test")
		test.change(&call)
		_, err := c.Prepare(t.Context(), call)
		for _, kind := range []error{ErrCredentials, ErrUnavailable, ErrBadJob} {
			if err == nil || errors.Is(err, kind) != errors.Is(test.want, kind) {
				t.Errorf("%s: %v", name, err)
			}
		}
	}
}

func TestRedirects(t *testing.T) {
	const next = "https://api.test/v2/b"
	for _, test := range []struct {
		method   string
		status   int
		location string
		want     *Hop
	}{
		{"POST", 307, "b#top", &Hop{"POST", next, true}},
		{"POST", 301, "/v2/b", &Hop{"POST", next, true}},
		{"GET", 302, "/v2/b", &Hop{"GET", next, true}},
		{"POST", 302, "/v2/b", nil},
		{"HEAD", 303, next, &Hop{"HEAD", next, false}},
		{"PUT", 301, next, &Hop{"PUT", next, true}},
		{"PUT", 303, next, &Hop{"GET", next, false}},
		{"POST", 308, "b?key=planted-key&v=1&page=2", &Hop{"POST", next + "?page=2", true}},
		{"POST", 308, "b?other=planted%2Dkey", nil},
		{"POST", 307, "https://other.test/v2/b", nil},
		{"POST", 307, "http://api.test/v2/b", nil},
		{"POST", 307, "/v2/../admin", nil},
		{"POST", 307, "", nil},
		{"POST", 201, next, nil},
	} {
		var last *http.Request
		c := fakeClient(t, func(w http.ResponseWriter, r *http.Request) {
			last = r
			w.Header().Set("Location", test.location)
			w.WriteHeader(test.status)
		})
		call := newCall(t, "https://api.test")
		call.API.URL.RawQuery = "v=1"
		call.Job.Method = test.method
		call.Job.Path = "/a?key=mine"
		call.API.Auth.APIKey = &config.APIKey{Query: "key", Value: "planted-key"}
		call.Hop = send(t, c, call).Redirect
		if !reflect.DeepEqual(call.Hop, test.want) {
			t.Errorf("%v: got %v", test, call.Hop)
		}
		if call.Hop != nil {
			send(t, c, call)
			if last.Method != call.Hop.Method || last.URL.Path != "/v2/b" || (last.ContentLength > 0) != call.Hop.KeepBody {
				t.Errorf("%v: followed as %s %s with %d bytes", test, last.Method, last.URL, last.ContentLength)
			}
		}
		if q := last.URL.Query(); fmt.Sprint(q["key"], q["v"]) != "[planted-key] [1]" {
			t.Errorf("%v: query %v", test, q)
		}
	}
}

func TestPlantedSecretsAreNotEchoed(t *testing.T) {
	const planted = `planted/"s3<ret+ é`
	t.Setenv("SLUICE_TEST_SECRET", planted)
	const ref = "${env:SLUICE_TEST_SECRET}"
	for name, auth := range map[string]config.Auth{
		"header alone": {},
		"bearer":       {Bearer: "planted-literal"},
		"basic":        {Basic: &config.Basic{Username: "user", Password: "planted-password"}},
		"key as user":  {Basic: &config.Basic{Username: "planted-user"}},
		"key header":   {APIKey: &config.APIKey{Header: "X-Key", Value: "planted-key"}},
		"key query":    {APIKey: &config.APIKey{Query: "key", Value: "planted/key +"}},
		"oauth2":       {OAuth2: &config.OAuth2{TokenURL: "https://id.test/token", ClientID: "user", ClientSecret: "planted-client", RefreshToken: "planted-seed"}},
	} {
		var seen []string // all that the provider knows
		c := fakeClient(t, func(w http.ResponseWriter, r *http.Request) {
			user, password, _ := r.BasicAuth()
			seen = append(seen, user, password, r.URL.String(), fmt.Sprint(r.Header), r.FormValue("refresh_token"), r.FormValue("key"))
			if r.URL.Path == "/token" {
				seen = append(seen, "planted-refresh")
				w.Header().Set("Content-Type", "application/json")
				fmt.Fprint(w, `{"access_token": "planted-access", "refresh_token": "planted-refresh"}`)
				return
			}
			w.Header()["X-Seen"] = append([]string{url.QueryEscape(planted)}, seen...)
			w.Header().Set("Content-Encoding", "gzip")
			zip := gzip.NewWriter(w)
			defer zip.Close()
			_ = json.NewEncoder(zip).Encode(seen)
		})
		call := newCall(t, "https://api.test")
		call.API.Auth = auth
		call.API.Headers = map[string]string{"X-Extra": "Key " + ref}
		r := send(t, c, call)
		all := fmt.Sprintf("%v %s", r.Header, r.Body)
		if strings.Contains(all, "planted") || strings.Contains(all, "ret+") || strings.Count(all, "Basic ") != strings.Count(all, "Basic "+secret.Mask) {
			t.Errorf("%s leaks: %s", name, all)
		}
		if !json.Valid(r.Body) || !bytes.Contains(r.Body, []byte("Key "+secret.Mask)) {
			t.Errorf("%s: body %s, error %v", name, r.Body, r.Err)
		}
	}
}

func TestAShortSecretDoesNotCorruptTheReply(t *testing.T) {
	c := fakeClient(t, func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Authorization", r.Header.Get("Authorization"))
		fmt.Fprintf(w, `{"id": 1, "paid": true, "got": %q}`, r.Header.Get("Authorization"))
	})
	call := newCall(t, "https://api.test")
	call.API.Auth.Bearer = "id"
	r := send(t, c, call)
	if string(r.Body) != `{"id": 1, "paid": true, "got": "[redacted]"}` || r.Header.Get("Authorization") != secret.Mask {
		t.Errorf("%v %s", r.Header, r.Body)
	}
}

func TestBodiesAreCutAtTheLimit(t *testing.T) {
	const planted = "planted-0123456789-0123456789"
	for _, test := range []struct {
		name, body string
		zipped     bool
		truncated  bool
	}{
		{name: "at the limit", body: strings.Repeat("a", maxBody)},
		{name: "one more", body: strings.Repeat("a", maxBody+1), truncated: true},
		{name: "zipped", body: strings.Repeat("a", maxRead+1), zipped: true, truncated: true},
		{name: "secret across the cut", body: strings.Repeat("a", maxBody-10) + planted + "bb", truncated: true},
		{name: "secret across the last read", body: strings.Repeat(planted, 5000) + strings.Repeat("a", maxRead-5000*len(planted)-10) + planted, truncated: true},
	} {
		call := newCall(t, "https://api.test")
		call.API.Auth.Bearer = planted
		r := send(t, fakeClient(t, func(w http.ResponseWriter, _ *http.Request) {
			if !test.zipped {
				fmt.Fprint(w, test.body)
				return
			}
			w.Header().Set("Content-Encoding", "gzip")
			zip, _ := gzip.NewWriterLevel(w, gzip.BestSpeed)
			defer zip.Close()
			fmt.Fprint(zip, test.body)
		}), call)
		if r.Err != nil || r.Truncated() != test.truncated || len(r.Body) > maxBody || len(r.Body) < maxBody*9/10 || bytes.Contains(r.Body, []byte("plant")) {
			t.Errorf("%s: %d bytes, truncated %v, %v", test.name, len(r.Body), r.Truncated(), r.Err)
		}
	}
}

func TestTimeout(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := fakeClient(t, func(_ http.ResponseWriter, r *http.Request) { <-r.Context().Done() })
		call := newCall(t, "https://api.test")
		e := prepare(t, c, call)
		time.Sleep(time.Hour) // waiting for a permit is not part of it
		start := time.Now()
		r := e.Send(t.Context())
		if !r.Sent || !r.TimedOut || !errors.Is(r.Err, context.DeadlineExceeded) || time.Since(start) != call.API.Timeout {
			t.Errorf("%+v after %v", r, time.Since(start))
		}
		if again := e.Send(t.Context()); again.Sent || again.Err == nil {
			t.Errorf("sent twice: %+v", again)
		}
		ctx, cancel := context.WithCancel(t.Context())
		cancel()
		if r := prepare(t, c, call).Send(ctx); r.Sent || r.Err == nil {
			t.Errorf("sent after cancellation: %+v", r)
		}
	})
}

func TestAJobThatAloneIsRefusedRunsOutOfFreeTries(t *testing.T) {
	synctest.Test(t, refuseOneJobAlone)
}

func refuseOneJobAlone(t *testing.T) {
	tokens := 0
	c := fakeClient(t, func(w http.ResponseWriter, r *http.Request) {
		switch r.URL.Path {
		case "/token":
			tokens++
			fmt.Fprintf(w, "access_token=access-token-%d&expires_in=60", tokens)
		case "/v2/forbidden":
			w.WriteHeader(http.StatusUnauthorized)
		}
	})
	good := newCall(t, "https://api.test")
	good.API.Auth.OAuth2 = &config.OAuth2{TokenURL: "https://id.test/token", ClientID: "a", ClientSecret: "b"}
	bad := good
	bad.Job = &job.Job{ID: "2", Method: http.MethodGet, Path: "/forbidden"}
	for i := range 2 * maxRenewals {
		ok := send(t, c, good)
		refused := send(t, c, bad)
		if ok.Status != http.StatusOK || refused.Renewed != (i < maxRenewals) {
			t.Fatalf("round %d: status %d, renewed %v, %v", i, ok.Status, refused.Renewed, cmp.Or(ok.Err, refused.Err))
		}
	}
}

package upstream

import (
	"context"
	"crypto/x509"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"net/url"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/sluice/sluice/internal/config"
	"github.com/sluice/sluice/internal/job"
)

// A server counts its connections and requests.
type server struct {
	*httptest.Server
	conns, requests atomic.Int64
}

func newServer(t testing.TB, start func(*httptest.Server), h http.HandlerFunc) *server {
	s := new(server)
	s.Server = httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		s.requests.Add(1)
		h(w, r)
	}))
	s.Config.ConnState = func(_ net.Conn, state http.ConnState) {
		if state == http.StateNew {
			s.conns.Add(1)
		}
	}
	start(s.Server)
	t.Cleanup(s.Close)
	return s
}

var (
	plain  = (*httptest.Server).Start
	secure = (*httptest.Server).StartTLS
)

// client returns a Client that trusts s, on a clock that only the test moves.
func (s *server) client(t testing.TB) (*Client, *time.Time) {
	now := time.Now()
	c := New(Options{Now: func() time.Time { return now }})
	if cert := s.Certificate(); cert != nil {
		c.pool.tls.RootCAs = x509.NewCertPool()
		c.pool.tls.RootCAs.AddCert(cert)
	}
	t.Cleanup(c.Close)
	return c, &now
}

func answer(w http.ResponseWriter, r *http.Request) {
	_, _ = io.Copy(io.Discard, r.Body)
	if strings.HasSuffix(r.URL.Path, "/drop") {
		panic(http.ErrAbortHandler)
	}
	fmt.Fprint(w, `{"ok": true}`)
}

func TestADroppedReusedConnectionCausesNoSecondRequest(t *testing.T) {
	for _, start := range []func(*httptest.Server){plain, secure} {
		for _, method := range []string{http.MethodGet, http.MethodPost, http.MethodDelete} {
			s := newServer(t, start, answer)
			c, _ := s.client(t)
			call := newCall(t, s.URL)
			send(t, c, call)
			call.Job = &job.Job{Method: method, Path: "/drop"}
			r := send(t, c, call)
			if r.Err == nil || !r.Sent || r.TimedOut || s.requests.Load() != 2 || s.conns.Load() != 1 {
				t.Errorf("%s %s: %+v; %d requests on %d connections", method, s.URL, r, s.requests.Load(), s.conns.Load())
			}
		}
	}
}

// This shows that the test above would catch a resend.
func TestTheStandardClientDoesResend(t *testing.T) {
	s := newServer(t, plain, answer)
	for _, path := range []string{"/a", "/drop"} {
		if resp, err := s.Client().Get(s.URL + path); err == nil {
			_, _ = io.Copy(io.Discard, resp.Body)
			resp.Body.Close()
		}
	}
	if n := s.requests.Load(); n != 3 {
		t.Errorf("%d requests", n)
	}
}

func TestARedirectIsNotFollowed(t *testing.T) {
	s := newServer(t, plain, func(w http.ResponseWriter, r *http.Request) {
		http.Redirect(w, r, "/v2/b", http.StatusTemporaryRedirect)
	})
	c, _ := s.client(t)
	call := newCall(t, s.URL)
	if r := send(t, c, call); r.Redirect == nil || s.requests.Load() != 1 {
		t.Errorf("%+v after %d requests", r, s.requests.Load())
	}
	call.API.Auth.OAuth2 = &config.OAuth2{TokenURL: s.URL + "/token", ClientID: "a"}
	if _, err := c.Prepare(t.Context(), call); !errors.Is(err, ErrCredentials) || s.requests.Load() != 2 {
		t.Errorf("%v after %d requests", err, s.requests.Load())
	}
}

func TestConnectionsAreReusedUntilIdleByTheWallClock(t *testing.T) {
	s := newServer(t, secure, answer)
	c, now := s.client(t)
	call := newCall(t, s.URL)
	prepare(t, c, call).Abandon()
	for i, step := range []struct {
		wait  time.Duration
		conns int64
	}{{0, 1}, {maxIdleTime - 1, 1}, {maxIdleTime - 1, 1}, {maxIdleTime, 2}, {-time.Hour, 3}} {
		*now = now.Add(step.wait)
		if r := send(t, c, call); r.Status != http.StatusOK || s.conns.Load() != step.conns {
			t.Fatalf("step %d: %+v on connection %d", i, r, s.conns.Load())
		}
	}
}

func TestDeadConnectionsAreNoticed(t *testing.T) {
	s := newServer(t, secure, answer)
	c, _ := s.client(t)
	call := newCall(t, s.URL)
	prepared := prepare(t, c, call)
	idle := prepare(t, c, call)
	dead := make(chan struct{}, 8)
	for _, e := range []*Exchange{prepared, idle} {
		e.conn.(*netConn).conn.SetStateHook(func(cc *http.ClientConn) {
			if cc.Err() != nil {
				dead <- struct{}{}
			}
		})
	}
	idle.Send(t.Context())
	s.CloseClientConnections()
	<-dead
	<-dead
	if r := prepared.Send(t.Context()); r.Sent || !errors.Is(r.Err, ErrNotSent) {
		t.Errorf("on a connection that died while held: %+v", r)
	}
	if r := send(t, c, call); r.Status != http.StatusOK || s.requests.Load() != 2 {
		t.Errorf("after one died while idle: %+v, %d requests", r, s.requests.Load())
	}
}

func TestThePoolIsBounded(t *testing.T) {
	s := newServer(t, plain, answer)
	c, _ := s.client(t)
	var prepared []*Exchange
	for range maxIdle + 3 {
		prepared = append(prepared, prepare(t, c, newCall(t, s.URL)))
	}
	for _, e := range prepared {
		e.Abandon()
	}
	if n := len(c.pool.idle); n != maxIdle {
		t.Errorf("%d idle connections", n)
	}
}

func TestABodyThatStallsIsGivenUpWithItsConnection(t *testing.T) {
	s := newServer(t, plain, func(w http.ResponseWriter, r *http.Request) {
		answer(w, r)
		w.(http.Flusher).Flush()
		<-r.Context().Done()
	})
	c, _ := s.client(t)
	e := prepare(t, c, newCall(t, s.URL))
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	e.conn = afterHeaders{e.conn, cancel}
	if r := e.Send(ctx); r.Status != http.StatusOK || r.Err == nil || len(r.Body) != 0 || !r.TimedOut || len(c.pool.idle) != 0 {
		t.Errorf("%+v, with %d idle connections", r, len(c.pool.idle))
	}
}

type afterHeaders struct {
	Conn
	then func()
}

func (c afterHeaders) RoundTrip(req *http.Request) (*http.Response, error) {
	defer c.then()
	return c.Conn.RoundTrip(req)
}

func TestAGarbledReplyLeaksNoSecret(t *testing.T) {
	s := newServer(t, plain, func(w http.ResponseWriter, r *http.Request) {
		_, _ = io.Copy(io.Discard, r.Body)
		conn, _, _ := w.(http.Hijacker).Hijack()
		defer conn.Close()
		fmt.Fprintf(conn, "%s\r\n\r\n", r.RequestURI)
	})
	c, _ := s.client(t)
	call := newCall(t, s.URL)
	call.API.Auth.APIKey = &config.APIKey{Query: "key", Value: "planted/key"}
	if r := send(t, c, call); r.Err == nil || !strings.Contains(r.Err.Error(), "key=[redacted]") {
		t.Errorf("%+v", r)
	}
}

func TestProxies(t *testing.T) {
	for _, start := range []func(*httptest.Server){plain, secure} {
		api := newServer(t, start, answer)
		call := newCall(t, api.URL)
		proxy := newServer(t, plain, func(w http.ResponseWriter, r *http.Request) {
			if r.Header.Get("Proxy-Authorization") != "Basic dTpw" || r.URL.Host != call.API.URL.Host {
				t.Errorf("the proxy got %s %s %v", r.Method, r.URL, r.Header)
			}
			if r.Method != http.MethodConnect {
				answer(w, r)
				return
			}
			far, err := net.Dial("tcp", call.API.URL.Host)
			if err != nil {
				t.Error(err)
				return
			}
			defer far.Close()
			near, _, _ := w.(http.Hijacker).Hijack()
			defer near.Close()
			fmt.Fprint(near, "HTTP/1.1 200 OK\r\n\r\n")
			go func() { _, _ = io.Copy(near, far) }()
			_, _ = io.Copy(far, near)
		})
		c, _ := api.client(t)
		c.pool.proxy = func(r *http.Request) (*url.URL, error) {
			if r.URL.Host != call.API.URL.Host {
				t.Errorf("a proxy was chosen for %s, without the port", r.URL.Host)
			}
			return url.Parse("http://u:p@" + proxy.Listener.Addr().String())
		}
		for range 2 {
			if r := send(t, c, call); string(r.Body) != `{"ok": true}` || proxy.conns.Load() != 1 {
				t.Errorf("%s: %+v through %d connections", api.URL, r, proxy.conns.Load())
			}
		}
	}
}

func BenchmarkCall(b *testing.B) {
	b.Setenv("SLUICE_TEST_SECRET", "planted-0123456789")
	s := newServer(b, plain, answer)
	b.Run("sluice", func(b *testing.B) {
		c, _ := s.client(b)
		call := newCall(b, s.URL)
		call.API.Auth.Bearer = "${env:SLUICE_TEST_SECRET}"
		b.ReportAllocs()
		for b.Loop() {
			if r := send(b, c, call); r.Err != nil {
				b.Fatal(r.Err)
			}
		}
	})
	b.Run("baseline-net-http", func(b *testing.B) {
		b.ReportAllocs()
		for b.Loop() {
			resp, err := s.Client().Post(s.URL+"/v2/a", "application/json", strings.NewReader(`{"n": 1.50}`))
			if err != nil {
				b.Fatal(err)
			}
			_, _ = io.ReadAll(resp.Body)
			resp.Body.Close()
		}
	})
}

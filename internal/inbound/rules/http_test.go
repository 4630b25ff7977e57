package rules_test

import (
	"bufio"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/sluice/sluice/internal/inbound/rules"
	"github.com/sluice/sluice/internal/testkit/gateclienttest"
)

const oneAnHour = "{key: k, rate_limit: {limits: 1/hour}}"

func TestMalformedChecksAreRefusedAndSpendNothing(t *testing.T) {
	s := inline(t, oneAnHour, rules.Options{})
	for query, want := range map[string]int{
		"": 400, "k=v": 400, "domain=d": 400, "domain=&k=v": 400, "domain=d&k=%zz": 400, "domain=d&=v": 400,
		"domain=d" + strings.Repeat("&k=v", 33):    400,
		"domain=d&k=" + strings.Repeat("v", 10000): 414,
	} {
		if w := getCheck(s, query); w.Code != want || w.Header().Get("Content-Type") != "application/problem+json" {
			t.Errorf("%.30s: got %d %s", query, w.Code, w.Body)
		}
	}
	admits(t, s, "k=v&&domain=d&", 1)
	admits(t, s, "domain=d&%6b=%76", 0)
	admits(t, s, "domain=d&k=v%26x%3D1;y", 1)
}

// The bodies never come, so an answer shows that the handler did not wait.
func TestABodyIsNotWaitedFor(t *testing.T) {
	server := httptest.NewServer(inline(t, oneAnHour, rules.Options{}))
	defer server.Close()
	for method, want := range map[string]int{http.MethodGet: 200, http.MethodPost: 405} {
		conn, err := net.Dial("tcp", server.Listener.Addr().String())
		must(t, err)
		defer conn.Close()
		fmt.Fprintf(conn, "%s /v1/check?domain=d&k=v HTTP/1.1\r\nHost: x\r\nContent-Length: 1000\r\n\r\n", method)
		resp, err := http.ReadResponse(bufio.NewReader(conn), nil)
		must(t, err)
		must(t, resp.Body.Close())
		if resp.StatusCode != want {
			t.Errorf("%s: got %d", method, resp.StatusCode)
		}
	}
}

func TestAnOutage(t *testing.T) {
	for failClosed, want := range map[bool]int{false: 200, true: 503} {
		store := gateclienttest.New()
		store.Broken.Store(true)
		s := inline(t, oneAnHour, rules.Options{Store: store, FailClosed: failClosed, Log: slog.New(slog.DiscardHandler)})
		if w := getCheck(s, "domain=d&k=v"); w.Code != want || s.Counts()["d.k"].StoreDown != 1 {
			t.Errorf("got %d, counted %+v", w.Code, s.Counts())
		}
	}
}

func TestLimitSenders(t *testing.T) {
	api := load(t, "testdata/senders.yaml", rules.Options{}).LimitSenders(
		http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(http.StatusAccepted) }),
		func(r *http.Request) string { return r.Header.Get("Sender") })
	for i, step := range []struct {
		sender, peer, method, path string
		want                       int
	}{
		{"ann", "", "DELETE", "/v1/jobs/1", 202},
		{"ann", "", "DELETE", "/v1/jobs/2", 429},
		{"ann", "", "POST", "/v1/jobs", 202},
		{"ann", "", "POST", "/v1/jobs", 429},
		{"bob", "", "POST", "/v1/jobs", 202},
		{"", "[2001:db8::1]:1", "DELETE", "/v1/jobs/1", 202},
		{"", "[2001:db8::2]:2", "DELETE", "/v1/jobs/1", 429},
		{"", "192.0.2.9:1", "DELETE", "/v1/jobs/1", 202},
	} {
		r := httptest.NewRequest(step.method, step.path, nil)
		w := httptest.NewRecorder()
		r.Header.Set("Sender", step.sender)
		r.RemoteAddr = step.peer
		api.ServeHTTP(w, r)
		if w.Code != step.want || w.Header().Get("X-RateLimit-Limit") == "" {
			t.Errorf("step %d: got %d %v", i, w.Code, w.Header())
		}
	}
}

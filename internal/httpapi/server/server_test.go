package server

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"testing/synctest"
	"time"
)

func TestWhoIsLetIn(t *testing.T) {
	ok := http.HandlerFunc(func(http.ResponseWriter, *http.Request) {})
	const crossSite = "Sec-Fetch-Site: cross-site"
	const bearer = "Authorization: bearer sesame"
	const link = crossSite + "\nSec-Fetch-Mode: navigate\nSec-Fetch-Dest: "
	for _, c := range []struct {
		token, request, header string
		want                   int
	}{
		{"", "POST http://127.0.0.1:8080/v1/jobs", "", 200},
		{"", "POST http://[::1]:8080/v1/admin/pause", "Sec-Fetch-Site: same-origin", 200},
		{"", "POST http://LOCALHOST./v1/jobs", "", 200},
		{"", "POST http://sluice/v1/jobs", "", 200},
		{"", "GET http://host.docker.internal:8080/metrics", "", 200},
		{"", "POST http://127.0.0.1:8080/v1/admin/purge", crossSite, 403},
		{"", "POST http://127.0.0.1:8080/v1/jobs", "Origin: http://127.0.0.1:3000", 403},
		{"", "POST http://rebound.example/v1/admin/purge", "Origin: http://rebound.example", 403},
		{"", "GET http://localhost.example/v1/jobs/1", "", 403},
		{"", "GET http://127.0.0.1.example/metrics", "", 403},
		{"", "GET http://shop.example/v1/check", crossSite, 200},
		{"", "GET http://127.0.0.1:8080/v1/jobs/1", crossSite, 403},
		{"", "HEAD http://127.0.0.1:8080/v1/jobs/1", "Sec-Fetch-Site: same-site", 403},
		{"", "OPTIONS http://127.0.0.1:8080/v1/jobs", "Origin: https://shop.example", 403},
		{"", "GET http://127.0.0.1:8080/metrics", "Origin: null", 403},
		{"", "GET http://127.0.0.1:8080/healthz", crossSite, 403},
		{"", "GET http://balancer.example/healthz", "", 200},
		{"", "GET http://127.0.0.1:8080/v1/jobs/1", "Sec-Fetch-Site: none", 200},
		{"", "GET http://127.0.0.1:8080/v1/jobs/1", link + "document", 403},
		{"", "GET http://127.0.0.1:8080/", link + "document", 200},
		{"", "GET http://127.0.0.1:8080/", link + "iframe", 403},
		{"", "GET http://127.0.0.1:8080/icon.svg", crossSite, 403},
		{"", "GET http://rebound.example/", "", 403},

		{"sesame", "GET http://sluice.example/healthz", "", 200},
		{"sesame", "GET http://sluice.example/", "", 200},
		{"sesame", "POST http://sluice.example/v1/admin/status", bearer, 200},
		{"sesame", "GET http://sluice.example/v1/check", bearer, 200},
		{"sesame", "GET http://127.0.0.1/v1/check", "", 401},
		{"sesame", "GET http://127.0.0.1/metrics", "Authorization: Bearer sesam", 401},
		{"sesame", "POST http://127.0.0.1/v1/admin/status", "Authorization: Basic sesame", 401},
		{"sesame", "POST http://127.0.0.1/v1/jobs", "", 401},
	} {
		method, url, _ := strings.Cut(c.request, " ")
		w := httptest.NewRecorder()
		r := httptest.NewRequest(method, url, nil)
		for header := range strings.Lines(c.header) {
			name, value, _ := strings.Cut(strings.TrimSpace(header), ": ")
			r.Header.Set(name, value)
		}
		(&Routes{Token: c.token, Check: ok, Admin: ok, API: ok, Metrics: ok, Page: ok}).ServeHTTP(w, r)
		if w.Code != c.want {
			t.Errorf("%+v: got %d %s", c, w.Code, w.Body)
		}
	}
}

// pipes is a listener that works in virtual time.
type pipes chan net.Conn

func (p pipes) Accept() (net.Conn, error) {
	if conn, open := <-p; open {
		return conn, nil
	}
	return nil, net.ErrClosed
}

func (p pipes) Addr() net.Addr { return &net.TCPAddr{} }

func (p pipes) Close() error {
	close(p)
	return nil
}

// slowAPI reads the body, and then takes a minute to answer.
func slowAPI(w http.ResponseWriter, r *http.Request) {
	if _, err := io.Copy(io.Discard, r.Body); err != nil {
		w.WriteHeader(http.StatusBadRequest)
		return
	}
	_, _ = r.Body.Read(nil) // as a decoder may
	select {
	case <-time.After(time.Minute):
	case <-r.Context().Done():
		w.WriteHeader(http.StatusServiceUnavailable)
	}
}

func TestSlowOversizedAndMalformedRequestsAreRefusedQuickly(t *testing.T) {
	post := func(size int) string {
		return fmt.Sprintf("POST / HTTP/1.1\r\nHost: a\r\nContent-Length: %d\r\n\r\n", size)
	}
	for name, c := range map[string]struct {
		// After the head, drip is sent 30 times, once a second.
		head, drip string
		status     int // zero if the server hangs up
		after      time.Duration
	}{
		"silence":              {"", "", 0, baseTimeout},
		"slow headers":         {"GET / HTTP/1.1\r\n", "A: b\r\n", 0, baseTimeout},
		"large headers":        {"GET / HTTP/1.1\r\nA: " + strings.Repeat("b", 2*maxHeader), "", 431, 0},
		"not HTTP":             {"hello\r\n\r\n", "", 400, 0},
		"slow body":            {post(1 << 20), "x", 400, baseTimeout},
		"large, steady body":   {post(30 * slowestRate), strings.Repeat("x", slowestRate), 200, 29*time.Second + time.Minute},
		"a slow API, and wait": {post(1) + "x", "", 200, time.Minute},
	} {
		synctest.Test(t, func(t *testing.T) {
			ctx, stop := context.WithCancel(t.Context())
			listener := make(pipes)
			stopped := make(chan error)
			go func() {
				stopped <- serve(ctx, listener, http.HandlerFunc(slowAPI), time.Second, slog.New(slog.DiscardHandler))
			}()
			client, conn := net.Pipe()
			listener <- conn
			go func() {
				_, _ = io.WriteString(client, c.head)
				for i := 0; i < 30 && c.drip != ""; i++ {
					_, _ = io.WriteString(client, c.drip)
					time.Sleep(time.Second)
				}
			}()
			began := time.Now()
			status := 0
			if response, err := http.ReadResponse(bufio.NewReader(client), nil); err == nil {
				status = response.StatusCode
				defer response.Body.Close()
			}
			if took := time.Since(began); status != c.status || took != c.after {
				t.Errorf("%s: got %d after %s, want %d after %s", name, status, took, c.status, c.after)
			}
			client.Close()
			stop()
			if <-stopped != nil {
				t.Error("stopping is no error")
			}
			time.Sleep(time.Minute) // for the drip to end
		})
	}
}

func TestOnlyLoopbackGoesWithoutAToken(t *testing.T) {
	for _, address := range []string{":0", "0.0.0.0:0", "[::]:0", "192.0.2.1:0"} {
		if _, err := Listen(address, false); !errors.Is(err, ErrNeedsToken) {
			t.Errorf("%s: got %v", address, err)
		}
	}
	l, err := Listen("localhost:0", false)
	if err != nil {
		t.Fatal(err)
	}
	l.Close()
}

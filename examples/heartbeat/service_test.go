package main

import (
	"context"
	"errors"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/sluice/sluice/limiter"
	"github.com/sluice/sluice/limiter/redisstore"
)

var testSecret = secret("a secret for tests only")

// fakeDevices leaves paging to the tests on Valkey.
type fakeDevices struct {
	devices
	seen map[string]time.Time
	err  error
}

func (f *fakeDevices) record(_ context.Context, id string, at time.Time) error {
	if f.err == nil {
		f.seen[id] = at
	}
	return f.err
}

func (f *fakeDevices) lastSeen(_ context.Context, id string) (time.Time, error) {
	return f.seen[id], f.err
}

type caller struct {
	t      *testing.T
	routes http.Handler
}

func newCaller(t *testing.T, limits *limiter.Store, seen devices) caller {
	t.Helper()
	routes, err := newService(testSecret, limits, seen, slog.New(slog.DiscardHandler))
	if err != nil {
		t.Fatal(err)
	}
	return caller{t, routes}
}

func (c caller) send(as, method, target, body string, status int) *httptest.ResponseRecorder {
	c.t.Helper()
	r := httptest.NewRequest(method, target, strings.NewReader(body))
	w := httptest.NewRecorder()
	r.Header.Set("Authorization", "Bearer "+testSecret.token(as))
	c.routes.ServeHTTP(w, r)
	if w.Code != status {
		c.t.Fatalf("%s %s %.40s as %s: got %d %s, want %d", method, target, body, as, w.Code, w.Body, status)
	}
	return w
}

func (c caller) beat(id string, status int) *httptest.ResponseRecorder {
	c.t.Helper()
	return c.send(id, http.MethodPost, "/heartbeat", `{"device_id": "`+id+`"}`, status)
}

func (c caller) reads(target, want string) {
	c.t.Helper()
	if got := c.send(reader, http.MethodGet, target, "", 200).Body.String(); !strings.Contains(got, want) {
		c.t.Errorf("%s: got %s, want %s", target, got, want)
	}
}

func TestOneBeatInFiveSecondsAndOnlineForTwoMinutes(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := newCaller(t, nil, &fakeDevices{seen: map[string]time.Time{}})
		c.send(reader, http.MethodGet, "/devices/a", "", 404)
		c.beat("a", 200)
		c.beat("b", 200)
		time.Sleep(5*time.Second - time.Millisecond)
		if wait := c.beat("a", 429).Header().Get("Retry-After"); wait != "1" {
			t.Errorf("Retry-After is %q", wait)
		}
		time.Sleep(time.Millisecond)
		c.beat("b", 200)
		time.Sleep(115*time.Second - time.Millisecond)
		c.reads("/devices/a", `"last_seen":"2000-01-01T00:00:00Z","online":true`)
		time.Sleep(time.Millisecond)
		c.reads("/devices/a", `"online":false`)
		c.reads("/devices/b", `"last_seen":"2000-01-01T00:00:05Z","online":true`)
	})
}

func TestBadRequestsSpendNoBeat(t *testing.T) {
	c := newCaller(t, nil, &fakeDevices{seen: map[string]time.Time{}})
	for _, body := range []string{"", "{", "[]", "{}", `{"device_id": 7}`, `{"device_id": "a b"}`, `{"device_id": "@reader"}`, `{"device_id": "a"} x`} {
		c.send("a", http.MethodPost, "/heartbeat", body, 400)
	}
	c.beat(strings.Repeat("a", 65), 400)
	c.beat(strings.Repeat("a", maxBody), 413)
	c.send("b", http.MethodPost, "/heartbeat", `{"device_id": "a"}`, 401)
	c.send("a", http.MethodGet, "/devices/a", "", 401)
	c.send("a", http.MethodGet, "/devices", "", 401)
	c.send(reader, http.MethodGet, "/devices?limit=0", "", 400)
	c.beat("a", 200)
}

func TestAFailedWriteAnswers500AndCanBeRetried(t *testing.T) {
	seen := &fakeDevices{seen: map[string]time.Time{}, err: errors.New("out of memory")}
	c := newCaller(t, nil, seen)
	c.beat("a", 500)
	seen.err = nil
	c.beat("a", 200)
}

func TestTheLimitCheckFailsOpen(t *testing.T) {
	notValkey := httptest.NewServer(http.NotFoundHandler())
	defer notValkey.Close()
	limits, err := redisstore.Open("redis://" + notValkey.Listener.Addr().String())
	if err != nil {
		t.Fatal(err)
	}
	defer limits.Close()
	c := newCaller(t, limits, &fakeDevices{seen: map[string]time.Time{}})
	c.beat("a", 200)
	c.beat("a", 200)
}

package httplimit_test

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"net/netip"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/sluice/sluice/internal/gate/gateclient"
	"github.com/sluice/sluice/internal/testkit/gateclienttest"
	"github.com/sluice/sluice/limiter"
	"github.com/sluice/sluice/limiter/httplimit"
)

// A site is the middleware around a handler that answers with the Result.
type site struct {
	*httplimit.Middleware
	t *testing.T
}

func newSite(t *testing.T, c httplimit.Config) site {
	t.Helper()
	m, err := httplimit.New(c)
	if err != nil {
		t.Fatal(err)
	}
	return site{m, t}
}

func (s site) serve(r *http.Request) *httptest.ResponseRecorder {
	w := httptest.NewRecorder()
	s.Wrap(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		fmt.Fprintf(w, "%+v", httplimit.ResultOf(r))
	})).ServeHTTP(w, r)
	return w
}

// expect sends r once for each status, and returns the last reply.
func (s site) expect(r *http.Request, statuses ...int) (w *httptest.ResponseRecorder) {
	s.t.Helper()
	for i, want := range statuses {
		w = s.serve(r)
		if w.Code != want {
			s.t.Fatalf("request %d for %s from %s: got %d, want %d", i, r.URL, r.RemoteAddr, w.Code, want)
		}
	}
	return w
}

func (s site) counted(rule string, want httplimit.Counts) {
	s.t.Helper()
	if got := s.Counts()[rule]; got != want {
		s.t.Errorf("%s: counted %+v, want %+v", rule, got, want)
	}
}

func get(target string, header ...string) *http.Request {
	r := httptest.NewRequest(http.MethodGet, target, nil)
	for pair := range slices.Chunk(header, 2) {
		r.Header.Add(pair[0], pair[1])
	}
	return r
}

func one(rate string, key ...httplimit.KeyPart) httplimit.Config {
	return httplimit.Config{Rules: []httplimit.Rule{{Name: "all", Key: key, Limits: limiter.MustParse(rate)}}}
}

func onStore(c httplimit.Config, store *gateclienttest.Store) httplimit.Config {
	c.Name = "shop"
	c.Store = (*limiter.Store)(gateclient.NewStore(store, nil))
	return c
}

func hasHeaders(t *testing.T, w *httptest.ResponseRecorder, want map[string]string) {
	t.Helper()
	for name, value := range want {
		if got := w.Header().Get(name); got != value {
			t.Errorf("%s: %q, want %q", name, got, value)
		}
	}
}

func TestHeaders(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newSite(t, one("2/minute"))
		hasHeaders(t, s.expect(get("/"), 200), map[string]string{
			"X-RateLimit-Limit": "2", "X-RateLimit-Remaining": "1", "X-RateLimit-Reset": "60",
			"RateLimit": `"2/minute";r=1;t=60`, "RateLimit-Policy": `"2/minute";q=2;w=60`, "Retry-After": "",
		})
		time.Sleep(20*time.Second + 999*time.Millisecond)
		hasHeaders(t, s.expect(get("/"), 200, 429), map[string]string{
			"X-RateLimit-Remaining": "0", "X-RateLimit-Reset": "40", "Retry-After": "40", "X-RateLimit-Retry-After": "40",
			"Content-Type": "application/problem+json",
		})
		s.counted("all", httplimit.Counts{Allowed: 2, Refused: 1})
	})
}

func TestCombinedKeysDoNotCollide(t *testing.T) {
	s := newSite(t, one("1/hour", httplimit.Header("a"), httplimit.Header("b")))
	for _, pair := range [][2]string{{"x", "y"}, {"xy", ""}, {"", "xy"}, {"x,1:y", ""}, {"x:", "y"}, {"x", ":y"}, {"", ""}} {
		s.expect(get("/", "a", pair[0], "b", pair[1]), 200, 429)
	}
	s.expect(get("/"), 429)
}

func TestPathMethodUserAndHost(t *testing.T) {
	user := httplimit.User(func(r *http.Request) string { return r.URL.Query().Get("user") })
	s := newSite(t, one("1/hour", httplimit.Path(), httplimit.Method(), user, httplimit.Header("host")))
	for _, different := range []*http.Request{get("/a"), get("/b"), get("/a?user=u"), get("http://other.test/a"), httptest.NewRequest(http.MethodPost, "/a", nil)} {
		s.expect(different, 200)
	}
	for _, same := range []string{"/a/", "/%61", "/b/../a", "/a?x=1", "http://EXAMPLE.com//a"} {
		s.expect(get(same), 429)
	}
}

func TestClientAddress(t *testing.T) {
	const xff = "X-Forwarded-For"
	for _, c := range []struct {
		peer, header string
		values       []string
		want         string
	}{
		{"192.0.2.1:5", xff, []string{"198.51.100.9"}, "192.0.2.1"},
		{"10.0.0.1:5", xff, nil, "10.0.0.1"},
		{"10.0.0.1:5", xff, []string{"203.0.113.1, 198.51.100.9, 10.0.0.2"}, "198.51.100.9"},
		{"10.0.0.1:5", xff, []string{"203.0.113.1", "198.51.100.9:4711"}, "198.51.100.9"},
		{"10.0.0.1:5", xff, []string{"203.0.113.1, unknown, 10.0.0.2"}, "10.0.0.2"},
		{"[::ffff:10.0.0.1]:5", xff, []string{"::ffff:198.51.100.9"}, "198.51.100.9"},
		{"@", "X-Real-IP", []string{"198.51.100.9"}, "198.51.100.9"},
		{"10.0.0.1:5", "Forwarded", []string{`for=203.0.113.1, proto=https;For="[2001:db8::7]:80"`}, "2001:db8::/64"},
		{"[2001:db8:0:1:2:3:4:5%eth0]:5", xff, nil, "2001:db8:0:1::/64"},
		{"192.0.2.1", xff, nil, "192.0.2.1"},
	} {
		var got []string
		config := one("1/hour", httplimit.ClientAddress())
		config.TrustedProxies = []netip.Prefix{netip.MustParsePrefix("10.0.0.0/8"), netip.MustParsePrefix("127.0.0.1/32")}
		config.ForwardedHeader = c.header
		config.Rules[0].Penalty = &httplimit.Penalty{After: 1, Within: time.Hour, For: time.Hour, Limits: limiter.MustParse("1/day")}
		config.OnPenalty = func(e httplimit.PenaltyEvent) { got = e.Client }
		r := get("/")
		r.RemoteAddr = c.peer
		r.Header[http.CanonicalHeaderKey(c.header)] = c.values
		newSite(t, config).expect(r, 200, 429)
		if !slices.Equal(got, []string{c.want}) {
			t.Errorf("from %s with %q: the client is %q, want %s", c.peer, c.values, got, c.want)
		}
	}
}

func TestARefusedRequestSpendsNothingUnderOtherRules(t *testing.T) {
	c := one("3/hour")
	c.Rules = append(c.Rules, httplimit.Rule{
		Name: "login", Limits: limiter.MustParse("1/hour"), Match: func(r *http.Request) bool { return r.URL.Path == "/login" },
	})
	s := newSite(t, c)
	hasHeaders(t, s.expect(get("/login"), 200), map[string]string{"X-RateLimit-Limit": "1"})
	s.expect(get("/login"), 429, 429, 429)
	s.expect(get("/"), 200, 200, 429)
	s.counted("all", httplimit.Counts{Allowed: 3, Refused: 1})
	s.counted("login", httplimit.Counts{Allowed: 1, Refused: 3})
}

func TestSoftLimit(t *testing.T) {
	for _, algorithm := range []limiter.Algorithm{limiter.SlidingWindow, limiter.SlidingLog, limiter.FixedWindow, limiter.TokenBucket} {
		synctest.Test(t, func(t *testing.T) {
			c := one("4/hour")
			c.Rules[0].SoftPercent = 60
			c.Rules[0].Limits[0].Algorithm = algorithm
			s := newSite(t, onStore(c, gateclienttest.New()))
			hasHeaders(t, s.expect(get("/"), 200, 200, 200), map[string]string{"X-RateLimit-Limit": "4", "X-RateLimit-Remaining": "1"})
			hasHeaders(t, s.expect(get("/"), 200), map[string]string{"X-RateLimit-Soft-Exceeded": ""})
			w := s.expect(get("/"), 200, 200)
			hasHeaders(t, w, map[string]string{"X-RateLimit-Soft-Exceeded": "true", "X-RateLimit-Remaining": "0"})
			if !strings.Contains(w.Body.String(), "Soft:true") {
				t.Errorf("the handler saw %s", w.Body)
			}
			s.expect(get("/"), 429)
			s.counted("all", httplimit.Counts{Allowed: 4, Soft: 2, Refused: 1})
		})
	}
}

func TestWaitingBriefly(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := one("1/600ms")
		c.MaxWait = 1500 * time.Millisecond
		s := newSite(t, c)
		start := time.Now()
		var wg sync.WaitGroup
		for range 10 {
			wg.Go(func() { s.serve(get("/")) })
		}
		wg.Wait()
		if time.Since(start) != 1200*time.Millisecond {
			t.Errorf("the last answer came after %s", time.Since(start))
		}
		s.counted("all", httplimit.Counts{Allowed: 3, Refused: 7})
	})
}

func TestOverLimitGetsTheRequest(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := one("1/minute")
		c.OverLimit = http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			w.WriteHeader(http.StatusAccepted)
			fmt.Fprint(w, "queued ", r.URL.Path, " for ", httplimit.ResultOf(r).RetryAfter)
		})
		if w := newSite(t, c).expect(get("/order"), 200, 202); w.Body.String() != "queued /order for 1m0s" {
			t.Errorf("got %q", w.Body)
		}
	})
}

func penalizing(onPenalty func(httplimit.PenaltyEvent)) httplimit.Config {
	c := one("5/minute", httplimit.Header("User"))
	c.Rules[0].Penalty = &httplimit.Penalty{After: 3, Within: time.Minute, For: time.Hour, Limits: limiter.MustParse("1/10m")}
	c.OnPenalty = onPenalty
	return c
}

func TestAPenaltyBindsEveryInstanceAndEnds(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var told atomic.Int64
		c := penalizing(func(httplimit.PenaltyEvent) { told.Add(1) })
		store := gateclienttest.New()
		here := newSite(t, onStore(c, store))
		elsewhere := newSite(t, onStore(c, store))
		r := get("/", "User", "u")
		here.expect(r, 200, 200, 200, 200, 200, 429)
		elsewhere.expect(r, 429)
		if told.Load() != 0 {
			t.Fatal("a penalty after two refusals")
		}
		var wg sync.WaitGroup
		for range 20 {
			wg.Go(func() { here.serve(r) })
			wg.Go(func() { elsewhere.serve(r) })
		}
		wg.Wait()

		time.Sleep(time.Minute)
		newSite(t, onStore(c, store)).expect(r, 200, 429)
		hasHeaders(t, here.expect(r, 429), map[string]string{"X-RateLimit-Limit": "1", "Retry-After": "600"})
		calls := store.Calls.Load()
		here.expect(r, slices.Repeat([]int{429}, 100)...)
		if store.Calls.Load() != calls {
			t.Error("a penalized client's flood reached the store")
		}
		here.expect(get("/", "User", "another"), 200, 200)

		time.Sleep(58 * time.Minute)
		hasHeaders(t, elsewhere.expect(r, 200, 429), map[string]string{"Retry-After": "60"})
		time.Sleep(time.Minute)
		here.expect(r, 200, 200, 200, 200, 200)
		if told.Load() != 1 {
			t.Errorf("told %d times", told.Load())
		}
		elsewhere.expect(r, 429, 429, 429)
		if told.Load() != 2 {
			t.Errorf("told %d times after a second offence", told.Load())
		}
	})
}

func TestWebhook(t *testing.T) {
	events := make(chan map[string]any, 1)
	receiver := httptest.NewServer(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		var event map[string]any
		_ = json.NewDecoder(r.Body).Decode(&event)
		events <- event
	}))
	defer receiver.Close()
	hook, err := httplimit.Webhook(receiver.URL)
	if err != nil {
		t.Fatal(err)
	}
	s := newSite(t, penalizing(hook))
	for range 20 {
		s.serve(get("/", "User", `"u"`))
	}
	if e := <-events; fmt.Sprintln(e["version"], e["type"], e["rule"], e["client"]) != "1 penalty all [\"u\"]\n" || e["until"] == nil {
		t.Errorf("got %v", e)
	}
	if _, err := httplimit.Webhook("hooks.test/secret"); err == nil || strings.Contains(err.Error(), "secret") {
		t.Errorf("got %v", err)
	}
}

func TestAnOutageFailsQuicklyAndIsCounted(t *testing.T) {
	for failClosed, status := range map[bool]int{false: 200, true: 503} {
		synctest.Test(t, func(t *testing.T) {
			store := gateclienttest.New()
			c := onStore(one("1/hour"), store)
			c.FailClosed = failClosed
			s := newSite(t, c)
			start := time.Now()
			store.Hung.Store(true)
			hasHeaders(t, s.expect(get("/"), slices.Repeat([]int{status}, 50)...), map[string]string{"X-RateLimit-Limit": ""})
			if time.Since(start) != 750*time.Millisecond {
				t.Errorf("50 requests took %s", time.Since(start))
			}
			store.Hung.Store(false)
			time.Sleep(time.Second)
			s.expect(get("/"), 200, 429)
			s.counted("all", httplimit.Counts{Allowed: 1, Refused: 1, StoreDown: 50})
		})
	}
}

func TestHangingUpDoesNotFailOpen(t *testing.T) {
	gone, cancel := context.WithCancel(t.Context())
	cancel()
	newSite(t, onStore(one("1/hour"), gateclienttest.New())).expect(get("/").WithContext(gone), 200, 429)
}

func TestNewNamesTheMistake(t *testing.T) {
	unfit := gateclienttest.New()
	unfit.CheckErr = errors.New("too long a log")
	for want, spoil := range map[string]func(*httplimit.Config){
		"no Rules":              func(c *httplimit.Config) { c.Rules = nil },
		"it needs a Name":       func(c *httplimit.Config) { c.Rules[0].Name = "" },
		`Rules[1] "all"`:        func(c *httplimit.Config) { c.Rules = append(c.Rules, c.Rules[0]) },
		"no Limits":             func(c *httplimit.Config) { c.Rules[0].Limits = nil },
		"cannot set Counts":     func(c *httplimit.Config) { c.Rules[0].Limits[0].Counts = "tokens" },
		"Key is empty":          func(c *httplimit.Config) { c.Rules[0].Key = []httplimit.KeyPart{httplimit.User(nil)} },
		"soft percentage":       func(c *httplimit.Config) { c.Rules[0].SoftPercent = -1 },
		"at least 1 refusal":    func(c *httplimit.Config) { c.Rules[0].Penalty = new(httplimit.Penalty) },
		"IPv6Prefix":            func(c *httplimit.Config) { c.IPv6Prefix = 129 },
		"not a valid prefix":    func(c *httplimit.Config) { c.TrustedProxies = make([]netip.Prefix, 1) },
		"and there are none":    func(c *httplimit.Config) { c.ForwardedHeader = "X-Real-IP" },
		"Store needs a Name":    func(c *httplimit.Config) { c.Store = onStore(*c, unfit).Store },
		`"all": too long a log`: func(c *httplimit.Config) { *c = onStore(*c, unfit) },
	} {
		c := one("1/hour")
		spoil(&c)
		if _, err := httplimit.New(c); !strings.Contains(fmt.Sprint(err), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}

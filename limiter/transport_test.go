package limiter_test

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"runtime"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/sluice/sluice/limiter"
	"github.com/sluice/sluice/limiter/preset"
)

const host = "api.test"

// An api answers over in-memory connections, so net/http runs in virtual time.
type api struct {
	// handle answers the nth request; to drop the connection it sets no status.
	handle func(n int, w http.ResponseWriter, r *http.Request)

	mu       sync.Mutex
	start    time.Time
	arrivals []time.Duration
}

func (a *api) client(t *testing.T, transport *limiter.Transport) *http.Client {
	a.start = time.Now()
	transport.Base = &http.Transport{DialContext: func(context.Context, string, string) (net.Conn, error) {
		near, far := net.Pipe()
		go a.serve(far)
		return near, nil
	}}
	client := &http.Client{Transport: transport}
	t.Cleanup(client.CloseIdleConnections)
	return client
}

func (a *api) serve(conn net.Conn) {
	defer conn.Close()
	for in := bufio.NewReader(conn); ; {
		r, err := http.ReadRequest(in)
		if err != nil {
			return
		}
		body, _ := io.ReadAll(r.Body)
		r.Body = io.NopCloser(strings.NewReader(string(body)))
		a.mu.Lock()
		n := len(a.arrivals)
		a.arrivals = append(a.arrivals, time.Since(a.start))
		a.mu.Unlock()
		w := httptest.NewRecorder()
		w.Code = 0
		a.handle(n, w, r)
		if w.Code == 0 {
			return
		}
		resp := w.Result()
		resp.ContentLength = int64(w.Body.Len())
		if err := errors.Join(resp.Write(conn), resp.Body.Close()); err != nil {
			return
		}
	}
}

func (a *api) sawAt(t *testing.T, seconds ...time.Duration) {
	t.Helper()
	a.mu.Lock()
	defer a.mu.Unlock()
	if !slices.EqualFunc(a.arrivals, seconds, func(got, want time.Duration) bool { return got == want*time.Second }) {
		t.Errorf("requests arrived at %v, want %d seconds", a.arrivals, seconds)
	}
}

func ok(_ int, w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, "fine") }

// firstThen answers the first request with status and headers, and echoes the rest.
func firstThen(status int, header ...string) *api {
	return &api{handle: func(n int, w http.ResponseWriter, r *http.Request) {
		if n > 0 {
			w.WriteHeader(http.StatusOK)
			_, _ = io.Copy(w, r.Body)
			return
		}
		for pair := range slices.Chunk(header, 2) {
			w.Header().Set(pair[0], pair[1])
		}
		w.WriteHeader(status)
	}}
}

func fetch(t *testing.T, client *http.Client, method string, body io.Reader) (int, string) {
	t.Helper()
	req, _ := http.NewRequestWithContext(t.Context(), method, "http://"+host, body)
	resp, err := client.Do(req)
	must(t, err)
	defer resp.Body.Close()
	text, err := io.ReadAll(resp.Body)
	must(t, err)
	return resp.StatusCode, string(text)
}

func get(t *testing.T, client *http.Client) { t.Helper(); fetch(t, client, http.MethodGet, nil) }

func oneAtATime(t *testing.T, rate string) *limiter.Limiter {
	return newLimiter(t, limiter.Config{Limits: limiter.MustParse(rate), Concurrency: 1})
}

func TestARedirectTakesItsOwnSlot(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		a := firstThen(http.StatusFound, "Location", "/moved")
		get(t, a.client(t, &limiter.Transport{Limiter: oneAtATime(t, "1/6s")}))
		a.sawAt(t, 0, 6)
	})
}

func dropsTheSecond() *api {
	return &api{handle: func(n int, w http.ResponseWriter, r *http.Request) {
		if n != 1 {
			ok(n, w, r)
		}
	}}
}

func TestASilentResendTakesItsOwnSlot(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		a := dropsTheSecond()
		client := a.client(t, &limiter.Transport{Limiter: oneAtATime(t, "1/6s")})
		get(t, client)
		get(t, client)
		a.sawAt(t, 0, 6, 12)
	})
}

func TestASilentResendWithNoSlotIsStopped(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		a := dropsTheSecond()
		client := a.client(t, &limiter.Transport{Limiter: oneAtATime(t, "2/hour")})
		client.Timeout = time.Minute
		get(t, client)
		if err := failure(client); !errors.Is(err, context.DeadlineExceeded) || !strings.Contains(err.Error(), "over the limit") {
			t.Errorf("got %v", err)
		}
		synctest.Wait()
		a.sawAt(t, 0, 0)
	})
}

func failure(client *http.Client) error {
	resp, err := client.Get("http://" + host)
	if err == nil {
		_ = resp.Body.Close()
	}
	return err
}

func TestARequestThatNeverConnectedIsRefunded(t *testing.T) {
	l := oneAtATime(t, "1/day")
	refused := errors.New("connection refused")
	base := &http.Transport{DialContext: func(context.Context, string, string) (net.Conn, error) { return nil, refused }}
	if err := failure(&http.Client{Transport: &limiter.Transport{Limiter: l, Base: base}}); !errors.Is(err, refused) {
		t.Errorf("got %v", err)
	}
	expect(t, l, host, 0)
}

func TestRepliesPauseOtherProcesses(t *testing.T) {
	for _, c := range []struct {
		api   *api
		pause time.Duration
	}{
		{firstThen(429, "Retry-After", "30"), 30},
		{firstThen(429), 1},
		{firstThen(429, "Retry-After", "999999999"), 25 * 3600},
		{firstThen(503, "Retry-After", "7"), 7},
		{firstThen(200, "X-RateLimit-Remaining", "0", "X-RateLimit-Reset", "12"), 12},
		{firstThen(200, "X-RateLimit-Remaining", "5", "X-RateLimit-Reset", "12"), 0},
		{firstThen(500), 0},
	} {
		synctest.Test(t, func(t *testing.T) {
			config, _ := shared("100/minute")
			here := c.api.client(t, &limiter.Transport{Limiter: newLimiter(t, config)})
			elsewhere := c.api.client(t, &limiter.Transport{Limiter: newLimiter(t, config)})
			get(t, here)
			get(t, elsewhere)
			c.api.sawAt(t, 0, c.pause)
		})
	}
}

func TestResends(t *testing.T) {
	for name, c := range map[string]struct {
		body    io.Reader
		timeout time.Duration
		status  int
		echo    string
	}{
		"sent again":        {strings.NewReader("order"), 0, 200, "order"},
		"a body read once":  {io.LimitReader(strings.NewReader("order"), 5), 0, 429, ""},
		"past the deadline": {strings.NewReader("order"), 29 * time.Second, 429, ""},
	} {
		synctest.Test(t, func(t *testing.T) {
			client := firstThen(429, "Retry-After", "30").client(t, &limiter.Transport{Limiter: oneAtATime(t, "100/day"), Resends: 1})
			client.Timeout = c.timeout
			if status, echo := fetch(t, client, http.MethodPost, c.body); status != c.status || echo != c.echo {
				t.Errorf("%s: got %d %q", name, status, echo)
			}
		})
	}
}

func TestResendsBackOffWhenNoWaitIsStated(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		a := &api{handle: func(_ int, w http.ResponseWriter, _ *http.Request) { w.WriteHeader(http.StatusTooManyRequests) }}
		get(t, a.client(t, &limiter.Transport{Limiter: oneAtATime(t, "100/day"), Resends: 3}))
		a.sawAt(t, 0, 1, 3, 7)
	})
}

func TestOverRealConnectionsEachRequestSpendsOneSlot(t *testing.T) {
	for _, http2 := range []bool{false, true} {
		var open, connections atomic.Int64
		server := httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			if open.Add(1) > 1 || (r.ProtoMajor == 2) != http2 {
				t.Errorf("%d open, over %s", open.Load(), r.Proto)
			}
			runtime.Gosched()
			open.Add(-1)
			fmt.Fprint(w, "fine")
		}))
		server.EnableHTTP2 = http2
		server.Config.ConnState = func(_ net.Conn, state http.ConnState) {
			if state == http.StateNew {
				connections.Add(1)
			}
		}
		server.StartTLS()
		defer server.Close()
		l := oneAtATime(t, "100/day")
		client := &http.Client{Transport: &limiter.Transport{Limiter: l, Base: server.Client().Transport}}
		var wg sync.WaitGroup
		for range 20 {
			wg.Go(func() {
				resp, err := client.Get(server.URL)
				if err == nil {
					_, err = io.ReadAll(resp.Body)
					err = errors.Join(err, resp.Body.Close(), resp.Request.Context().Err())
				}
				if err != nil {
					t.Error(err)
				}
			})
		}
		wg.Wait()
		if p := expect(t, l, server.Listener.Addr().String(), 0); p.Remaining != 79 || connections.Load() != 1 {
			t.Errorf("HTTP/2 %t: %d remain, after %d connections", http2, p.Remaining, connections.Load())
		}
	}
}

func TestAPresetFindsARefusalInTheBodyAndLeavesItReadable(t *testing.T) {
	replies, err := preset.Replies("github")
	must(t, err)
	synctest.Test(t, func(t *testing.T) {
		const refusal = `{"message": "You have exceeded a secondary rate limit."}`
		a := &api{handle: func(_ int, w http.ResponseWriter, _ *http.Request) {
			w.WriteHeader(http.StatusForbidden)
			fmt.Fprint(w, refusal)
		}}
		client := a.client(t, &limiter.Transport{Limiter: oneAtATime(t, "100/day"), Replies: replies, Resends: 2})
		if status, body := fetch(t, client, http.MethodGet, nil); status != http.StatusForbidden || body != refusal {
			t.Errorf("got %d %q", status, body)
		}
		a.sawAt(t, 0, 60, 120)
	})
	if _, err := preset.Replies("githib"); !strings.Contains(fmt.Sprint(err), "github") {
		t.Errorf("got %v", err)
	}
}

func TestKeyAndCostComeFromTheRequest(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		l := oneAtATime(t, "10/day")
		get(t, (&api{handle: ok}).client(t, &limiter.Transport{
			Limiter: l,
			Key:     func(r *http.Request) string { return r.Method },
			Cost:    func(*http.Request) []limiter.Cost { return []limiter.Cost{limiter.Weight(6)} },
		}))
		if p := expect(t, l, "GET", 0); p.Remaining != 3 {
			t.Errorf("%d remain", p.Remaining)
		}
	})
}

package bench

import (
	"bufio"
	"fmt"
	"net"
	"net/http"
	"net/http/httptest"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/sluice/sluice/internal/inbound/rules"
	"github.com/sluice/sluice/internal/testkit/valkeytest"
	"github.com/sluice/sluice/limiter"
	"github.com/sluice/sluice/limiter/httplimit"
	"github.com/sluice/sluice/limiter/redisstore"
)

// Each client has a connection and a key of its own, and never reaches its limit.
// The clients run in this process, so they take their share of the processors.
const (
	httpClients = 2000
	httpRate    = "100000/hour"
	httpRun     = 4 * time.Second
)

var noContent = http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(http.StatusNoContent) })

func limitedByHeader(b *testing.B, store *limiter.Store) http.Handler {
	m, err := httplimit.New(httplimit.Config{
		Name: "bench", Store: store,
		Rules: []httplimit.Rule{{Name: "client", Key: []httplimit.KeyPart{httplimit.Header("Client")}, Limits: limiter.MustParse(httpRate)}},
	})
	if err != nil {
		b.Fatal(err)
	}
	return m.Wrap(noContent)
}

func limitedOnValkey(b *testing.B) http.Handler {
	store, err := redisstore.Open(valkeytest.Start(b).URL)
	if err != nil {
		b.Fatal(err)
	}
	b.Cleanup(func() { _ = store.Close() })
	return limitedByHeader(b, store)
}

func checkRoute(b *testing.B) http.Handler {
	set, err := rules.Parse("bench.yaml", []byte("{domain: web, descriptors: [{key: client, rate_limit: {limits: "+httpRate+"}}]}"))
	if err != nil {
		b.Fatal(err)
	}
	service, err := rules.New(set, rules.Options{})
	if err != nil {
		b.Fatal(err)
	}
	return service
}

func BenchmarkHTTPOneRequestASecond(b *testing.B)  { raceOverHTTP(b, time.Second) }
func BenchmarkHTTPTenRequestsASecond(b *testing.B) { raceOverHTTP(b, time.Second/10) }
func BenchmarkHTTPSaturated(b *testing.B)          { raceOverHTTP(b, 0) }

// raceOverHTTP has every client send a request each interval, or without a pause
// if that is zero. "unchecked" is how many replies had no rate limit headers: all
// without a limiter, and otherwise those that failed open.
func raceOverHTTP(b *testing.B, interval time.Duration) {
	for _, c := range []struct {
		name string
		open func(*testing.B) http.Handler
	}{
		{"no-limiter", func(*testing.B) http.Handler { return noContent }},
		{"middleware-memory", func(b *testing.B) http.Handler { return limitedByHeader(b, nil) }},
		{"middleware-valkey", limitedOnValkey},
		{"check-memory", checkRoute},
	} {
		b.Run(c.name, func(b *testing.B) {
			server := httptest.NewServer(c.open(b))
			defer server.Close()
			clients := make([]*httpClient, httpClients)
			for i := range clients {
				clients[i] = dialClient(b, server, i)
			}
			for b.Loop() {
				runClients(b, clients, interval)
			}
		})
	}
}

// An httpClient is leaner than http.Client, which would cost more than the server.
type httpClient struct {
	conn    net.Conn
	replies *bufio.Reader
	request []byte
}

func dialClient(b *testing.B, server *httptest.Server, id int) *httpClient {
	conn, err := net.Dial("tcp", server.Listener.Addr().String())
	if err != nil {
		b.Fatal(err)
	}
	b.Cleanup(func() { _ = conn.Close() })
	const request = "GET /v1/check?domain=web&client=%[1]d HTTP/1.1\r\nHost: bench\r\nClient: %[1]d\r\n\r\n"
	c := &httpClient{conn, bufio.NewReader(conn), fmt.Appendf(nil, request, id)}
	if _, err := c.get(); err != nil {
		b.Fatal(err)
	}
	return c
}

func (c *httpClient) get() (checked bool, err error) {
	if _, err := c.conn.Write(c.request); err != nil {
		return false, err
	}
	resp, err := http.ReadResponse(c.replies, nil)
	if err != nil {
		return false, err
	}
	if resp.StatusCode/100 != 2 {
		return false, fmt.Errorf("got %s", resp.Status)
	}
	return resp.Header.Get("X-Ratelimit-Limit") != "", resp.Body.Close()
}

// runClients spreads the clients evenly over the interval. It times each request
// from when it was due, so a server that falls behind cannot hide its queue.
func runClients(b *testing.B, clients []*httpClient, interval time.Duration) {
	var (
		done      sync.WaitGroup
		unchecked atomic.Int64
	)
	each := make([][]time.Duration, len(clients))
	start := time.Now()
	for i, c := range clients {
		done.Go(func() {
			due := start.Add(interval * time.Duration(i) / httpClients)
			for ; due.Sub(start) < httpRun && time.Since(start) < httpRun; due = due.Add(interval) {
				time.Sleep(time.Until(due))
				if interval == 0 {
					due = time.Now()
				}
				checked, err := c.get()
				if err != nil {
					b.Error(err)
					return
				}
				each[i] = append(each[i], time.Since(due))
				if !checked {
					unchecked.Add(1)
				}
			}
		})
	}
	done.Wait()
	elapsed := time.Since(start)
	latencies := slices.Concat(each...)
	if b.Failed() {
		b.FailNow()
	}
	slices.Sort(latencies)
	b.ReportMetric(0, "ns/op")
	b.ReportMetric(float64(len(latencies))/elapsed.Seconds(), "requests/s")
	b.ReportMetric(latencies[len(latencies)/2].Seconds()*1000, "p50-ms")
	b.ReportMetric(latencies[len(latencies)*99/100].Seconds()*1000, "p99-ms")
	b.ReportMetric(float64(unchecked.Load()), "unchecked")
}

// The middleware's default bound is half a million clients, whose keys are here
// as long as a bearer token.
func BenchmarkHTTPMillionClients(b *testing.B) {
	padding := strings.Repeat("x", 200)
	reportRetained(b, func() any {
		handler := limitedByHeader(b, nil)
		r := httptest.NewRequest(http.MethodGet, "/", nil)
		for i := range 1_000_000 {
			r.Header.Set("Client", padding+strconv.Itoa(i))
			w := httptest.NewRecorder()
			handler.ServeHTTP(w, r)
			if w.Code != http.StatusNoContent {
				b.Fatal(w.Code)
			}
		}
		return handler
	})
}

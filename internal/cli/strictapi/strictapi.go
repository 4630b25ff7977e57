// Package strictapi is a rate-limited API that does its own counting, for the
// demo and for tests. It shares no code with the gate: it keeps the arrival time
// of every call, and refuses any that an exact sliding window would.
package strictapi

import (
	"bytes"
	"encoding/json"
	"io"
	"math"
	"net/http"
	"slices"
	"sort"
	"strconv"
	"strings"
	"sync"
	"time"
)

// A Limit allows Calls in any span of length Per.
type Limit struct {
	Calls int
	Per   time.Duration
}

// Options describe the API.
type Options struct {
	Limits []Limit
	// Concurrency, if set, bounds the calls open at once.
	Concurrency int
	// Latency is how long each call takes.
	Latency time.Duration
	// KeyHeader, if set, names the tenant. Each has the limits to itself.
	KeyHeader string
	// Answer, if set, answers the calls that are within the limits. By default a
	// path that ends in /status/N is answered N, and any other 200 with an echo.
	Answer http.Handler
}

// A Call is one request as it arrived.
type Call struct {
	At                time.Time
	Key, Method, Path string
	Header            http.Header
	Body              []byte
	// Refused says that it broke a limit, and was answered 429.
	Refused bool
}

// A Report is what the API has counted.
type Report struct {
	Calls   []Call
	Refused int
	// Peaks has, for each limit, the most calls of one tenant in any one span.
	Peaks []int
	// PeakOpen is the most calls that one tenant had open at once.
	PeakOpen int
}

// An API is an [http.Handler].
type API struct {
	opts Options

	mu      sync.Mutex
	tenants map[string]*tenant
	report  Report
}

type tenant struct {
	arrivals []time.Time
	open     int
}

// New returns an API that has seen no call.
func New(o Options) *API {
	return &API{
		opts:    o,
		tenants: map[string]*tenant{},
		report:  Report{Peaks: make([]int, len(o.Limits))},
	}
}

// Report returns the counts so far.
func (a *API) Report() Report {
	a.mu.Lock()
	defer a.mu.Unlock()
	report := a.report
	report.Calls = slices.Clone(report.Calls)
	report.Peaks = slices.Clone(report.Peaks)
	return report
}

func (a *API) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	call := Call{
		Key:    r.Header.Get(a.opts.KeyHeader),
		Method: r.Method,
		Path:   r.URL.RequestURI(),
		Header: r.Header.Clone(),
	}
	index, wait := a.arrive(call)
	if wait > 0 {
		w.Header().Set("Retry-After", strconv.Itoa(int(math.Ceil(wait.Seconds()))))
		http.Error(w, "over the limit", http.StatusTooManyRequests)
		return
	}
	// The call is open until its reply is about to leave.
	leave := sync.OnceFunc(func() { a.leave(call.Key) })
	defer leave()

	body, _ := io.ReadAll(r.Body) // a caller that died mid-request has still called
	a.mu.Lock()
	a.report.Calls[index].Body = body
	a.mu.Unlock()
	select {
	case <-time.After(a.opts.Latency):
	case <-r.Context().Done():
		return
	}

	if a.opts.Answer != nil {
		r.Body = io.NopCloser(bytes.NewReader(body))
		a.opts.Answer.ServeHTTP(&closingWriter{w, leave}, r)
		return
	}
	leave()
	echo(w, &call, index, len(body))
}

// arrive counts a call. If that breaks a limit, it says how long to wait.
// index is the call's place in the report.
func (a *API) arrive(call Call) (index int, wait time.Duration) {
	a.mu.Lock()
	defer a.mu.Unlock()
	t := a.tenants[call.Key]
	if t == nil {
		t = &tenant{}
		a.tenants[call.Key] = t
	}
	call.At = time.Now()
	t.arrivals = append(t.arrivals, call.At)

	for i, limit := range a.opts.Limits {
		first := sort.Search(len(t.arrivals), func(j int) bool { return call.At.Sub(t.arrivals[j]) < limit.Per })
		window := t.arrivals[first:]
		a.report.Peaks[i] = max(a.report.Peaks[i], len(window))
		if len(window) > limit.Calls {
			// There is room again when this arrival has left the window.
			blocking := window[len(window)-limit.Calls]
			wait = max(wait, limit.Per-call.At.Sub(blocking))
		}
	}
	a.report.PeakOpen = max(a.report.PeakOpen, t.open+1)
	if a.opts.Concurrency > 0 && t.open >= a.opts.Concurrency {
		wait = max(wait, time.Second)
	}

	call.Refused = wait > 0
	if call.Refused {
		a.report.Refused++
	} else {
		t.open++
	}
	a.report.Calls = append(a.report.Calls, call)
	return len(a.report.Calls) - 1, wait
}

func (a *API) leave(key string) {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.tenants[key].open--
}

// A closingWriter counts its call as closed before the caller can know that it is.
type closingWriter struct {
	http.ResponseWriter
	leave func()
}

func (w *closingWriter) Write(p []byte) (int, error) {
	w.leave()
	return w.ResponseWriter.Write(p)
}

func (w *closingWriter) Unwrap() http.ResponseWriter { return w.ResponseWriter }

// echo is the default answer; see [Options.Answer].
func echo(w http.ResponseWriter, call *Call, index, size int) {
	w.Header().Set("Content-Type", "application/json")
	path, _, _ := strings.Cut(call.Path, "?")
	if _, code, ok := strings.Cut(path, "/status/"); ok {
		status, err := strconv.Atoi(code)
		if err == nil && status >= 200 && status <= 599 {
			w.WriteHeader(status)
		}
	}
	answer := map[string]any{"call": index + 1, "method": call.Method, "path": call.Path, "bytes": size}
	_ = json.NewEncoder(w).Encode(answer)
}

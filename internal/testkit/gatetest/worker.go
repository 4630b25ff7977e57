package gatetest

import (
	"crypto/rand"
	"slices"
	"testing"
	"time"

	"github.com/sluice/sluice/internal/gate"
)

// A worker is one handle on the store, at work on one key. Times are offsets
// from start. Its methods stop the test when the store fails.
type worker struct {
	*testing.T
	open  func(*testing.T) gate.Store
	store gate.Store
	key   string
}

func newWorker(t *testing.T, open func(*testing.T) gate.Store) *worker {
	return &worker{T: t, open: open, store: open(t), key: "books/" + rand.Text()}
}

// another returns a worker with a handle of its own, on the same key.
func (w *worker) another() *worker {
	return &worker{T: w.T, open: w.open, store: w.open(w.T), key: w.key}
}

// forEach runs check on a new key for each algorithm, with a limit of ten in
// ten seconds.
func (w *worker) forEach(algorithms []gate.Algorithm, check func(*worker, gate.Limit)) {
	for _, a := range algorithms {
		w.Run(a.String(), func(t *testing.T) {
			check(newWorker(t, w.open), gate.Limit{Amount: 10, Period: 10 * second, Algorithm: a})
		})
	}
}

var (
	windows = []gate.Algorithm{gate.SlidingWindow, gate.SlidingLog, gate.FixedWindow}
	// bursting are the algorithms that admit their whole amount at one instant.
	bursting = append(slices.Clip(windows), gate.TokenBucket)
	all      = append(slices.Clip(bursting), gate.LeakyBucket)
)

// request asks for one call under limits, which the store must accept.
func (w *worker) request(limits ...gate.Limit) gate.Request {
	w.Helper()
	ready, err := gate.Prepare(limits...)
	w.must(err)
	w.must(w.store.Check(ready, 3))
	return gate.Request{Limits: ready, Cost: 1}
}

func costing(r gate.Request, cost int64) gate.Request {
	r.Cost = cost
	return r
}

func leasing(r gate.Request, id string, concurrency int) gate.Request {
	r.Lease = id
	r.LeaseFor = 10 * second
	r.Concurrency = concurrency
	return r
}

func (w *worker) must(err error) {
	w.Helper()
	if err != nil {
		w.Fatal(err)
	}
}

// try is safe to call from any goroutine.
func (w *worker) try(at time.Duration, r gate.Request) (gate.Decision, error) {
	d, err := w.store.Acquire(w.Context(), w.key, r, start.Add(at))
	if err == nil && d.WaitSaved != nil {
		err = d.WaitSaved(w.Context())
	}
	return d, err
}

func (w *worker) acquire(at time.Duration, r gate.Request) gate.Decision {
	w.Helper()
	d, err := w.try(at, r)
	w.must(err)
	if d.At != start.Add(at) {
		w.Fatalf("at %v: the decision is dated %v", at, d.At.Sub(start))
	}
	if (d.State != nil) != r.Report {
		w.Fatalf("at %v: Report is %t, but the state is %+v", at, r.Report, d.State)
	}
	return d
}

var verdictNames = map[gate.Verdict]string{
	gate.Granted: "Granted", gate.Stale: "Stale", gate.Full: "Full", gate.Capped: "Capped", gate.Busy: "Busy",
}

func (w *worker) expect(at time.Duration, r gate.Request, verdict gate.Verdict, wait time.Duration) gate.Decision {
	w.Helper()
	d := w.acquire(at, r)
	if d.Verdict != verdict || d.Wait != wait {
		w.Fatalf("at %v: got %s with a wait of %v, want %s with %v",
			at, verdictNames[d.Verdict], d.Wait, verdictNames[verdict], wait)
	}
	return d
}

func (w *worker) granted(at time.Duration, r gate.Request) gate.Decision {
	w.Helper()
	return w.expect(at, r, gate.Granted, 0)
}

func (w *worker) full(at time.Duration, r gate.Request, wait time.Duration) gate.Decision {
	w.Helper()
	return w.expect(at, r, gate.Full, wait)
}

// opensAt checks that r is refused at from and just before opening, and
// granted exactly then.
func (w *worker) opensAt(from, opening time.Duration, r gate.Request) gate.Decision {
	w.Helper()
	w.full(from, r, opening-from)
	w.full(opening-ms, r, ms)
	return w.granted(opening, r)
}

// admits checks that r is granted exactly n times at one instant.
func (w *worker) admits(at time.Duration, r gate.Request, n int) {
	w.Helper()
	for i := range n + 1 {
		d := w.acquire(at, r)
		if (d.Verdict == gate.Granted) != (i < n) {
			w.Fatalf("at %v: request %d is %s, want %d grants", at, i+1, verdictNames[d.Verdict], n)
		}
	}
}

// shows checks what d says of the limit that it singles out.
func (w *worker) shows(d gate.Decision, limit int, remaining int64, reset time.Duration) {
	w.Helper()
	if d.Limit != limit || d.Remaining != remaining || d.Reset != reset {
		w.Fatalf("at %v: limit %d has %d left and more in %v, want limit %d, %d and %v",
			d.At.Sub(start), d.Limit, d.Remaining, d.Reset, limit, remaining, reset)
	}
}

func (w *worker) settle(at time.Duration, s gate.Settlement) {
	w.Helper()
	w.must(w.store.Settle(w.Context(), w.key, s, start.Add(at)))
}

func (w *worker) load(at time.Duration) gate.State {
	w.Helper()
	state, err := w.store.Load(w.Context(), w.key, start.Add(at))
	w.must(err)
	return state
}

// used checks how much of each of r's limits the stored state shows in use.
func (w *worker) used(at time.Duration, r gate.Request, want ...int64) {
	w.Helper()
	state := w.load(at)
	got := usage(&state, r, at)
	if !slices.Equal(got, want) {
		w.Fatalf("at %v: the state shows %v used, want %v", at, got, want)
	}
}

func usage(state *gate.State, r gate.Request, at time.Duration) []int64 {
	used := make([]int64, len(r.Limits))
	for i := range r.Limits {
		used[i] = state.Meter(r.Limits[i].Meter).Used(&r.Limits[i], start.Add(at))
	}
	return used
}

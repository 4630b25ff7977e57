//go:build services

package e2e

import (
	"io"
	"net/http"
	"sync/atomic"
	"testing"
	"time"

	"github.com/sluice/sluice/internal/cli/strictapi"
	"github.com/sluice/sluice/internal/job"
	"github.com/sluice/sluice/internal/testkit/rig"
)

const faultConfig = `
apis:
  books:
    url: API_URL
    limits: [8/3s, 5000/day]
    concurrency: 3
    margin: 1s
    timeout: 3s
`

// shortTimeout brings a crashed consumer's batch back soon.
var shortTimeout = map[string]string{"FunctionTimeout": "12", "BatchSize": "4"}

func TestConsumersKilledMidCallLoseNothing(t *testing.T) {
	t.Parallel()
	var consumers []*rig.Function
	var answered atomic.Int64
	started := make(chan struct{})
	cutShort := make(chan string, 2)
	killer := http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if n := answered.Add(1); n == 3 || n == 11 {
			<-started
			for _, consumer := range consumers {
				consumer.Kill()
			}
			<-r.Context().Done() // the caller is gone
			cutShort <- r.URL.Path
		}
		_, _ = io.WriteString(w, "{}")
	})
	api := strictapi.Options{Limits: limit(8, 3*time.Second), Concurrency: 3, Latency: 200 * time.Millisecond, Answer: killer}
	w := newWorld(t, api, rig.Options{Config: faultConfig, Parameters: shortTimeout})
	ids := w.submit("job", 20)
	consumers = w.Consume(3)
	close(started)
	w.Pump(5 * time.Second)

	attempts := map[string]int{}
	for _, id := range ids {
		attempts["/"+id] = w.await(id, job.Succeeded).Attempts
	}
	w.awaitEmptyQueue()

	calls := w.calls()
	for range cap(cutShort) {
		if path := <-cutShort; len(calls[path]) < 2 {
			t.Errorf("%s was cut short, and not called again", path)
		}
	}
	for path, n := range attempts {
		if len(calls[path]) == 0 || len(calls[path]) > n {
			t.Fatalf("%s was called %d times in %d attempts", path, len(calls[path]), n)
		}
		first := calls[path][0].Header.Get("Idempotency-Key")
		for _, call := range calls[path] {
			if key := call.Header.Get("Idempotency-Key"); key == "" || key != first {
				t.Errorf("%s was called with the idempotency keys %q and %q", path, first, key)
			}
		}
	}
	if deadLetters := rig.Drain(t, w.DLQ); len(deadLetters) > 0 {
		t.Errorf("the DLQ has %v", deadLetters)
	}
}

func TestNoCallIsMadeWhileTheTableIsUnreachable(t *testing.T) {
	t.Parallel()
	api := strictapi.Options{Limits: limit(8, 3*time.Second), Concurrency: 3, Latency: 200 * time.Millisecond}
	w := newWorld(t, api, rig.Options{Config: faultConfig, Parameters: shortTimeout})
	ids := w.submit("job", 24)
	consumers := w.Consume(3)
	w.Pump(5 * time.Second)

	rig.Eventually(t, "the first calls", func() bool { return len(w.api.Report().Calls) >= 4 })
	w.CutOffTable(true)
	before := len(w.api.Report().Calls)
	warnings := len(logged("error", consumers...))
	w.expect(http.StatusServiceUnavailable, http.MethodPost, "/v1/jobs", `{"id": "too-early", "path": "/too-early"}`)
	rig.Eventually(t, "the consumers to run into the outage", func() bool { return len(logged("error", consumers...)) >= warnings+12 })
	// Only the three permits that were already granted can still be used.
	if during := len(w.api.Report().Calls) - before; during > 3 {
		t.Errorf("%d calls were made without the table", during)
	}
	w.CutOffTable(false)

	for _, id := range ids {
		w.await(id, job.Succeeded)
	}
	w.awaitEmptyQueue()
	if calls := w.calls(); len(calls) != len(ids) {
		t.Errorf("%d jobs were called, want %d", len(calls), len(ids))
	}
	if deadLetters := rig.Drain(t, w.DLQ); len(deadLetters) > 0 {
		t.Errorf("the DLQ has %v", deadLetters)
	}
}

package redisgate

import (
	"context"
	"errors"
	"runtime"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/valkey-io/valkey-go"

	"github.com/sluice/sluice/internal/gate"
)

func TestBatchOnMiniredis(t *testing.T) {
	m, _ := startMiniredis(t)
	_, err := m.Lpush("sluice:list", "not a string")
	must(t, err)
	// Left to itself, the client takes miniredis for a cluster.
	client, err := valkey.NewClient(valkey.ClientOption{InitAddress: []string{m.Addr()}, DisableCache: true, ForceSingleClient: true})
	must(t, err)
	defer client.Close()
	store := New(client)
	store.runner.portable.Store(true)
	batchAnswersEachCall(t, store)
}

// batchAnswersEachCall sends one full batch, with a call that its caller gave up
// on, one whose key "list" is of another type, and many that share a key.
func batchAnswersEachCall(t *testing.T, store *Store) {
	const amount = 10
	r := hourly(t, amount)
	store.runner.inFlight = maxInFlight // so that every call waits for the batch to fill

	gone, cancel := context.WithCancel(t.Context())
	go func() {
		defer cancel()
		for waiting := 0; waiting == 0; runtime.Gosched() {
			store.runner.mu.Lock()
			waiting = len(store.runner.waiting)
			store.runner.mu.Unlock()
		}
	}()
	if _, err := store.Acquire(gone, "cancelled", r, 0); !errors.Is(err, context.Canceled) {
		t.Fatalf("the cancelled call got %v", err)
	}

	var done sync.WaitGroup
	done.Go(func() {
		if _, err := store.Acquire(t.Context(), "list", r, 0); err == nil || !strings.Contains(err.Error(), "WRONGTYPE") {
			t.Errorf("the key of another type gave %v", err)
		}
	})
	decisions := make([]gate.Decision, maxBatch-2)
	for i := range decisions {
		done.Go(func() {
			r := r
			r.Report = true
			if i%2 == 0 {
				r.Lease = strconv.Itoa(i)
				r.LeaseFor = time.Hour
			}
			d, err := store.Acquire(t.Context(), "shared", r, 0)
			if err != nil || (r.Lease != "" && d.State.Holds(r.Lease) != (d.Verdict == gate.Granted)) {
				t.Errorf("call %d: %+v, %v", i, d, err)
			}
			decisions[i] = d
		})
	}
	done.Wait()

	places := map[int64]int{}
	for _, d := range decisions {
		if d.Verdict == gate.Granted {
			places[d.Remaining]++
		}
	}
	if len(places) != amount || places[0] != 1 {
		t.Errorf("the grants left %v, want each of 0 to %d once", places, amount-1)
	}
	if state, err := store.Load(t.Context(), "cancelled", 0); err != nil || state.Writes != 0 {
		t.Errorf("the cancelled call was sent: %+v, %v", state, err)
	}
}

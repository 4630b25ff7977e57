package tiergate

import (
	"context"
	"strconv"
	"testing"
	"time"

	"github.com/sluice/sluice/internal/gate"
	"github.com/sluice/sluice/internal/gate/memgate"
	"github.com/sluice/sluice/internal/testkit/gatetest"
)

func TestRememberConforms(t *testing.T) {
	shared := memgate.New()
	gatetest.Run(t, func(*testing.T) gate.Store { return CacheRefusals(shared) })
}

func TestFloodCostsOneRequestASecond(t *testing.T) {
	shared := newSpy()
	store := CacheRefusals(shared)
	r := request(t, gate.Limit{Amount: 100, Period: time.Minute})
	r.Cost = 100
	acquire(t, store, r, 0)
	for i := range 10_000 {
		at := time.Duration(i) * time.Millisecond
		r.Cost = int64(1 + i%100)
		if d := acquire(t, store, r, at); d.Verdict != gate.Full || d.Wait != time.Minute-at {
			t.Fatalf("at %v: %+v", at, d)
		}
	}
	if n := shared.acquires.Load(); n != 1+10 {
		t.Fatalf("%d requests reached the store, want the grant and one a second", n)
	}
}

// ahead is a store whose clock is an hour ahead of its callers'.
type ahead struct{ gate.Store }

func (a ahead) Acquire(ctx context.Context, key string, r gate.Request, now gate.Instant) (gate.Decision, error) {
	return a.Store.Acquire(ctx, key, r, now.Add(time.Hour))
}

func TestRememberedRefusalRunsOnTheStoresClock(t *testing.T) {
	const period = 600 * time.Millisecond
	store := CacheRefusals(ahead{memgate.New()})
	r := request(t, gate.Limit{Amount: 1, Period: period})
	acquire(t, store, r, 0)
	acquire(t, store, r, 0)
	if d := acquire(t, store, r, period-time.Millisecond); d.Wait != time.Millisecond {
		t.Errorf("just before the window ends: %+v", d)
	}
	if d := acquire(t, store, r, period); d.Verdict != gate.Granted {
		t.Errorf("as the window ends: %+v", d)
	}
}

func TestRefusalOvertakenByARefundIsNotRemembered(t *testing.T) {
	shared := newSpy()
	store := CacheRefusals(shared)
	r := request(t, gate.Limit{Amount: 1, Period: time.Minute})
	d := acquire(t, store, r, 0)
	shared.afterAcquire = func() {
		shared.afterAcquire = nil
		must(t, store.Settle(t.Context(), key, gate.Settlement{Grant: r, At: d.At, Unsent: true}, d.At))
	}
	acquire(t, store, r, 0)
	if d := acquire(t, store, r, 0); d.Verdict != gate.Granted {
		t.Fatalf("after the refund: %+v", d)
	}
}

func TestRememberedRefusalsAreBounded(t *testing.T) {
	const keys = 5000
	var sh shard
	state := new(gate.State)
	for i := range keys {
		sh.put(strconv.Itoa(i), &refusal{state: state}, 0)
	}
	if n := len(sh.refusals); n == 0 || n*footprint(state) > shardBytes || sh.refusals[strconv.Itoa(keys-1)] == nil {
		t.Fatalf("a shard holds %d refusals in %d bytes", n, sh.bytes)
	}
}

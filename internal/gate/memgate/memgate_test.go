package memgate

import (
	"fmt"
	"reflect"
	"sync"
	"sync/atomic"
	"testing"
	"time"
	"unsafe"

	"pgregory.net/rapid"

	"github.com/sluice/sluice/internal/gate"
	"github.com/sluice/sluice/internal/testkit/gatetest"
)

var start = gate.At(time.Date(2030, 1, 1, 0, 0, 0, 0, time.UTC))

func request(t *testing.T, amount int64, period time.Duration) *gate.Request {
	t.Helper()
	limits, err := gate.Prepare(gate.Limit{Amount: amount, Period: period})
	if err != nil {
		t.Fatal(err)
	}
	return &gate.Request{Limits: limits, Cost: 1}
}

func granted(s *Store, key string, r *gate.Request, now gate.Instant) bool {
	var d gate.Decision
	s.AcquireInto(&d, key, r, now)
	return d.Verdict == gate.Granted
}

func TestConformance(t *testing.T) {
	store := New()
	gatetest.Run(t, func(*testing.T) gate.Store { return store })
}

func TestPackingKeepsEveryField(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		want := rapid.Make[gate.State]().Draw(t, "state")
		var got gate.State
		packed(pack(nil, &want)).unpack(&got)
		if fmt.Sprintf("%+v", got) != fmt.Sprintf("%+v", want) { // nil and empty lists are alike
			t.Fatalf("got %+v", got)
		}
	})
}

func TestKeysStayExactWhileOthersPackThem(t *testing.T) {
	const keys = 3 * maxActive
	const amount = 3
	s := NewBounded(minShardKeys) // one shard

	r := request(t, amount, time.Hour)
	var grants [keys]atomic.Int64
	var wg sync.WaitGroup
	for range 8 {
		wg.Go(func() {
			for i := range 2 * keys {
				if granted(s, fmt.Sprint(i%keys), r, start) {
					grants[i%keys].Add(1)
				}
			}
		})
	}
	wg.Wait()
	for i := range grants {
		if n := grants[i].Load(); n != amount {
			t.Fatalf("key %d was granted %d, want %d", i, n, amount)
		}
	}
	if packed := len(s.shards[0].packed); packed != keys-maxActive {
		t.Errorf("%d keys are packed, want %d", packed, keys-maxActive)
	}
}

func TestIdleKeysAreDroppedThoughNoNewKeyComes(t *testing.T) {
	for _, s := range []*Store{New(), NewBounded(minShardKeys)} {
		short := request(t, 1, time.Second)
		long := request(t, 1, time.Hour)
		granted(s, "stays", long, start)
		for i := range 2000 {
			granted(s, fmt.Sprint(i), short, start)
		}
		for at := time.Second; at <= 2*sweepRound; at += time.Second {
			if granted(s, "stays", long, start.Add(at)) {
				t.Fatalf("a live key was forgotten after %s", at)
			}
		}
		if s.Len() != 1 {
			t.Errorf("%d keys are left, want 1", s.Len())
		}
	}
}

func TestBoundHoldsAndSparesABusyKey(t *testing.T) {
	for _, bound := range []int{1, 100, 1000, 3 * minShardKeys} {
		s := NewBounded(bound)
		r := request(t, 1, time.Hour)
		granted(s, "flooder", r, start)
		for i := range 3 * bound {
			now := start.Add(time.Duration(2*i) * time.Microsecond)
			if !granted(s, fmt.Sprint(i), r, now) {
				t.Fatalf("bound %d: new key %d was refused", bound, i)
			}
			if granted(s, "flooder", r, now+1) && bound > 1 {
				t.Fatalf("bound %d: the busy key was displaced by key %d", bound, i)
			}
		}
		if s.Len() != bound {
			t.Errorf("bound %d: %d keys are held", bound, s.Len())
		}
	}
}

func TestLookingMakesNoKey(t *testing.T) {
	s := New()
	state, _ := s.Load(t.Context(), "key", start)
	_ = s.Settle(t.Context(), "key", gate.Settlement{}, start)
	if s.Len() != 0 || !reflect.DeepEqual(state, gate.State{}) {
		t.Errorf("%d keys, state %+v", s.Len(), state)
	}
}

func TestADecisionWritesOneCacheLine(t *testing.T) {
	const line = 64
	var e entry
	from := unsafe.Offsetof(e.State) + unsafe.Offsetof(gate.State{}.Until)
	to := unsafe.Offsetof(e.firstMeter) + unsafe.Offsetof(e.firstMeter[0].Buckets) - 1
	if unsafe.Sizeof(uintptr(0)) == 8 && (from/line != to/line || unsafe.Sizeof(e)%line != 0) {
		t.Errorf("bytes %d to %d of %d are written: reorder entry's fields", from, to, unsafe.Sizeof(e))
	}
}

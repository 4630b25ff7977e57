package tiergate

import (
	"context"
	"errors"
	"math/rand/v2"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/sluice/sluice/internal/gate"
	"github.com/sluice/sluice/internal/gate/memgate"
	"github.com/sluice/sluice/internal/testkit/gatetest"
)

const (
	key = "books/tenant"
	day = 24 * time.Hour
)

var start = gate.At(time.Date(2040, time.January, 2, 0, 0, 0, 0, time.UTC))

// A spy is a memory store that counts its writes, and can break.
type spy struct {
	gate.Store
	acquires, settles atomic.Int64
	afterAcquire      func()
	beforeReplace     func()
	broken            error
}

func newSpy() *spy { return &spy{Store: memgate.New()} }

func (s *spy) Acquire(ctx context.Context, key string, r gate.Request, now gate.Instant) (gate.Decision, error) {
	s.acquires.Add(1)
	if s.broken != nil {
		return gate.Decision{}, s.broken
	}
	if s.afterAcquire != nil {
		defer s.afterAcquire()
	}
	return s.Store.Acquire(ctx, key, r, now)
}

func (s *spy) Settle(ctx context.Context, key string, end gate.Settlement, now gate.Instant) error {
	s.settles.Add(1)
	return s.Store.Settle(ctx, key, end, now)
}

func (s *spy) Replace(ctx context.Context, key string, next gate.State, now gate.Instant) (bool, error) {
	if s.beforeReplace != nil {
		s.beforeReplace()
	}
	return s.Store.Replace(ctx, key, next, now)
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func tiered(t *testing.T, front, back gate.Store) *Store {
	s := New(front, back)
	t.Cleanup(func() { must(t, s.Close()) })
	return s
}

func request(t *testing.T, limits ...gate.Limit) gate.Request {
	t.Helper()
	ready, err := gate.Prepare(limits...)
	must(t, err)
	return gate.Request{Limits: ready, Cost: 1}
}

func daily(t *testing.T, amount int64) gate.Request {
	return request(t, gate.Limit{Amount: amount, Period: day})
}

func acquire(t *testing.T, store gate.Store, r gate.Request, at time.Duration) gate.Decision {
	t.Helper()
	d, err := store.Acquire(t.Context(), key, r, start.Add(at))
	must(t, err)
	return d
}

// grants asks n times at one instant, and counts the grants.
func grants(t *testing.T, store gate.Store, r gate.Request, at time.Duration, n int) (granted int64) {
	t.Helper()
	for range n {
		if acquire(t, store, r, at).Verdict == gate.Granted {
			granted++
		}
	}
	return granted
}

// used is what store shows in use of r's last limit.
func used(t *testing.T, store gate.Store, r gate.Request, at time.Duration) int64 {
	t.Helper()
	state, err := store.Load(t.Context(), key, start.Add(at))
	must(t, err)
	l := &r.Limits[len(r.Limits)-1]
	return state.Meter(l.Meter).Used(l, start.Add(at))
}

func expect(t *testing.T, what string, got, want int64) {
	t.Helper()
	if got != want {
		t.Errorf("%s: got %d, want %d", what, got, want)
	}
}

func TestTieredConforms(t *testing.T) {
	front := memgate.New()
	back := memgate.New()
	gatetest.Run(t, func(t *testing.T) gate.Store { return CacheRefusals(tiered(t, front, back)) })
}

// Few of the suite's limits are long, so run it again as if all were.
func TestTieredConformsWithEveryLimitLong(t *testing.T) {
	front := memgate.New()
	back := memgate.New()
	gatetest.Run(t, func(t *testing.T) gate.Store {
		s := tiered(t, front, back)
		s.longThreshold = 0
		return s
	},
		// Only the process that was granted a lease knows it in the back store.
		"RepeatedLeaseIsAFreeGrant", "ContendedRefundsCountOnce",
		// These count what is used while other processes may hold blocks.
		"ContendedLimitsHoldOnSkewedClocks", "ContendedLeasesHold")
}

func TestLosingTheFrontStoreKeepsTheDaysQuota(t *testing.T) {
	for a := range gate.TokenBucket + 1 {
		front := newSpy()
		r := request(t, gate.Limit{Amount: 1000, Period: day, Algorithm: a})
		store := tiered(t, front, memgate.New())
		expect(t, a.String()+" before", grants(t, store, r, 0, 600), 600)
		front.Store = memgate.New()
		expect(t, a.String()+" shown", used(t, store, r, 0), 600)
		if d := acquire(t, store, r, 0); d.Remaining != 399 {
			t.Errorf("%s: %d remain, want 399", a, d.Remaining)
		}
		expect(t, a.String()+" after", grants(t, store, r, 0, 600), 399)
	}
}

func TestWorkersWithOnlyTheBackStoreShareTheQuota(t *testing.T) {
	front := memgate.New()
	back := memgate.New()
	r := request(t, gate.Limit{Amount: 100, Period: time.Minute}, gate.Limit{Amount: 50, Period: day})
	old := r
	old.Control = "the old stack's"
	expect(t, "old", grants(t, back, old, 0, 30), 30)
	store := tiered(t, front, back)
	expect(t, "tiered", grants(t, store, r, time.Minute, 15), 15)
	expect(t, "old again", grants(t, back, old, time.Minute, 30), 5)

	r.Report = true
	r.Lease = "refused"
	r.LeaseFor = time.Minute
	d := acquire(t, store, r, time.Hour)
	if d.Verdict != gate.Full || d.Limit != 1 || d.Wait != 23*time.Hour || d.State.Holds("refused") {
		t.Errorf("with the day spent: %+v", d)
	}
	expect(t, "reported", d.State.Meter(r.Limits[1].Meter).Used(&r.Limits[1], d.At), 50)
	expect(t, "in front, after the refusal", used(t, front, r, time.Hour), 15)
}

func TestShortLimitsNeverReachTheBackStore(t *testing.T) {
	back := newSpy()
	store := tiered(t, memgate.New(), back)
	r := request(t, gate.Limit{Amount: 5, Period: time.Minute}, gate.Limit{Amount: 5000, Period: day})
	expect(t, "grants", grants(t, store, r, 0, 500), 5)
	r.Limits = r.Limits[:1]
	expect(t, "grants", grants(t, store, r, time.Minute, 500), 5)
	expect(t, "acquires", back.acquires.Load(), 5)
}

func TestShortLivedWorkersWasteNothing(t *testing.T) {
	front := memgate.New()
	back := memgate.New()
	r := daily(t, 5000)
	var granted int64
	for range 300 {
		granted += grants(t, New(front, back), r, 0, 20) // and is never closed
	}
	expect(t, "grants", granted, 5000)
}

func TestBusyKeyAcquiresBlocksAndGivesBackTheRest(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const calls = 20_000
		back := newSpy()
		r := daily(t, 10_000_000)
		store := tiered(t, memgate.New(), back)
		for i := range calls { // 5,000 a second, each a token cheaper than declared
			at := time.Duration(i) * 200 * time.Microsecond
			r.Cost = 3
			d := acquire(t, store, r, at)
			must(t, store.Settle(t.Context(), key, gate.Settlement{Grant: r, At: d.At, Actual: []int64{2}}, d.At))
		}
		if writes := back.acquires.Load() + back.settles.Load(); writes > calls/100 {
			t.Errorf("%d calls took %d writes", calls, writes)
		}
		if spare := used(t, back, r, time.Minute) - 2*calls; spare <= 0 || spare > 3*5000/rateShare {
			t.Errorf("%d are acquired and unused", spare)
		}
		time.Sleep(blockLife)
		synctest.Wait()
		expect(t, "used once idle", used(t, back, r, time.Minute), 2*calls)
	})
}

func TestCloseGivesBackTheRest(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		back := memgate.New()
		r := daily(t, 100_000)
		store := New(memgate.New(), back)
		grants(t, store, r, 0, 1000)
		if used(t, back, r, 0) == 1000 {
			t.Fatal("no block is open")
		}
		must(t, store.Close())
		expect(t, "used", used(t, back, r, 0), 1000)
	})
}

func TestWaitingCallersShareOneRefill(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		back := newSpy()
		r := daily(t, 100_000)
		back.afterAcquire = func() { time.Sleep(5 * time.Millisecond) }
		store := tiered(t, memgate.New(), back)
		var done sync.WaitGroup
		for range 200 {
			done.Go(func() { acquire(t, store, r, 0) })
		}
		done.Wait()
		expect(t, "acquires", back.acquires.Load(), 2)
		expect(t, "used", used(t, back, r, 0), 200)
	})
}

func TestBlocksLeaveTheReserveAlone(t *testing.T) {
	front := newSpy()
	back := memgate.New()
	r := request(t, gate.Limit{Amount: 10_000, Period: day, Reserve: 9000})
	urgent := r
	urgent.Urgent = true
	store := tiered(t, front, back)
	expect(t, "urgent", grants(t, store, urgent, 0, 1200), 1200)
	front.Store = memgate.New()
	expect(t, "normal", grants(t, store, r, 0, 10), 0)
}

func TestBrokenBackStoreGrantsNothingAndHoldsNothing(t *testing.T) {
	front := memgate.New()
	back := newSpy()
	r := daily(t, 10)
	r.Lease = "a"
	r.LeaseFor = time.Minute
	r.Concurrency = 1
	store := tiered(t, front, back)
	back.broken = errors.New("throttled")
	if _, err := store.Acquire(t.Context(), key, r, start); !errors.Is(err, back.broken) {
		t.Fatalf("got %v, want the back store's error", err)
	}
	back.broken = nil
	r.Lease = "b"
	expect(t, "grants", grants(t, store, r, 0, 3), 3) // the same lease three times
	expect(t, "used", used(t, store, r, 0), 1)
}

func TestAnotherProcessCanChargeALeaseButNotCreditIt(t *testing.T) {
	front := memgate.New()
	back := memgate.New()
	r := daily(t, 100)
	store := tiered(t, front, back)
	other := tiered(t, front, back)
	r.Cost = 10
	r.LeaseFor = time.Minute
	for _, actual := range []int64{25, 1} {
		r.Lease = strconv.FormatInt(actual, 10)
		end := gate.Settlement{Grant: r, At: acquire(t, store, r, 0).At, Actual: []int64{actual}}
		must(t, other.Settle(t.Context(), key, end, start))
		must(t, other.Settle(t.Context(), key, end, start))
	}
	expect(t, "used", used(t, back, r, 0), 25+10)
}

func TestReplacedMetersReachTheBackStore(t *testing.T) {
	front := newSpy()
	back := newSpy()
	before := daily(t, 100)
	after := request(t, gate.Limit{Amount: 100, Period: day, Algorithm: gate.FixedWindow})
	store := tiered(t, front, back)
	grants(t, store, before, 0, 10)

	state, err := store.Load(t.Context(), key, start)
	must(t, err)
	writes := state.Writes
	carried := after
	carried.Cost = 10
	state.Spend(&carried, start)
	state.Writes = writes
	back.beforeReplace = func() { // another worker gets in between the two writes
		back.beforeReplace = nil
		grants(t, back, before, 0, 5)
	}
	if replaced, err := store.Replace(t.Context(), key, state, start); err != nil || !replaced {
		t.Fatalf("Replace: %t, %v", replaced, err)
	}
	front.Store = memgate.New()
	expect(t, "the old limit", used(t, store, before, 0), 15)
	expect(t, "the new limit", grants(t, store, after, 0, 100), 90)
}

// The front store forgets everything all the time, so only the blocks keep the
// limit. Calls come in rushes around the ends of buckets and windows.
func TestBlocksAreNeverOver(t *testing.T) {
	const amount = 1500
	const period = time.Hour
	for seed := range uint64(6) {
		synctest.Test(t, func(t *testing.T) {
			random := rand.New(rand.NewPCG(seed, 1))
			r := request(t, gate.Limit{Amount: amount, Period: period, Algorithm: gate.Algorithm(seed % 3)})
			front := forgetful{}
			back := memgate.New()
			workers := []gate.Store{back, tiered(t, front, back), tiered(t, front, back)}
			var calls []gatetest.Call
			for hour, attempts := range []int{900, 2500, 900, 2500} {
				at := time.Duration(hour+1)*period - time.Duration(300+random.IntN(600))*time.Millisecond
				for range attempts {
					at += time.Duration(random.IntN(2000)) * time.Microsecond
					worker := workers[random.IntN(len(workers))]
					r.Cost = 1 + random.Int64N(2)
					switch d := acquire(t, worker, r, at); {
					case d.Verdict != gate.Granted:
					case random.IntN(8) == 0:
						must(t, worker.Settle(t.Context(), key, gate.Settlement{Grant: r, At: d.At, Unsent: true}, d.At))
					default:
						calls = append(calls, gatetest.Call{At: d.At, Cost: r.Cost})
					}
				}
			}
			if err := gatetest.CheckCalls(r.Limits[0], calls, 0); err != nil || len(calls) < amount {
				t.Fatalf("seed %d: %d calls: %v", seed, len(calls), err)
			}
		})
	}
}

// forgetful is a store that has always just lost its data.
type forgetful struct{ gate.Store }

func (forgetful) Acquire(_ context.Context, _ string, r gate.Request, now gate.Instant) (gate.Decision, error) {
	return new(gate.State).Acquire(&r, now), nil
}

func (forgetful) Settle(context.Context, string, gate.Settlement, gate.Instant) error { return nil }

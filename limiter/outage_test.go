package limiter_test

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/sluice/sluice/internal/testkit/gateclienttest"
	"github.com/sluice/sluice/limiter"
)

// failFor sets one of a store's faults for a time.
func failFor(fault *atomic.Bool, d time.Duration) {
	fault.Store(true)
	time.AfterFunc(d, func() { fault.Store(false) })
}

func TestWaitRidesOutAnOutage(t *testing.T) {
	for _, c := range []struct {
		outage time.Duration
		hung   bool
		keys   int
	}{{time.Second, false, 1}, {time.Second, false, 100}, {5 * time.Minute, false, 3}, {20 * time.Second, true, 3}} {
		synctest.Test(t, func(t *testing.T) {
			config, store := shared("1000/minute")
			config.Concurrency = 2
			l := newLimiter(t, config)
			fault := &store.Broken
			if c.hung {
				fault = &store.Hung
			}
			failFor(fault, c.outage)
			ctx, cancel := context.WithTimeout(t.Context(), c.outage+3*time.Second)
			defer cancel()
			var wg sync.WaitGroup
			for i := range 100 {
				wg.Go(func() {
					p, err := l.Wait(ctx, fmt.Sprint(i%c.keys))
					if err != nil || p.Degraded {
						t.Errorf("%+v: degraded %t, error %v", c, p.Degraded, err)
					}
					_ = p.Release(ctx)
				})
			}
			wg.Wait()
			if calls := store.Calls.Load(); calls > 500+int64(c.outage/time.Second) {
				t.Errorf("%+v: %d calls to the store", c, calls)
			}
		})
	}
}

func TestEveryWaiterThatGivesUpNamesTheOutage(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		config, store := shared("1000/minute")
		l := newLimiter(t, config)
		store.Broken.Store(true)
		start := time.Now()
		var wg sync.WaitGroup
		// The first holds up the others, and zero is no deadline.
		for _, deadline := range []time.Duration{30 * time.Second, 50 * time.Millisecond, 0, 0, 3 * time.Minute} {
			wg.Go(func() {
				ctx := t.Context()
				want := time.Minute
				if deadline > 0 {
					var cancel context.CancelFunc
					ctx, cancel = context.WithTimeout(ctx, deadline)
					defer cancel()
					want = deadline
				}
				p, err := l.Wait(ctx, "k")
				named := errors.Is(err, limiter.ErrStoreDown) && errors.Is(err, gateclienttest.ErrBroken)
				if !named || errors.Is(err, context.DeadlineExceeded) != (deadline > 0) || p.Refusal != limiter.StoreDown || time.Since(start) != want {
					t.Errorf("deadline %s: %s and %v after %s", deadline, p.Refusal, err, time.Since(start))
				}
			})
			synctest.Wait()
		}
		wg.Wait()
	})
}

func TestAWaiterWithNoDeadlineGivesUpBehindOneWhoseDeadlineIsFar(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		config, store := shared("1000/minute")
		l := newLimiter(t, config)
		store.Broken.Store(true)
		far, cancel := context.WithTimeout(t.Context(), time.Hour)
		defer cancel()
		go func() { _, _ = l.Wait(far, "k") }()
		start := time.Now()
		time.Sleep(10 * time.Second)
		if _, err := l.Wait(t.Context(), "k"); !errors.Is(err, limiter.ErrStoreDown) || time.Since(start) != time.Minute {
			t.Errorf("%v after %s", err, time.Since(start))
		}
		store.Broken.Store(false)
		time.Sleep(2 * time.Second)
		if _, err := l.Wait(t.Context(), "k"); err != nil {
			t.Errorf("after the outage: %v", err)
		}
	})
}

func TestAGrantWhoseReplyWasLostIsNeitherKeptNorUsedLater(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		config, store := shared("1/10s")
		config.Concurrency = 1
		l := newLimiter(t, config)
		start := time.Now()
		failFor(&store.LosesReplies, 5*time.Second)
		// At 5s the call would be counted as of 0s, and the next could follow too soon.
		if _, err := l.Wait(t.Context(), "k"); err != nil || time.Since(start).Round(time.Second) != 10*time.Second {
			t.Errorf("%v after %s", err, time.Since(start))
		}
	})
}

func TestAFailedReleaseIsTriedAgain(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		config, store := shared("10/hour")
		config.Concurrency = 2
		l := newLimiter(t, config)
		used := expect(t, l, "k", 0)
		unused := expect(t, l, "k", 0, limiter.Weight(5))
		failFor(&store.Broken, 10*time.Second)
		for _, err := range []error{used.Release(t.Context(), limiter.Weight(3)), unused.Refund(t.Context())} {
			if !errors.Is(err, limiter.ErrStoreDown) {
				t.Errorf("got %v", err)
			}
		}
		time.Sleep(12 * time.Second)
		expect(t, l, "k", 0)
		if p := expect(t, l, "k", 0); p.Remaining != 5 {
			t.Errorf("%d remain, want 5", p.Remaining)
		}
	})
}

func TestRetriesEndWithTheLeaseAndNeverRepeatWhatHasNone(t *testing.T) {
	for concurrency, retriedFor := range map[int]time.Duration{1: time.Minute, 0: 0} {
		synctest.Test(t, func(t *testing.T) {
			config, store := shared("10/hour")
			config.Concurrency = concurrency
			p := expect(t, newLimiter(t, config), "k", 0)
			store.Broken.Store(true)
			_ = p.Refund(t.Context())
			time.Sleep(retriedFor)
			synctest.Wait()
			calls := store.Calls.Load()
			time.Sleep(time.Hour)
			if more := store.Calls.Load() - calls; more != 0 {
				t.Errorf("concurrency %d: %d more calls", concurrency, more)
			}
		})
	}
}

func TestTheTransportRidesOutAnOutage(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		config, store := shared("100/minute")
		a := &api{handle: ok}
		client := a.client(t, &limiter.Transport{Limiter: newLimiter(t, config)})
		client.Timeout = 10 * time.Second
		failFor(&store.Broken, 3*time.Second)
		get(t, client)
		if waited := time.Since(a.start); waited < 3*time.Second {
			t.Errorf("the call went after %s, with no store", waited)
		}
	})
}

package limiter_test

import (
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/sluice/sluice/internal/gate"
	"github.com/sluice/sluice/internal/gate/gateclient"
	"github.com/sluice/sluice/internal/testkit/gateclienttest"
	"github.com/sluice/sluice/limiter"
)

func newLimiter(t *testing.T, c limiter.Config) *limiter.Limiter {
	t.Helper()
	l, err := limiter.New(c)
	if err != nil {
		t.Fatal(err)
	}
	return l
}

func public(g gate.Store) *limiter.Store { return (*limiter.Store)(gateclient.NewStore(g, nil)) }

// shared returns a configuration on a store that the test can break.
func shared(rates ...string) (limiter.Config, *gateclienttest.Store) {
	store := gateclienttest.New()
	return limiter.Config{Name: "books", Store: public(store), Limits: limiter.MustParse(rates...)}, store
}

// expect asks for a permit, and checks that it is refused for that reason, or
// granted if the reason is zero.
func expect(t *testing.T, l *limiter.Limiter, key string, want limiter.Refusal, costs ...limiter.Cost) *limiter.Permit {
	t.Helper()
	p, err := l.Allow(t.Context(), key, costs...)
	if err != nil || p.Refusal != want || p.Granted != (want == 0) {
		t.Fatalf("key %q: granted %t, refusal %s, error %v; want refusal %s", key, p.Granted, p.Refusal, err, want)
	}
	return &p
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func TestEachAlgorithmsBurstAndWait(t *testing.T) {
	for _, c := range []struct {
		algorithm limiter.Algorithm
		burst     int
		wait      time.Duration
	}{
		{limiter.SlidingWindow, 6, 60*time.Second + 500*time.Millisecond},
		{limiter.SlidingLog, 6, 60 * time.Second},
		{limiter.FixedWindow, 6, 44*time.Second + 500*time.Millisecond},
		{limiter.TokenBucket, 6, 10 * time.Second},
		{limiter.LeakyBucket, 1, 10 * time.Second},
	} {
		t.Run(c.algorithm.String(), func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				l := newLimiter(t, limiter.Config{Limits: []limiter.Limit{{Amount: 6, Period: time.Minute, Algorithm: c.algorithm}}})
				time.Sleep(15500 * time.Millisecond)
				for i := range c.burst {
					if p := expect(t, l, "k", 0); p.Remaining != int64(c.burst-1-i) {
						t.Errorf("grant %d leaves %d", i, p.Remaining)
					}
				}
				if p := expect(t, l, "k", limiter.OverLimit); p.RetryAfter != c.wait {
					t.Errorf("RetryAfter is %s, want %s", p.RetryAfter, c.wait)
				}
				expect(t, l, "other", 0)
				time.Sleep(c.wait - time.Microsecond)
				expect(t, l, "k", limiter.OverLimit)
				time.Sleep(time.Microsecond)
				expect(t, l, "k", 0)
			})
		})
	}
}

func TestLimitsAndConcurrencyAreTakenTogether(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		l := newLimiter(t, limiter.Config{Limits: limiter.MustParse("2/minute", "3/day"), Concurrency: 1, Lease: 5 * time.Minute})
		first := expect(t, l, "k", 0)
		expect(t, l, "k", limiter.Busy)
		must(t, first.Release(t.Context()))
		must(t, expect(t, l, "k", 0).Release(t.Context()))
		if p := expect(t, l, "k", limiter.OverLimit); p.Limit().String() != "2/minute" {
			t.Errorf("refused by %s", p.Limit())
		}
		time.Sleep(time.Minute)
		expect(t, l, "k", 0)
		if p := expect(t, l, "k", limiter.OverLimit); p.Limit().String() != "3/day" {
			t.Errorf("refused by %s", p.Limit())
		}
	})
}

func TestAForgottenPermitExpires(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		l := newLimiter(t, limiter.Config{Concurrency: 1})
		expect(t, l, "k", 0)
		time.Sleep(time.Minute - time.Microsecond)
		expect(t, l, "k", limiter.Busy)
		time.Sleep(time.Microsecond)
		expect(t, l, "k", 0)
	})
}

func TestMarginPadsTheWindow(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		l := newLimiter(t, limiter.Config{Limits: limiter.MustParse("1/minute"), Margin: 2 * time.Second})
		expect(t, l, "k", 0)
		if p := expect(t, l, "k", limiter.OverLimit); p.RetryAfter != 62*time.Second {
			t.Errorf("RetryAfter is %s", p.RetryAfter)
		}
	})
}

func TestAPermitIsRefundedAtMostOnce(t *testing.T) {
	c, _ := shared("10/hour")
	l := newLimiter(t, c)
	used := expect(t, l, "k", 0, limiter.Weight(4))
	unused := expect(t, l, "k", 0, limiter.Weight(5))
	refused := expect(t, l, "k", limiter.OverLimit, limiter.Weight(2))
	ended, cancel := context.WithCancel(t.Context())
	cancel()
	must(t, errors.Join(unused.Refund(ended), unused.Refund(ended), refused.Refund(ended), used.Release(ended), used.Refund(ended)))
	if p := expect(t, l, "k", 0); p.Remaining != 5 {
		t.Errorf("%d remain, want 5", p.Remaining)
	}
}

func TestNamedCostsAndTheirCorrection(t *testing.T) {
	l := newLimiter(t, limiter.Config{Concurrency: 1, Limits: []limiter.Limit{
		{Amount: 100, Period: time.Hour}, {Amount: 1000, Period: time.Hour, Counts: "tokens"},
	}})
	must(t, expect(t, l, "k", 0, limiter.Count("tokens", 900)).Release(t.Context(), limiter.Count("tokens", 300)))
	expect(t, l, "k", limiter.OverLimit, limiter.Count("tokens", 701))
	if err := expect(t, l, "k", 0).Release(t.Context(), limiter.Count("tokns", 5)); err == nil {
		t.Error("a misspelt cost was accepted")
	}
	must(t, expect(t, l, "k", 0).Release(t.Context(), limiter.Count("tokens", 699)))
	expect(t, l, "k", limiter.OverLimit)
	if p := expect(t, l, "k", 0, limiter.Count("tokens", 0), limiter.Weight(7)); p.Remaining != 90 {
		t.Errorf("%d calls remain, want 90", p.Remaining)
	}
}

func TestAPermitThatSpendsNothingSaysWhatIsLeft(t *testing.T) {
	onStore, _ := shared("100/minute", "5/hour")
	inMemory := limiter.Config{Limits: onStore.Limits}
	onShare, broken := shared("200/minute", "10/hour")
	onShare.WhenDown = limiter.LocalShare(2)
	broken.Broken.Store(true)
	for name, c := range map[string]limiter.Config{"store": onStore, "memory": inMemory, "share": onShare} {
		synctest.Test(t, func(t *testing.T) {
			l := newLimiter(t, c)
			for _, step := range []struct {
				spend, left int64
				reset       time.Duration
			}{{0, 5, 0}, {2, 3, time.Hour}, {0, 3, time.Hour}, {3, 0, time.Hour}} {
				expect(t, l, "k", 0, limiter.Weight(step.spend))
				p := expect(t, l, "k", 0, limiter.Weight(0))
				if p.Remaining != step.left || p.Reset != step.reset || p.Limit().Period != time.Hour {
					t.Errorf("%s, %+v: %d left of %s, and more in %s", name, step, p.Remaining, p.Limit(), p.Reset)
				}
			}
		})
	}
}

func TestMistakenCosts(t *testing.T) {
	l := newLimiter(t, limiter.Config{Limits: limiter.MustParse("10/hour")})
	for want, cost := range map[string]limiter.Cost{
		"11 against 10/hour": limiter.Weight(11), "not -1": limiter.Weight(-1), `no limit counts "tokens"`: limiter.Count("tokens", 1),
	} {
		p, err := l.Wait(t.Context(), "k", cost)
		if p.Granted || !strings.Contains(fmt.Sprint(err), want) || errors.Is(err, limiter.ErrCostTooHigh) != (cost == limiter.Weight(11)) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}

func TestNewNamesTheMistake(t *testing.T) {
	good := limiter.MustParse("1/second")
	unfit := gateclienttest.New()
	unfit.CheckErr = errors.New("too long a log")
	for want, c := range map[string]limiter.Config{
		"set Limits or Concurrency": {},
		"the amount must be":        {Limits: []limiter.Limit{{Period: time.Second}}},
		"the period must be":        {Limits: []limiter.Limit{{Amount: 1, Period: 60}}},
		"only a token-bucket":       {Limits: []limiter.Limit{{Amount: 1, Period: time.Second, Burst: 2}}},
		"negative":                  {Concurrency: -1},
		"Margin":                    {Limits: good, Margin: -1},
		"too short":                 {Concurrency: 1, Lease: 30},
		"at least 1 process":        {Limits: good, WhenDown: limiter.LocalShare(0)},
		"needs a Name":              {Limits: good, Store: public(gateclienttest.New())},
		`the name "a:b"`:            {Limits: good, Name: "a:b"},
		"the Store is empty":        {Limits: good, Name: "a", Store: new(limiter.Store)},
		"too long a log":            {Limits: good, Name: "a", Store: public(unfit)},
	} {
		if l, err := limiter.New(c); l != nil || !strings.Contains(fmt.Sprint(err), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}

func TestOnlyTheSameNameAndKeyShareAQuota(t *testing.T) {
	c, store := shared("1/hour")
	first := newLimiter(t, c)
	second := newLimiter(t, c)
	long := strings.Repeat("x", 5000)
	keys := []string{"", "k", "api:books", "\xff", "\xfe", long, long + "y", "#k"}
	for _, key := range keys {
		expect(t, first, key, 0)
		expect(t, second, key, limiter.OverLimit)
	}
	c.Name = "book"
	expect(t, newLimiter(t, c), "s:k", 0)
	now := gate.At(time.Now())
	for key, want := range map[string]bool{"lib:books:k": true, "api:books": false, "lib:books:\xff": false, "lib:books:" + long: false} {
		if state, _ := store.Load(t.Context(), key, now); (state.Writes != 0) != want {
			t.Errorf("is %.20q in the store? want %t", key, want)
		}
	}
}

func TestMemoryDecidesWithoutAllocating(t *testing.T) {
	l := newLimiter(t, limiter.Config{Limits: []limiter.Limit{
		{Amount: 1e6, Period: time.Hour, Algorithm: limiter.TokenBucket}, {Amount: 500, Period: 1000 * time.Hour},
	}})
	ctx := t.Context()
	if n := testing.AllocsPerRun(1000, func() { // grants first, then refusals
		p, _ := l.Allow(ctx, "k")
		_ = p.Release(ctx)
		_, _ = l.Allow(ctx, "k", limiter.Weight(2))
	}); n != 0 {
		t.Errorf("%v allocations", n)
	}
}

func TestWaitersAreServedInOrderAndDoNotStampede(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const waiters = 50
		c, store := shared("1/6s")
		l := newLimiter(t, c)
		start := time.Now()
		var wg sync.WaitGroup
		for i := range waiters {
			wg.Go(func() {
				p, err := l.Wait(t.Context(), "k")
				if want := time.Duration(i) * 6 * time.Second; !p.Granted || time.Since(start) != want {
					t.Errorf("waiter %d: %v after %s, want a grant after %s", i, err, time.Since(start), want)
				}
			})
			synctest.Wait()
		}
		wg.Wait()
		if calls := store.Calls.Load(); calls > 2*waiters {
			t.Errorf("%d calls to the store", calls)
		}
	})
}

func TestWaitSeesARelease(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c, _ := shared()
		c.Concurrency = 1
		here := newLimiter(t, c)
		elsewhere := newLimiter(t, c)
		for holder, want := range map[*limiter.Limiter]time.Duration{here: 1030 * time.Millisecond, elsewhere: 1100 * time.Millisecond} {
			first := expect(t, holder, "k", 0)
			start := time.Now()
			time.AfterFunc(1030*time.Millisecond, func() { _ = first.Release(t.Context()) })
			p, err := here.Wait(t.Context(), "k")
			if !p.Granted || time.Since(start) != want {
				t.Errorf("%v after %s, want a grant after %s", err, time.Since(start), want)
			}
			must(t, p.Release(t.Context()))
		}
	})
}

func TestWaitGivesUp(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		l := newLimiter(t, limiter.Config{Limits: limiter.MustParse("1/minute")})
		start := time.Now()
		expect(t, l, "k", 0)
		short, cancel := context.WithTimeout(t.Context(), 59*time.Second)
		defer cancel()
		if p, err := l.Wait(short, "k"); !errors.Is(err, context.DeadlineExceeded) || p.RetryAfter != time.Minute || time.Since(start) != 0 {
			t.Errorf("got %v and %s, after %s", err, p.RetryAfter, time.Since(start))
		}
		ctx, cancel := context.WithCancel(t.Context())
		time.AfterFunc(time.Second, cancel)
		if _, err := l.Wait(ctx, "k"); !errors.Is(err, context.Canceled) {
			t.Errorf("got %v", err)
		}
		if _, err := l.Wait(t.Context(), "k"); err != nil || time.Since(start) != time.Minute {
			t.Errorf("the next waiter got %v after %s", err, time.Since(start))
		}
	})
}

func TestPauseIsSharedAndNeverShortened(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c, store := shared("100/minute")
		here := newLimiter(t, c)
		elsewhere := newLimiter(t, c)
		must(t, here.Pause(t.Context(), "k", 10*time.Second))
		must(t, elsewhere.Pause(t.Context(), "k", 90*time.Second))
		must(t, here.Pause(t.Context(), "k", time.Second))

		sample, err := os.ReadFile("testdata/pause-v1.txt")
		must(t, err)
		if state, _ := store.Load(t.Context(), "lib:books:k", gate.At(time.Now())); state.Control != string(sample) {
			t.Errorf("stored %q, want %q", state.Control, sample)
		}
		newcomer := newLimiter(t, c)
		if p := expect(t, newcomer, "k", limiter.Paused); p.RetryAfter != 90*time.Second {
			t.Errorf("paused for %s", p.RetryAfter)
		}
		expect(t, here, "other", 0)
		calls := store.Calls.Load()
		time.Sleep(90*time.Second - time.Microsecond)
		expect(t, newcomer, "k", limiter.Paused)
		if store.Calls.Load() != calls {
			t.Error("a known pause reached the store")
		}
		time.Sleep(time.Microsecond)
		for _, l := range []*limiter.Limiter{here, elsewhere, newcomer} {
			expect(t, l, "k", 0)
		}
	})
}

func TestAPauseLastsItsTimeWhateverTheWorkersClocks(t *testing.T) {
	for _, ahead := range []struct{ writer, reader time.Duration }{{-time.Hour, 0}, {-10 * time.Second, 0}, {time.Hour, 0}, {0, time.Hour}, {0, -time.Hour}} {
		c, store := shared("100/minute")
		gateclienttest.OnWrongClock(t, store, 0, ahead.writer, func(t *testing.T, store gate.Store) {
			c.Store = public(store)
			must(t, newLimiter(t, c).Pause(t.Context(), "k", 30*time.Second))
		})
		gateclienttest.OnWrongClock(t, store, 29*time.Second, ahead.reader, func(t *testing.T, store gate.Store) {
			c.Store = public(store)
			l := newLimiter(t, c)
			if p := expect(t, l, "k", limiter.Paused); p.RetryAfter != time.Second {
				t.Errorf("%+v: paused for another %s", ahead, p.RetryAfter)
			}
			time.Sleep(time.Second)
			expect(t, l, "k", 0)
		})
	}
}

func TestALaterReleasesControlIsLeftAlone(t *testing.T) {
	c, store := shared("1/hour")
	now := gate.At(time.Now())
	_, _ = store.Amend(t.Context(), "lib:books:k", gate.Amendment{To: "v2 something", Until: now.Add(time.Hour)}, now)
	l := newLimiter(t, c)
	expect(t, l, "k", 0)
	expect(t, l, "k", limiter.OverLimit)
	if state, _ := store.Load(t.Context(), "lib:books:k", now); state.Control != "v2 something" {
		t.Errorf("the control became %q", state.Control)
	}
}

func TestWhenTheStoreIsDown(t *testing.T) {
	for name, c := range map[string]struct {
		fallback limiter.Fallback
		want     []bool
	}{
		"closed": {limiter.FailClosed(), []bool{false, false, false}},
		"open":   {limiter.FailOpen(), []bool{true, true, true}},
		"share":  {limiter.LocalShare(4), []bool{true, true, false}},
	} {
		config, store := shared("9/hour")
		config.WhenDown = c.fallback
		l := newLimiter(t, config)
		store.Broken.Store(true)
		var got []bool
		for range c.want {
			p, err := l.Allow(t.Context(), "k")
			wantErr := name == "closed"
			if !p.Degraded || errors.Is(err, limiter.ErrStoreDown) != wantErr || errors.Is(err, gateclienttest.ErrBroken) != wantErr {
				t.Errorf("%s: degraded %t, error %v", name, p.Degraded, err)
			}
			got = append(got, p.Granted)
			must(t, p.Release(t.Context()))
		}
		if !slices.Equal(got, c.want) || l.Degraded() != 3 {
			t.Errorf("%s: granted %v with %d counted, want %v", name, got, l.Degraded(), c.want)
		}
	}
}

func TestAHungStoreCostsFewTimeoutsAndIsTriedAgain(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c, store := shared("1/hour")
		told := 0
		c.WhenDown = limiter.FailOpen()
		c.StoreTimeout = 50 * time.Millisecond
		c.OnStoreError = func(error) { told++ }
		l := newLimiter(t, c)
		start := time.Now()
		store.Hung.Store(true)
		for range 100 {
			expect(t, l, "k", 0)
		}
		if time.Since(start) != 150*time.Millisecond || told != 3 || l.Degraded() != 100 {
			t.Errorf("took %s, told %d times, counted %d", time.Since(start), told, l.Degraded())
		}
		store.Hung.Store(false)
		time.Sleep(time.Second)
		expect(t, l, "k", 0)
		expect(t, l, "k", limiter.OverLimit)
	})
}

func TestACallersDeadlineIsNoOutage(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c, store := shared("1/hour")
		c.WhenDown = limiter.FailOpen()
		l := newLimiter(t, c)
		store.Hung.Store(true)
		ctx, cancel := context.WithTimeout(t.Context(), time.Millisecond)
		defer cancel()
		if p, err := l.Allow(ctx, "k"); p.Granted || !errors.Is(err, context.DeadlineExceeded) || l.Degraded() != 0 {
			t.Errorf("granted %t, error %v, counted %d", p.Granted, err, l.Degraded())
		}
	})
}

func TestWaitGivesUpAtOnceBehindAnotherWaiter(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		l := newLimiter(t, limiter.Config{Limits: limiter.MustParse("1/minute")})
		start := time.Now()
		expect(t, l, "k", 0)
		go func() { _, _ = l.Wait(t.Context(), "k") }()
		synctest.Wait()
		short, cancel := context.WithTimeout(t.Context(), 59*time.Second)
		defer cancel()
		p, err := l.Wait(short, "k")
		if !errors.Is(err, context.DeadlineExceeded) || p.Refusal != limiter.OverLimit || p.RetryAfter != time.Minute || time.Since(start) != 0 {
			t.Errorf("got %v and %+v, after %s", err, p, time.Since(start))
		}
	})
}

func TestAFastBucketInMemoryGrantsItsWholeRate(t *testing.T) {
	const burst = 1000
	const span = 5 * time.Millisecond
	for _, rate := range []int64{30_000, 100_000, 300_000, 5_000_000} {
		synctest.Test(t, func(t *testing.T) {
			l := newLimiter(t, limiter.Config{Limits: []limiter.Limit{{Amount: rate, Period: time.Second, Algorithm: limiter.TokenBucket, Burst: burst}}})
			var granted int64
			for start := time.Now(); time.Since(start) <= span; {
				if p, _ := l.Allow(t.Context(), "k"); p.Granted {
					granted++
				} else {
					time.Sleep(100 * time.Microsecond)
				}
			}
			if want := burst + rate/int64(time.Second/span); granted != want {
				t.Errorf("%d a second: %d granted, want %d", rate, granted, want)
			}
		})
	}
}

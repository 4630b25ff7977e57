package credential

import (
	"context"
	"errors"
	"strings"
	"testing"
	"time"
)

// invoke is a handler whose one call starts after a delay and waits for a second.
// The process is never thawed, so it loses the store when the handler returns.
func (k *worker) invoke(timeout, delay time.Duration) (getErr, finishErr error) {
	ctx, cancel := context.WithTimeout(k.world.t.Context(), timeout)
	defer cancel()
	ctx, finish := k.BeginInvocation(ctx)
	time.Sleep(delay)
	callCtx, cancelCall := context.WithTimeout(ctx, time.Second)
	defer cancelCall()
	_, getErr = k.Get(callCtx, k.world.api, "a")
	finishErr = finish()
	k.cut.Store(true)
	if ctx.Err() != nil {
		k.world.t.Error("the function timed out")
	}
	return getErr, finishErr
}

func TestAnInvocationFinishesARefreshOrDoesNotStartIt(t *testing.T) {
	const s = time.Second
	for _, c := range []struct {
		timeout, delay, answer time.Duration
		requests               int
	}{
		{60 * s, 0, 11 * s, 1},
		{60 * s, 32 * s, 24 * s, 1},
		{60 * s, 34 * s, 24 * s, 0},
		{30 * s, 2 * s, 24 * s, 1},
		{30 * s, 5 * s, 24 * s, 0},
		{15 * s, s / 2, 11 * s, 1},
		{15 * s, 0, 14 * s, 1},
		{15 * s, 3 * s, 11 * s, 0},
		{10 * s, 0, 9 * s, 1},
		{6 * s, 0, 3 * s, 1},
	} {
		inWorld(t, func(t *testing.T, w *world) {
			w.latency = c.answer
			getErr, finishErr := w.worker(0).invoke(c.timeout, c.delay)
			if !errors.Is(getErr, ErrUnavailable) || finishErr != nil || w.requests != c.requests {
				t.Errorf("%+v: %v and %v after %d requests", c, getErr, finishErr, w.requests)
			}
			w.latency = latency
			start := time.Now()
			w.worker(0).want("a", 1)
			if took := time.Since(start); took > time.Second {
				t.Errorf("%+v: the next worker waited %v for the lock", c, took)
			}
		})
	}
}

func TestAShortInvocationBeginsWithTheRefreshThatTheLastPostponed(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		w.latency = 14 * time.Second
		k := w.worker(0)
		for i, want := range []error{errTooLate, ErrUnavailable, nil} {
			k.cut.Store(false)
			if getErr, finishErr := k.invoke(15*time.Second, 3*time.Second); !errors.Is(getErr, want) || finishErr != nil {
				t.Errorf("invocation %d: %v and %v", i, getErr, finishErr)
			}
		}
		if w.requests != 1 {
			t.Errorf("%d requests", w.requests)
		}
	})
}

func TestClientCredentialsMayBeRequestedLaterInAShortInvocation(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		w.api.Auth.OAuth2.RefreshToken = ""
		if err, _ := w.worker(0).invoke(15*time.Second, 3*time.Second); err != nil {
			t.Error(err)
		}
	})
}

func TestAnEndpointThatIsSilentDoesNotTimeTheFunctionOut(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		w.latency = time.Hour
		if _, err := w.worker(0).invoke(10*time.Second, 0); err != nil {
			t.Error(err)
		}
	})
}

func TestLateInAnInvocationATokenThatIsDueStillServes(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		w.worker(0).want("a", 1)
		time.Sleep(tokenLife - renewEarly - 40*time.Second)
		if err, _ := w.worker(0).invoke(time.Minute, 50*time.Second); err != nil || w.requests != 1 {
			t.Errorf("%v after %d requests", err, w.requests)
		}
	})
}

func TestAnInvocationOutwaitsAStoreThatFailsAtTheSave(t *testing.T) {
	for outage, saved := range map[time.Duration]bool{45 * time.Second: true, 2 * time.Minute: false} {
		inWorld(t, func(t *testing.T, w *world) {
			k := w.worker(0)
			time.AfterFunc(latency/2, func() { k.cut.Store(true) })
			time.AfterFunc(outage, func() { k.cut.Store(false) })
			_, err := k.invoke(time.Minute, 0)
			if saved {
				w.worker(0).want("a", 1)
			}
			if (err == nil) != saved || (err != nil && strings.Contains(err.Error(), "planted")) {
				t.Errorf("an outage of %v: %v", outage, err)
			}
		})
	}
}

func TestATokenIsSavedWhenTheStoreIsBackThoughNoJobNeedsIt(t *testing.T) {
	inWorld(t, func(_ *testing.T, w *world) {
		k := w.worker(0)
		k.loseStoreWhileRefreshing()
		time.Sleep(5 * time.Minute)
		k.cut.Store(false)
		time.Sleep(2 * saveInterval)
		w.worker(0).want("a", 1)
	})
}

func TestAnUnsavedTokenOutlivesItsPlaceInTheCache(t *testing.T) {
	for name, next := range map[string]func(*worker){
		"a call": func(k *worker) { k.want("a", 1) },
		"Close":  (*worker).Close,
		"Flush":  func(k *worker) { _ = k.Flush(k.world.t.Context()) },
	} {
		t.Run(name, func(t *testing.T) {
			inWorld(t, func(t *testing.T, w *world) {
				k := w.worker(0)
				k.loseStoreWhileRefreshing()
				k.sources.Purge()
				time.Sleep(savePeriod + time.Minute)
				k.cut.Store(false)
				next(k)
				w.worker(0).want("a", 1)
				if n := len(k.pending.all()); n != 0 && name != "Close" {
					t.Errorf("%d sources are still pending", n)
				}
			})
		})
	}
}

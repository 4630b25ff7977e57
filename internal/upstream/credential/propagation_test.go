package credential

import (
	"context"
	"errors"
	"sync"
	"sync/atomic"
	"testing"
	"time"
)

// call is one job. It goes again for as long as that is free, and says how many
// calls it made and whether the last was taken.
func (k *worker) call(takes func(*Credentials) bool) (calls int, ok bool) {
	for calls < 100 {
		creds, err := k.try("a")
		if errors.Is(err, ErrUnavailable) {
			time.Sleep(time.Second)
			continue
		} else if err != nil {
			k.world.t.Error(err)
			break
		}
		calls++
		taken := takes(creds)
		time.Sleep(20 * time.Millisecond)
		if taken {
			k.Accepted(k.world.t.Context(), creds)
			return calls, true
		}
		if !k.renew(creds) {
			break
		}
	}
	return calls, false
}

// age is how long ago the endpoint issued the token in creds.
func age(creds *Credentials) time.Duration { return time.Since(creds.source.snapshot().Token.IssuedAt) }

func TestWorkersWaitForANewTokenToReachTheAPI(t *testing.T) {
	for _, delay := range []time.Duration{100 * time.Millisecond, 3 * time.Second, maxPropagation - time.Second} {
		inWorld(t, func(t *testing.T, w *world) {
			var all sync.WaitGroup
			for i := range 6 {
				k := w.worker(time.Duration(i-3) * 10 * time.Millisecond)
				all.Go(func() {
					if calls, ok := k.call(func(creds *Credentials) bool { return age(creds) >= delay }); !ok || calls > 6 {
						t.Errorf("a delay of %v: taken %v after %d calls", delay, ok, calls)
					}
				})
			}
			all.Wait()
			if w.issued > 2 || (delay < shortPropagation && w.issued > 1) {
				t.Errorf("a delay of %v: %d tokens", delay, w.issued)
			}
		})
	}
}

func TestANewTokenThatWorkedForAnotherWorkerIsReplacedAtOnce(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		k := w.worker(0)
		other := w.worker(0)
		inFlight := k.want("a", 1)
		other.Accepted(t.Context(), other.want("a", 1))
		afterwards := k.want("a", 1)

		if !k.renew(inFlight) || w.issued != 1 {
			t.Errorf("a refusal from before the token worked led to %d tokens", w.issued)
		}
		start := time.Now()
		if !k.renew(afterwards) {
			t.Error("not renewed")
		}
		k.want("a", 2)
		if took := time.Since(start); took > 2*latency {
			t.Errorf("replaced after %v", took)
		}
	})
}

func TestServersThatLearnOfATokenOneByOneDoNotUseUpTokens(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		k := w.worker(0)
		n := 0
		everyOther := func(creds *Credentials) bool {
			n++
			return n%2 == 1 || age(creds) > 3*time.Second
		}
		for range 50 {
			if _, ok := k.call(everyOther); !ok {
				t.Fatal("a job spent an attempt")
			}
		}
		if w.issued != 1+maxFlakyTokens {
			t.Errorf("%d tokens", w.issued)
		}
	})
}

func TestAnAPIThatRefusesEveryTokenGetsFewFreeTries(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		never := func(*Credentials) bool { return false }
		start := time.Now()
		calls, _ := w.worker(0).call(never)
		if took := time.Since(start); calls != 7 || w.issued != 1+maxRefusedTokens || took > maxPropagation+2*time.Second {
			t.Errorf("the first job failed after %v, %d calls and %d tokens", took, calls, w.issued)
		}
		for _, pace := range []time.Duration{0, 0, time.Minute, time.Minute} {
			time.Sleep(pace)
			if calls, _ := w.worker(0).call(never); calls != 1 {
				t.Errorf("a later job made %d calls", calls)
			}
		}

		// Much later the cause is mended, and the next token gets its time again.
		time.Sleep(2 * tokenLife)
		if _, ok := w.worker(0).call(func(creds *Credentials) bool { return age(creds) > time.Second }); !ok {
			t.Error("old refusals count against a token that replaced an expired one")
		}
	})
}

func TestACallWithLittleTimeDoesNotWaitForATokenToPropagate(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		k := w.worker(0)
		k.renew(k.want("a", 1))
		ctx, cancel := context.WithTimeout(t.Context(), shortPropagation)
		defer cancel()
		if _, err := k.Get(ctx, w.api, "a"); !errors.Is(err, ErrUnavailable) || ctx.Err() != nil {
			t.Errorf("got %v", err)
		}
	})
}

// crowd runs 60 jobs at once on 6 workers, and counts their calls.
func (w *world) crowd(takes func(*Credentials) bool) int {
	var total atomic.Int32
	var all sync.WaitGroup
	for range 6 {
		k := w.worker(0)
		for range 10 {
			all.Go(func() {
				calls, ok := k.call(takes)
				if !ok {
					w.t.Error("a job spent an attempt")
				}
				total.Add(int32(calls))
			})
		}
	}
	all.Wait()
	return int(total.Load())
}

func TestOneCallAtATimeTestsATokenThatHasNotWorked(t *testing.T) {
	delayOf := func(delay time.Duration) func(*Credentials) bool {
		return func(creds *Credentials) bool { return age(creds) >= delay }
	}
	for name, c := range map[string]struct {
		takes           func(*Credentials) bool
		refused, tokens int
		within          time.Duration
	}{
		"a good token":      {delayOf(0), 0, 1, 500 * time.Millisecond},
		"a bad first token": {func(creds *Credentials) bool { return creds.access != "planted-access-1" }, 2, 2, 1500 * time.Millisecond},
		"a delay of 1.5 s":  {delayOf(1500 * time.Millisecond), 3, 2, 3500 * time.Millisecond},
		"a delay of 5 s":    {delayOf(5 * time.Second), 5, 2, 9500 * time.Millisecond},
	} {
		inWorld(t, func(t *testing.T, w *world) {
			start := time.Now()
			refused := w.crowd(c.takes) - 60
			if took := time.Since(start); refused != c.refused || w.issued != c.tokens || took > c.within {
				t.Errorf("%s: %d calls refused and %d tokens in %v", name, refused, w.issued, took)
			}
		})
	}
}

func TestAProviderThatWasSlowToPropagateIsGivenTimeForItsNextToken(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		slowToPropagate := func(creds *Credentials) bool { return age(creds) > 3*time.Second }
		w.crowd(slowToPropagate)
		time.Sleep(tokenLife)
		w.crowd(slowToPropagate)
		if w.issued != 3 {
			t.Errorf("%d tokens", w.issued)
		}
	})
}

func TestAProbeThatShowsNothingDoesNotHoldOthersForLong(t *testing.T) {
	for released, want := range map[bool]time.Duration{true: 2 * pollInterval, false: lastProbeWait + pollInterval} {
		inWorld(t, func(t *testing.T, w *world) {
			k := w.worker(0)
			k.renew(k.want("a", 1))
			probe := k.want("a", 1)
			if released {
				k.Release(t.Context(), probe)
			}
			start := time.Now()
			w.worker(0).want("a", 1)
			if took := time.Since(start); took > want || took < want-2*pollInterval {
				t.Errorf("released %v: the next call waited %v", released, took)
			}
		})
	}
}

func TestARoutineRenewalHoldsUpNoCall(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		k := w.worker(0)
		k.Accepted(t.Context(), k.want("a", 1))
		time.Sleep(tokenLife)
		k.want("a", 2)
		start := time.Now()
		k.want("a", 2)
		if took := time.Since(start); took != 0 {
			t.Errorf("the second call waited %v", took)
		}
	})
}

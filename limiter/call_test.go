package limiter_test

import (
	"context"
	"errors"
	"io"
	"net/http"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/sluice/sluice/limiter"
)

// freeAfter checks that the host's one place is taken for exactly that much longer.
func freeAfter(t *testing.T, l *limiter.Limiter, d time.Duration) {
	t.Helper()
	time.Sleep(d - time.Microsecond)
	expect(t, l, host, limiter.Busy)
	time.Sleep(time.Microsecond)
	synctest.Wait()
	must(t, expect(t, l, host, 0).Release(t.Context()))
}

type roundTripFunc func(*http.Request) (*http.Response, error)

func (f roundTripFunc) RoundTrip(r *http.Request) (*http.Response, error) { return f(r) }

// openStream returns a response's body, and the API's end of it.
func openStream(ctx context.Context, t *testing.T, l *limiter.Limiter) (io.ReadCloser, *io.PipeWriter) {
	t.Helper()
	reader, writer := io.Pipe()
	transport := &limiter.Transport{Limiter: l, Base: roundTripFunc(func(*http.Request) (*http.Response, error) {
		return &http.Response{StatusCode: http.StatusOK, Body: reader}, nil
	})}
	req, _ := http.NewRequestWithContext(ctx, http.MethodGet, "http://"+host, nil)
	resp, err := transport.RoundTrip(req)
	must(t, err)
	return resp.Body, writer
}

func TestARequestThatIsGivenUpKeepsItsPlaceForTheGrace(t *testing.T) {
	const after = 10 * time.Second
	for name, giveUp := range map[string]func(context.Context, *http.Client) error{
		"the client's timeout": func(ctx context.Context, client *http.Client) error {
			client.Timeout = after
			return visit(ctx, client, "", "/")
		},
		"the base's timeout": func(ctx context.Context, client *http.Client) error {
			client.Transport.(*limiter.Transport).Base.(*http.Transport).ResponseHeaderTimeout = after
			return visit(ctx, client, "", "/")
		},
		"a deadline": func(ctx context.Context, client *http.Client) error {
			ctx, cancel := context.WithTimeout(ctx, after)
			defer cancel()
			return visit(ctx, client, "", "/")
		},
		"cancelled": func(ctx context.Context, client *http.Client) error {
			ctx, cancel := context.WithCancelCause(ctx)
			time.AfterFunc(after, func() { cancel(errors.New("the user left")) })
			return visit(ctx, client, "", "/")
		},
	} {
		for grace, want := range map[time.Duration]time.Duration{0: 2 * time.Second, time.Millisecond: time.Millisecond, 5 * time.Minute: 5 * time.Minute} {
			t.Run(name+" "+grace.String(), func(t *testing.T) {
				synctest.Test(t, func(t *testing.T) {
					config, _ := shared("100/day")
					config.Concurrency = 1
					config.Grace = grace
					silent := &api{handle: func(int, http.ResponseWriter, *http.Request) { <-t.Context().Done() }}
					if giveUp(t.Context(), silent.client(t, &limiter.Transport{Limiter: newLimiter(t, config)})) == nil {
						t.Fatal("no error")
					}
					elsewhere := newLimiter(t, config)
					freeAfter(t, elsewhere, want)
					if p := expect(t, elsewhere, host, 0); p.Remaining != 97 {
						t.Errorf("%d remain: a call that was sent is spent once", p.Remaining)
					}
				})
			})
		}
	}
}

func TestCallersThatCancelCannotCrowdTheAPI(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var open atomic.Int64
		slow := &api{handle: func(int, http.ResponseWriter, *http.Request) {
			if n := open.Add(1); n > 3 {
				t.Errorf("%d are open", n)
			}
			time.Sleep(2 * time.Second)
			open.Add(-1)
		}}
		client := slow.client(t, &limiter.Transport{Limiter: newLimiter(t, limiter.Config{Concurrency: 3})})
		var wg sync.WaitGroup
		for range 3 {
			wg.Go(func() {
				for range 9 {
					ctx, cancel := context.WithCancel(t.Context())
					time.AfterFunc(730*time.Millisecond, cancel)
					_ = visit(ctx, client, "", "/")
				}
			})
		}
		wg.Wait()
		time.Sleep(2 * time.Second)
		slow.mu.Lock()
		defer slow.mu.Unlock()
		if len(slow.arrivals) != 9 {
			t.Errorf("requests arrived at %v", slow.arrivals)
		}
	})
}

func TestAStreamThatIsCancelledKeepsItsPlaceForTheGrace(t *testing.T) {
	for _, closed := range []bool{false, true} {
		synctest.Test(t, func(t *testing.T) {
			l := oneAtATime(t, "100/day")
			ctx, cancel := context.WithCancel(t.Context())
			body, _ := openStream(ctx, t, l)
			cancel()
			if closed {
				must(t, body.Close())
			} else {
				time.Sleep(50 * time.Millisecond) // in which a finished reply would have ended
			}
			freeAfter(t, l, 2*time.Second)
		})
	}
}

func TestACallThatEndedFreesItsPlaceAtOnce(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		l := oneAtATime(t, "100/day")
		ctx, cancel := context.WithCancel(t.Context())
		body, _ := openStream(ctx, t, l)
		must(t, body.Close())
		cancel()
		must(t, body.Close())
		synctest.Wait()

		hangsUp := &api{handle: func(int, http.ResponseWriter, *http.Request) {}}
		if failure(hangsUp.client(t, &limiter.Transport{Limiter: l})) == nil {
			t.Fatal("no error")
		}
		hangsUp.sawAt(t, 0)
		expect(t, l, host, 0)
	})
}

func TestAPermitAbandonedDuringAnOutageIsFreedAfterIt(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		config, store := shared()
		config.Concurrency = 1
		l := newLimiter(t, config)
		p := expect(t, l, host, 0)
		failFor(&store.Broken, time.Second)
		if err := p.Abandon(t.Context()); !errors.Is(err, limiter.ErrStoreDown) {
			t.Errorf("got %v", err)
		}
		must(t, p.Release(t.Context()))
		freeAfter(t, l, 2*time.Second)
	})
}

func TestABodyThatNobodyReadsLosesItsPlaceAfterOneLease(t *testing.T) {
	for _, lastRead := range []time.Duration{0, time.Second, 20 * time.Second, 59 * time.Second} {
		synctest.Test(t, func(t *testing.T) {
			config, store := shared("100/day")
			config.Concurrency = 1
			l := newLimiter(t, config)
			body, api := openStream(t.Context(), t, l)
			defer body.Close()
			go func() { _, _ = api.Write([]byte("ab")) }()
			time.Sleep(lastRead)
			_, err := body.Read(make([]byte, 1))
			must(t, err)
			freeAfter(t, l, time.Minute)

			calls := store.Calls.Load()
			time.Sleep(time.Hour)
			if more := store.Calls.Load() - calls; more != 0 {
				t.Errorf("%d more calls to the store", more)
			}
			// It can still be read, and then counts as open again.
			_, err = body.Read(make([]byte, 1))
			must(t, err)
			freeAfter(t, l, time.Minute)
		})
	}
}

func TestAStreamThatIsBeingReadKeepsItsPlace(t *testing.T) {
	for name, pause := range map[string]struct{ writer, reader time.Duration }{
		"a slow API":    {writer: 5 * time.Minute},
		"a slow reader": {reader: 59 * time.Second},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				l := oneAtATime(t, "100/day")
				body, api := openStream(t.Context(), t, l)
				go func() {
					defer api.Close()
					for range 10 {
						time.Sleep(pause.writer)
						_, _ = api.Write([]byte("a"))
					}
				}()
				go func() {
					for err := error(nil); err == nil; {
						time.Sleep(pause.reader)
						_, err = body.Read(make([]byte, 1))
					}
				}()
				must(t, l.Pause(t.Context(), host, 3*time.Minute)) // which stops no renewal
				start := time.Now()
				p, err := l.Wait(t.Context(), host)
				if want := 10*pause.writer + 11*pause.reader; err != nil || time.Since(start) != want || p.Remaining != 98 {
					t.Errorf("%v after %s, with %d left; want a grant after %s", err, time.Since(start), p.Remaining, want)
				}
			})
		})
	}
}

func TestABaseThatPanicsDoesNotKeepItsPlace(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		l := oneAtATime(t, "100/day")
		base := roundTripFunc(func(*http.Request) (*http.Response, error) { panic("a bug") })
		func() {
			defer func() { _ = recover() }()
			_ = failure(&http.Client{Transport: &limiter.Transport{Limiter: l, Base: base}})
		}()
		freeAfter(t, l, time.Minute)
	})
}

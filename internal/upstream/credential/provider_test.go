package credential

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"net/http"
	"os"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/sluice/sluice/internal/config"
)

func TestTwentyWorkersOutliveARefresherThatDiesBeforeSaving(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		w.grace = true
		w.worker(0).want("a", 1)
		time.Sleep(tokenLife + 5*time.Second)

		start := time.Now()
		w.worker(0).loseStoreWhileRefreshing()
		var all sync.WaitGroup
		for i := range 19 {
			k := w.worker(time.Duration(i-9) * 200 * time.Millisecond)
			all.Go(func() { k.want([]string{"a", "b"}[i%2], 3) })
		}
		all.Wait()
		if took := time.Since(start); took < lockDuration-2*time.Second || took > lockDuration+2*time.Second {
			t.Errorf("taken over after %v", took)
		}

		time.Sleep(tokenLife)
		w.worker(0).want("b", 4)
		want := []string{"planted-seed", "planted-refresh-1", "planted-refresh-1", "planted-refresh-3"}
		if !slices.Equal(w.spent, want) || w.requests != 4 || w.mostOpen != 1 {
			t.Errorf("spent %v in %d requests, %d at once", w.spent, w.requests, w.mostOpen)
		}
	})
}

func TestALateSaveDoesNotReplaceANewerToken(t *testing.T) {
	inWorld(t, func(_ *testing.T, w *world) {
		w.grace = true
		late := w.worker(0)
		late.loseStoreWhileRefreshing()
		w.worker(0).want("a", 2)
		late.cut.Store(false)
		late.want("a", 2)
		time.Sleep(tokenLife)
		w.worker(0).want("a", 3)
	})
}

func TestALateSaveRescuesTheOnlyLiveToken(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		late := w.worker(0)
		other := w.worker(0)
		late.loseStoreWhileRefreshing()
		time.Sleep(lockDuration)
		if _, err := other.try("a"); !errors.Is(err, ErrRefused) {
			t.Errorf("the spent token gave %v", err)
		}
		late.cut.Store(false)
		late.Close()
		time.Sleep(minRefusedRetry)
		other.want("a", 1)
	})
}

func TestARefreshOutlivesItsCaller(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		ctx, cancel := context.WithTimeout(t.Context(), latency/2)
		defer cancel()
		if _, err := w.worker(0).Get(ctx, w.api, "a"); !errors.Is(err, ErrUnavailable) {
			t.Errorf("running out of time must cost the job nothing, and gave %v", err)
		}
		w.worker(0).want("a", 1)
	})
}

func TestTheStoredTokenSurvivesANewClientSecret(t *testing.T) {
	inWorld(t, func(_ *testing.T, w *world) {
		k := w.worker(0)
		k.want("a", 1)
		time.Sleep(tokenLife - 2*renewEarly)
		k.want("a", 1) // caches the old secret
		w.clientSecret = "planted-client-2"
		w.secrets["/secret"] = "planted-client-2"
		time.Sleep(2 * renewEarly)
		k.want("a", 2)
		w.worker(0).want("a", 2)
	})
}

func TestANewRefreshTokenStartsAfresh(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		k := w.worker(0)
		creds := k.want("a", 1)
		w.live = "planted-consent"
		w.secrets["/t/a"] = "planted-consent"
		if !k.renew(creds) {
			t.Error("not renewed")
		}
		k.want("a", 2)
		if w.requests != 2 {
			t.Errorf("%d token requests", w.requests)
		}
	})
}

func TestFailedRefreshesBackOffForAllWorkers(t *testing.T) {
	for name, c := range map[string]struct {
		status     int
		retryAfter string
		requests   int
	}{
		"refused":     {requests: 6},                                // at 0, 1, 3, 13, 33 and 73 s
		"outage":      {status: http.StatusBadGateway, requests: 7}, // at 0, 1, 3, 7, 15, 31 and 63 s
		"retry-after": {status: http.StatusTooManyRequests, retryAfter: "60", requests: 2},
	} {
		t.Run(name, func(t *testing.T) {
			inWorld(t, func(t *testing.T, w *world) {
				w.live = "revoked"
				if c.status != 0 {
					w.intercept = func(out http.ResponseWriter, req *http.Request) {
						out.Header().Set("Retry-After", c.retryAfter)
						out.WriteHeader(c.status)
						fmt.Fprint(out, req.FormValue("refresh_token"))
					}
				}
				workers := []*worker{w.worker(0), w.worker(0), w.worker(0)}
				start := time.Now()
				for i := 0; time.Since(start) < 100*time.Second; i++ {
					before := w.requests
					_, err := workers[i%3].try("a")
					madeTheRequest := w.requests > before
					isTransient := w.requests <= maxTransientFailures && !madeTheRequest
					waits := isTransient || c.retryAfter != ""
					if err == nil || errors.Is(err, ErrRefused) != (c.status == 0 && !isTransient) || errors.Is(err, ErrUnavailable) != waits {
						t.Fatalf("after %v: %v", time.Since(start), err)
					}
					if text := err.Error(); strings.Contains(text, "planted") || strings.Contains(text, "Basic YXBw") {
						t.Fatalf("leak: %v", err)
					}
					time.Sleep(100 * time.Millisecond)
				}
				if most := 3 * 2 * 22; w.requests != c.requests || w.reads > most {
					t.Errorf("%d token requests, want %d; %d reads of secrets, want at most %d", w.requests, c.requests, w.reads, most)
				}
			})
		})
	}
}

func TestOneRefusalByTheEndpointFailsOnlyTheCallThatRequestedIt(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		w.intercept = func(out http.ResponseWriter, _ *http.Request) {
			w.intercept = nil
			out.WriteHeader(http.StatusBadRequest)
			fmt.Fprint(out, `{"error": "invalid_grant"}`)
		}
		workers := []*worker{w.worker(0), w.worker(0)}
		var refused atomic.Int32
		var all sync.WaitGroup
		for i := range 10 {
			all.Go(func() {
				if _, err := workers[i%2].try("a"); errors.Is(err, ErrRefused) {
					refused.Add(1)
				}
			})
		}
		all.Wait()
		if refused.Load() != 1 {
			t.Errorf("%d calls were refused", refused.Load())
		}
		workers[0].want("a", 1)
	})
}

func TestATokenServesUntilItExpiresIfRenewalFails(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		k := w.worker(0)
		k.want("a", 1)
		w.intercept = func(out http.ResponseWriter, _ *http.Request) { out.WriteHeader(http.StatusBadGateway) }
		time.Sleep(tokenLife - renewEarly/2)
		k.want("a", 1)
		time.Sleep(renewEarly / 2)
		if _, err := k.try("a"); err == nil || w.requests != 3 {
			t.Errorf("%v after %d requests", err, w.requests)
		}
	})
}

func TestManyRefusalsOfOneTokenCauseOneRefresh(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		workers := []*worker{w.worker(0), w.worker(0), w.worker(0)}
		for n := 1; n <= 3*maxRefusedTokens; n++ {
			var handedOut []*Credentials
			for i := range 12 {
				handedOut = append(handedOut, workers[i%3].want("a", n))
				workers[i%3].Accepted(t.Context(), handedOut[i])
			}
			var all sync.WaitGroup
			for i, creds := range handedOut {
				all.Go(func() {
					if !workers[i%3].renew(creds) {
						t.Errorf("token %d was not renewed", n)
					}
				})
			}
			all.Wait()
			time.Sleep(maxPropagation)
		}
	})
}

func TestClientCredentials(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		o := w.api.Auth.OAuth2
		o.RefreshToken = ""
		o.Scopes = []string{"read", "write"}
		o.Params = map[string]string{"audience": "books"}
		w.wantsBody = true
		w.intercept = func(out http.ResponseWriter, req *http.Request) {
			if req.FormValue("scope") != "read write" || req.FormValue("audience") != "books" || req.FormValue("refresh_token") != "" {
				t.Errorf("form %v", req.Form)
			}
			w.issue(out, req)
		}
		w.worker(0).want("a", 1)
		w.worker(0).want("b", 1)
		time.Sleep(tokenLife - renewEarly)
		w.worker(0).want("a", 2)
		if w.requests != 4 {
			t.Errorf("%d requests, want two in vain to learn where the secret goes", w.requests)
		}
	})
}

func TestAStaticSecretIsReadAgainAfterARefusal(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		w.api.Auth = config.Auth{Bearer: "${ssm:/t/{key}}"}
		w.secrets["/t/a"] = "planted-access-1"
		k := w.worker(0)
		old := k.want("a", 1)
		w.secrets["/t/a"] = "planted-access-2"
		for call := range 2 { // both were sent with the old secret
			if !k.renew(old) {
				t.Errorf("call %d was not renewed", call)
			}
		}
		for range 100 {
			if k.renew(k.want("a", 2)) {
				t.Fatal("renewed with the same secret")
			}
		}
		if w.reads != 3 {
			t.Errorf("%d reads", w.reads)
		}
		w.secrets["/t/b"] = "planted\r\nX-Injected: 1"
		for _, key := range []string{"b", "unknown"} {
			if _, err := k.try(key); !errors.Is(err, ErrRefused) || strings.Contains(err.Error(), "planted") {
				t.Errorf("key %s: %v", key, err)
			}
		}
	})
}

func TestStoredValuesRevealNothingAndAreNotOverwrittenIfUnreadable(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		w.worker(0).want("a", 1)
		if len(w.store.values) != 1 {
			t.Fatalf("%d values", len(w.store.values))
		}
		for name, value := range w.store.values {
			if strings.Contains(name, "planted") || bytes.Contains(value, []byte("planted")) {
				t.Errorf("leak: %s = %q", name, value)
			}
			for _, at := range []int{0, len(value) / 2} {
				value[at]++
				if _, err := w.worker(0).try("a"); !errors.Is(err, ErrUnavailable) || w.requests != 1 {
					t.Errorf("byte %d changed: %v after %d requests", at, err, w.requests)
				}
				value[at]--
			}
		}
		w.worker(0).want("a", 1)
	})
}

func TestAValueOfVersion1Decodes(t *testing.T) {
	value, err := os.ReadFile("testdata/note-v1.bin")
	if err != nil {
		t.Fatal(err)
	}
	inWorld(t, func(t *testing.T, w *world) {
		w.store.values = map[string][]byte{"oauth2/a5090df8c28811bfc6e3c306e5d789a6": value}
		w.live = "planted-refresh-1"
		w.issued = 1
		w.worker(0).want("a", 1)
		time.Sleep(tokenLife)
		w.worker(0).want("a", 2)
		if w.requests != 1 {
			t.Errorf("%d requests", w.requests)
		}
	})
}

func TestARefreshTokenIsKeptForEver(t *testing.T) {
	now := time.Unix(1e9, 0)
	s := state{Token: token{Access: "a", ExpiresAt: now.Add(time.Hour)}}
	if got := s.keepUntil(now); !got.After(s.Token.ExpiresAt) {
		t.Errorf("an access token is kept until %v", got)
	}
	s.Token.Refresh = "r"
	if !s.keepUntil(now).IsZero() {
		t.Error("a refresh token may be dropped")
	}
}

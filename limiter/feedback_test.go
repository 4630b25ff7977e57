package limiter_test

import (
	"context"
	"errors"
	"net/http"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/sluice/sluice/limiter"
	"github.com/sluice/sluice/limiter/preset"
)

// visit gets a path as a tenant.
func visit(ctx context.Context, client *http.Client, tenant, path string) error {
	req, _ := http.NewRequestWithContext(ctx, http.MethodGet, "http://"+host+path, nil)
	req.Header.Set("Tenant", tenant)
	resp, err := client.Do(req)
	if err != nil {
		return err
	}
	return resp.Body.Close()
}

func byTenant(t *testing.T, provider string) *limiter.Transport {
	replies, err := preset.Replies(provider)
	must(t, err)
	return &limiter.Transport{
		Limiter: oneAtATime(t, "100/day"), Replies: replies,
		Key: func(r *http.Request) string { return r.Header.Get("Tenant") },
	}
}

func TestAPauseCoversWhatTheProviderMeans(t *testing.T) {
	for _, c := range []struct {
		provider, header, value, tenant, path string
		pause                                 time.Duration
	}{
		{"stripe", "Stripe-Rate-Limited-Reason", "endpoint-rate", "a", "/refused", 30},
		{"stripe", "Stripe-Rate-Limited-Reason", "endpoint-rate", "a", "/other", 0},
		{"stripe", "Stripe-Rate-Limited-Reason", "endpoint-rate", "b", "/refused", 0},
		{"xero", "X-Rate-Limit-Problem", "minute", "a", "/other", 30},
		{"xero", "X-Rate-Limit-Problem", "minute", "b", "/other", 0},
		{"xero", "X-Rate-Limit-Problem", "appminute", "b", "/other", 30},
	} {
		t.Run(c.value+" "+c.tenant+c.path, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				a := firstThen(429, "Retry-After", "30", c.header, c.value)
				client := a.client(t, byTenant(t, c.provider))
				must(t, visit(t.Context(), client, "a", "/refused"))
				must(t, visit(t.Context(), client, c.tenant, c.path))
				a.sawAt(t, 0, c.pause)
			})
		})
	}
}

func TestAPausedPathHoldsUpNoOther(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		a := firstThen(429, "Retry-After", "30", "Stripe-Rate-Limited-Reason", "endpoint-rate")
		client := a.client(t, byTenant(t, "stripe"))
		must(t, visit(t.Context(), client, "a", "/refused"))
		short, cancel := context.WithTimeout(t.Context(), 29*time.Second)
		defer cancel()
		if err := visit(short, client, "a", "/refused"); !errors.Is(err, context.DeadlineExceeded) {
			t.Errorf("got %v", err)
		}
		waited := make(chan error)
		go func() { waited <- visit(t.Context(), client, "a", "/refused") }()
		synctest.Wait()
		must(t, visit(t.Context(), client, "a", "/other"))
		must(t, <-waited)
		a.sawAt(t, 0, 0, 30)
	})
}

// Another program has spent most of the quota, which only the replies show.
func TestNoMoreCallsGoThanAreSaidToRemain(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		remaining := []string{"3", "2", "1", "0", "99", "98"}
		a := &api{handle: func(n int, w http.ResponseWriter, r *http.Request) {
			time.Sleep(time.Second)
			w.Header().Set("X-RateLimit-Remaining", remaining[n])
			w.Header().Set("X-RateLimit-Reset", "20")
			ok(n, w, r)
		}}
		l := newLimiter(t, limiter.Config{Limits: limiter.MustParse("100/day")})
		client := a.client(t, &limiter.Transport{Limiter: l})
		get(t, client)
		var wg sync.WaitGroup
		for range 5 {
			wg.Go(func() {
				if err := failure(client); err != nil {
					t.Error(err)
				}
			})
		}
		wg.Wait()
		a.sawAt(t, 0, 1, 1, 1, 22, 22)
		if p := expect(t, l, host, 0); p.Remaining != 93 {
			t.Errorf("%d remain: a call that was held back must spend once", p.Remaining)
		}
	})
}

func TestARefusalIsObeyedWhileTheStoreIsDown(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		config, store := shared("100/minute")
		config.WhenDown = limiter.FailOpen()
		store.Broken.Store(true)
		a := firstThen(429, "Retry-After", "30")
		get(t, a.client(t, &limiter.Transport{Limiter: newLimiter(t, config), Resends: 1}))
		a.sawAt(t, 0, 30)
	})
}

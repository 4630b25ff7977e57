//go:build services

package redisstore_test

import (
	"context"
	"errors"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/sluice/sluice/internal/testkit/valkeytest"
	"github.com/sluice/sluice/limiter"
	"github.com/sluice/sluice/limiter/redisstore"
)

func open(t *testing.T, url string) *limiter.Store {
	t.Helper()
	store, err := redisstore.Open(url)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = store.Close() })
	return store
}

func TestTwoClientsShareLeasesRefundsAndPauses(t *testing.T) {
	server := valkeytest.Start(t)
	ctx := t.Context()
	var both [2]*limiter.Limiter
	for i := range both {
		var err error
		both[i], err = limiter.New(limiter.Config{
			Name: "books", Limits: limiter.MustParse("2/hour"), Concurrency: 1,
			Store: open(t, server.URL), StoreTimeout: time.Minute, WhenDown: limiter.LocalShare(2),
		})
		if err != nil {
			t.Fatal(err)
		}
	}
	expect := func(i int, key string, want limiter.Refusal, degraded bool) *limiter.Permit {
		t.Helper()
		p, err := both[i].Allow(ctx, key)
		if err != nil || p.Refusal != want || p.Degraded != degraded {
			t.Fatalf("got %s (degraded %t), %v; want %s", p.Refusal, p.Degraded, err, want)
		}
		return &p
	}
	first := expect(0, "k", 0, false)
	expect(1, "k", limiter.Busy, false)
	for _, err := range []error{
		first.Refund(ctx), expect(1, "k", 0, false).Release(ctx), expect(0, "k", 0, false).Release(ctx), both[0].Pause(ctx, "p", time.Hour),
	} {
		if err != nil {
			t.Fatal(err)
		}
	}
	expect(1, "k", limiter.OverLimit, false)
	expect(1, "p", limiter.Paused, false)

	server.Stop()
	expect(1, "new", 0, true)
	expect(1, "new", limiter.OverLimit, true)
}

func TestWarningNamesAnUnsafeEvictionPolicy(t *testing.T) {
	for policy, unsafe := range map[string]bool{"noeviction": false, "allkeys-lru": true} {
		server := valkeytest.Start(t, "maxmemory 64mb", "maxmemory-policy "+policy, "appendonly yes")
		if warning, err := redisstore.Warning(t.Context(), open(t, server.URL)); err != nil || (warning != "") != unsafe {
			t.Errorf("%s: got %q, %v", policy, warning, err)
		}
	}
}

func TestWarningNamesAServerThatARestartWouldEmpty(t *testing.T) {
	for name, c := range map[string]struct {
		url  string
		want []string
	}{
		"nothing saved":     {valkeytest.Start(t).URL, []string{"persistence"}},
		"only snapshots":    {valkeytest.Start(t, "save 3600 1").URL, []string{"appendonly yes"}},
		"and evicts too":    {valkeytest.Start(t, "maxmemory 64mb", "maxmemory-policy volatile-lru").URL, []string{"persistence", "volatile-lru"}},
		"a cluster":         {valkeytest.StartCluster(t)[0].URL, []string{"persistence"}},
		"an append log":     {valkeytest.Start(t, "appendonly yes").URL, nil},
		"a replica":         {valkeytest.StartSentinel(t).URL, nil},
		"INFO is forbidden": {valkeytest.Start(t, "user default on nopass ~* &* +@all -info").URL, nil},
	} {
		warning, err := redisstore.Warning(t.Context(), open(t, c.url))
		if err != nil || (warning == "") != (c.want == nil) {
			t.Errorf("%s: got %q, %v", name, warning, err)
		}
		for _, want := range c.want {
			if strings.Count(warning, want) != 1 {
				t.Errorf("%s: %q does not say %q once", name, warning, want)
			}
		}
	}
}

func TestWaitersAndReleasesOutliveARestart(t *testing.T) {
	server := valkeytest.Start(t, "appendonly yes", "appendfsync always")
	failed := make(chan struct{})
	signalFailure := sync.OnceFunc(func() { close(failed) })
	l, err := limiter.New(limiter.Config{
		Name: "books", Concurrency: 1, Lease: time.Hour,
		Store: open(t, server.URL), StoreTimeout: time.Minute, OnStoreError: func(error) { signalFailure() },
	})
	if err != nil {
		t.Fatal(err)
	}
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()
	first, err := l.Wait(ctx, "k")
	if err != nil {
		t.Fatal(err)
	}
	var waiters sync.WaitGroup
	defer waiters.Wait()
	for range 100 {
		waiters.Go(func() {
			p, err := l.Wait(ctx, "k")
			if err != nil {
				t.Error(err)
			}
			_ = p.Release(ctx)
		})
	}
	server.Stop()
	<-failed
	if err := first.Release(ctx); !errors.Is(err, limiter.ErrStoreDown) {
		t.Errorf("a release with the server down: %v", err)
	}
	server.Start()
}

//go:build services

package rules_test

import (
	"net/http"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/sluice/sluice/internal/gate/redisgate"
	"github.com/sluice/sluice/internal/inbound/rules"
	"github.com/sluice/sluice/internal/testkit/valkeytest"
)

func TestTwoServicesOnOneValkeyAdmitExactlyTheLimit(t *testing.T) {
	const (
		callers = 32
		each    = 40
		limit   = 500
	)
	server := valkeytest.Start(t)
	var services [2]*rules.Service
	for i := range services {
		store, err := redisgate.Open(server.URL)
		must(t, err)
		defer store.Close()
		services[i] = inline(t, "{key: k, rate_limit: {limits: [500/hour, 9000/day], penalty: {after: 50, within: 1h, for: 1h, limits: 1/day}}}",
			rules.Options{Store: store, StoreTimeout: time.Minute})
	}
	var allowed, refused atomic.Int64
	var wg sync.WaitGroup
	for i := range 2 * callers {
		wg.Go(func() {
			for range each {
				switch getCheck(services[i%2], "domain=d&k=v").Code {
				case http.StatusOK:
					allowed.Add(1)
				case http.StatusTooManyRequests:
					refused.Add(1)
				}
			}
		})
	}
	wg.Wait()
	a := services[0].Counts()["d.k"]
	b := services[1].Counts()["d.k"]
	if allowed.Load() != limit || refused.Load() != 2*callers*each-limit || a.Penalties+b.Penalties != 1 {
		t.Errorf("%d allowed and %d refused; counted %+v and %+v", allowed.Load(), refused.Load(), a, b)
	}
}

//go:build services

package tiergate

import (
	"testing"
	"time"

	"github.com/sluice/sluice/internal/gate"
	"github.com/sluice/sluice/internal/gate/redisgate"
	"github.com/sluice/sluice/internal/testkit/gatetest"
	"github.com/sluice/sluice/internal/testkit/valkeytest"
)

func openValkey(t *testing.T, url string) *redisgate.Store {
	store, err := redisgate.Open(url)
	must(t, err)
	t.Cleanup(func() { must(t, store.Close()) })
	return store
}

func TestValkeyOverDynamoDBConforms(t *testing.T) {
	server := valkeytest.Start(t)
	dynamo := newDynamo()
	gatetest.Run(t, func(t *testing.T) gate.Store {
		front := openValkey(t, server.URL)
		front.UseCallersClock()
		return CacheRefusals(tiered(t, front, dynamo()))
	})
}

func TestFlushedValkeyDoesNotResetTheDay(t *testing.T) {
	server := valkeytest.Start(t)
	dynamo := newDynamo()
	store := tiered(t, openValkey(t, server.URL), dynamo())
	r := request(t, gate.Limit{Amount: 10_000, Period: time.Minute}, gate.Limit{Amount: 1000, Period: day})
	var granted int64
	for range 4 {
		granted += grants(t, store, r, 0, 300)
		server.Do("FLUSHALL")
	}
	expect(t, "grants", granted, 1000)
}

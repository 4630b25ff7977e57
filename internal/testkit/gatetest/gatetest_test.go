package gatetest_test

import (
	"testing"
	"time"

	"github.com/sluice/sluice/internal/gate"
	"github.com/sluice/sluice/internal/gate/memgate"
	"github.com/sluice/sluice/internal/testkit/gatetest"
)

func TestMemoryStore(t *testing.T) {
	store := memgate.New()
	gatetest.Run(t, func(*testing.T) gate.Store { return store })
}

func TestCheckCalls(t *testing.T) {
	for _, c := range []struct {
		algorithm gate.Algorithm
		millis    []int
		ok        bool
	}{
		{gate.SlidingWindow, []int{0, 999, 1000, 1999}, true},
		{gate.SlidingWindow, []int{1001, 0, 998, 999}, false},
		{gate.SlidingLog, []int{500, 1400, 1499}, false},
		{gate.FixedWindow, []int{998, 999, 1000, 1001}, true},
		{gate.FixedWindow, []int{1000, 1500, 1999}, false},
		{gate.TokenBucket, []int{0, 0, 500, 1000}, true},
		{gate.TokenBucket, []int{0, 0, 500, 999}, false},
		{gate.LeakyBucket, []int{0, 500, 1000}, true},
		{gate.LeakyBucket, []int{0, 499}, false},
	} {
		limits, err := gate.Prepare(gate.Limit{Amount: 2, Period: time.Second, Algorithm: c.algorithm})
		if err != nil {
			t.Fatal(err)
		}
		var calls []gatetest.Call
		for _, at := range c.millis {
			calls = append(calls, gatetest.Call{At: gate.Instant(at) * 1000, Cost: 1})
		}
		if err := gatetest.CheckCalls(limits[0], calls, 0); (err == nil) != c.ok {
			t.Errorf("%s at %v ms: got %v, want ok = %t", c.algorithm, c.millis, err, c.ok)
		}
	}
}

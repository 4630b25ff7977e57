package permit

import (
	"strconv"
	"testing"
	"time"

	"github.com/sluice/sluice/internal/gate"
)

func TestARefusalAtTheKeysGateRefundsTheAPIs(t *testing.T) {
	const limits = "limits: [2/day, {rate: 5/minute, scope: api}]"
	f := newFleet(t)
	f.drain(f.worker("first", 1), f.request("a", limits), 2, LimitFull)
	for i := range 5 { // each is new, and so has to ask the store
		f.drain(f.worker(strconv.Itoa(i), 1), f.request("a", limits), 0, LimitFull)
	}
	f.drain(f.worker("second", 1), f.request("b", limits), 2, LimitFull)
	f.drain(f.worker("third", 1), f.request("c", limits), 1, LimitFull)
}

func TestARefusalAtTheAPIsGateRefundsTheKeys(t *testing.T) {
	const limits = "limits: [2/hour, {rate: 6/hour, scope: api}]"
	f := newFleet(t)
	behind := f.worker("behind", 1)
	f.drain(behind, f.request("a", limits), 2, LimitFull)
	for _, key := range []string{"b", "c"} {
		f.drain(f.worker(key, 1), f.request(key, limits), 2, LimitFull)
	}
	f.now = f.now.Add(30 * time.Minute)
	f.drain(behind, f.request("d", limits), 0, LimitFull) // it has not seen the API's gate full
	f.now = f.now.Add(35 * time.Minute)
	f.drain(behind, f.request("d", limits), 2, LimitFull)
}

func TestWhichGateIsChargedForCallsThatTheKeysGateRefuses(t *testing.T) {
	const workers = 20
	const bucket = "{rate: 32/30s, algorithm: token-bucket, scope: api}"
	const window = "{rate: 32/30s, scope: api}"
	for name, c := range map[string]struct {
		fields string
		// charges is how often the API's gate is charged, refunded or not.
		charges int64
	}{
		"a short window and a bucket":            {fields: "limits: [2/minute, " + bucket + "]", charges: 2},
		"a leaky and a token bucket":             {fields: "limits: [{rate: 6/minute, algorithm: leaky-bucket}, " + bucket + "]", charges: 1},
		"a day's quota and a bucket":             {fields: "limits: [2/day, " + bucket + "]", charges: workers},
		"a long leaky bucket and a token bucket": {fields: "limits: [{rate: 5000/day, algorithm: leaky-bucket}, " + bucket + "]", charges: 1},
		"a small quota and a bucket":             {fields: "limits: [3/day, 2/minute, " + bucket + "]", charges: workers},
		"a large quota and a bucket":             {fields: "limits: [5000/day, 2/minute, " + bucket + "]", charges: 2},
		"a bucket with less room":                {fields: "limits: [100/minute, " + bucket + "], concurrency: 2", charges: workers},
		"a longer limit on all keys":             {fields: "limits: [2/10s, " + window + "]", charges: 2},
		"two windows":                            {fields: "limits: [2/minute, " + window + "]", charges: workers},
	} {
		f := newFleet(t)
		req := f.request("a", c.fields)
		for i := range workers { // each is new, and so has to ask the store
			if _, _, err := f.worker(strconv.Itoa(i), 1).Acquire(t.Context(), req); err != nil {
				t.Fatal(err)
			}
		}
		state, err := f.store.Load(t.Context(), "api:books", gate.At(f.now))
		charges := state.Meter(req.Shared.Limits[0].Meter).Spent
		if err != nil || charges != c.charges {
			t.Errorf("%s: the API's gate was charged %d times, want %d (%v)", name, charges, c.charges, err)
		}
	}
}

func TestACallThatWaitsForALeaseTakesNoSlotOfAllKeys(t *testing.T) {
	f := newFleet(t)
	req := f.request("a", "limits: [100/day, {rate: 32/30s, scope: api}], concurrency: 1")
	worker := f.worker("worker", 1)
	f.drain(worker, req, 1, Concurrency)
	state, err := f.store.Load(t.Context(), "api:books", gate.At(f.now))
	charges := state.Meter(req.Shared.Limits[0].Meter).Spent
	if err != nil || charges != 1 {
		t.Errorf("the API's gate was charged %d times for one permit (%v)", charges, err)
	}
}

package gate_test

import (
	"flag"
	"os"
	"reflect"
	"testing"
	"time"

	"pgregory.net/rapid"

	"github.com/sluice/sluice/internal/gate"
	"github.com/sluice/sluice/internal/testkit/gatetest"
)

var start = gate.At(time.Date(2040, time.January, 2, 0, 0, 0, 0, time.UTC))

// TestMain fixes the seed. Pass -rapid.seed=0 to explore.
func TestMain(m *testing.M) {
	if err := flag.Set("rapid.seed", "1"); err != nil {
		panic(err)
	}
	os.Exit(m.Run())
}

func forEachAlgorithm(t *testing.T, property func(*rapid.T, gate.Limit)) {
	for a := range gate.LeakyBucket + 1 {
		t.Run(a.String(), rapid.MakeCheck(func(t *rapid.T) {
			l := gate.Limit{
				Algorithm: a,
				Amount:    rapid.SampledFrom([]int64{1, 2, 3, 7, 10, 60, 4999}).Draw(t, "amount"),
				Period:    rapid.SampledFrom([]time.Duration{time.Second, 7 * time.Second, time.Minute, day}).Draw(t, "period"),
			}
			if a == gate.TokenBucket {
				l.Burst = rapid.Int64Range(1, 2*l.Amount).Draw(t, "burst")
			}
			property(t, prepare(t, l)[0])
		}))
	}
}

func upTo(t *rapid.T, most time.Duration, label string) time.Duration {
	return time.Duration(rapid.Int64Range(0, most.Microseconds()).Draw(t, label)) * time.Microsecond
}

// Each worker's clock is off, each call takes its time to arrive, and some are
// refunded or turn out cheaper. The API still never sees more than the limit.
func TestNeverOver(t *testing.T) {
	forEachAlgorithm(t, func(t *rapid.T, l gate.Limit) {
		r := gate.Request{Limits: []gate.Limit{l}, Margin: upTo(t, l.Period/4, "margin")}
		var (
			state gate.State
			calls []gatetest.Call
			now   = start
		)
		for range 80 {
			r.Cost = rapid.Int64Range(1, l.Capacity()).Draw(t, "cost")
			behind := upTo(t, r.Margin/2, "clock")
			if rapid.Bool().Draw(t, "eager") {
				now = now.Add(state.Decide(&r, now.Add(-behind)).Wait)
			} else {
				now = now.Add(upTo(t, l.Period/3, "pause"))
			}
			d := state.Acquire(&r, now.Add(-behind))
			if d.Verdict != gate.Granted {
				continue
			}
			actual := rapid.SampledFrom([]int64{r.Cost, r.Cost, r.Cost, (r.Cost + 1) / 2, 0}).Draw(t, "actual")
			state.Settle(&gate.Settlement{Grant: r, At: d.At, Unsent: actual == 0, Actual: []int64{actual}}, d.At)
			if actual > 0 {
				calls = append(calls, gatetest.Call{At: now.Add(upTo(t, r.Margin/2, "transit")), Cost: actual})
			}
		}
		if err := gatetest.CheckCalls(l, calls, r.Margin); err != nil {
			t.Fatal(err)
		}
	})
}

func TestWaitIsExactAndARefusalChangesNothing(t *testing.T) {
	forEachAlgorithm(t, func(t *rapid.T, l gate.Limit) {
		r := gate.Request{Limits: []gate.Limit{l}, Margin: upTo(t, l.Period/4, "margin"), Lead: upTo(t, l.Period/4, "lead")}
		var state gate.State
		now := start
		for range 30 {
			r.Cost = rapid.Int64Range(1, l.Capacity()).Draw(t, "cost")
			now = now.Add(upTo(t, l.Period/8, "pause"))
			before := state.Clone()
			d := state.Acquire(&r, now)
			if d.Verdict == gate.Granted {
				continue
			}
			now = now.Add(d.Wait)
			if early := state.Acquire(&r, now-1); early.Verdict != gate.Full || !reflect.DeepEqual(&state, before) {
				t.Fatalf("just before a wait of %v ends: %+v, leaving %+v of %+v", d.Wait, early, state, before)
			}
			if then := state.Acquire(&r, now); then.Verdict != gate.Granted {
				t.Fatalf("after a wait of %v: %+v", d.Wait, then)
			}
		}
	})
}

func TestRemainingIsWhatCanBeHad(t *testing.T) {
	forEachAlgorithm(t, func(t *rapid.T, l gate.Limit) {
		r := gate.Request{Limits: []gate.Limit{l}, Cost: 1}
		var state gate.State
		d := state.Acquire(&r, start)
		var more int64
		for state.Acquire(&r, start).Verdict == gate.Granted {
			more++
		}
		// A fast bucket loses up to a microsecond's refill on each call.
		var lost int64
		if l.Algorithm == gate.TokenBucket {
			lost = (2*l.Burst*l.Amount/l.Period.Microseconds() + 1) / 2
		}
		if more > d.Remaining || more < d.Remaining-lost || (l.Algorithm != gate.LeakyBucket && d.Remaining != l.Capacity()-1) {
			t.Fatalf("%d were said to remain of %d, and %d were granted", d.Remaining, l.Capacity(), more)
		}
	})
}

func TestBacklogUsesTheWholeQuota(t *testing.T) {
	const windows = 20
	const margin = 250 * time.Millisecond
	for a := range gate.LeakyBucket + 1 {
		r := gate.Request{Limits: prepare(t, gate.Limit{Amount: 60, Period: time.Minute, Algorithm: a}), Cost: 1, Margin: margin}
		var state gate.State
		granted := 0
		for now := start; now < start.Add(windows*(time.Minute+margin)); {
			d := state.Acquire(&r, now)
			now = now.Add(d.Wait)
			if d.Verdict == gate.Granted {
				granted++
			}
		}
		if granted < windows*60*98/100 {
			t.Errorf("%s: %d grants in %d windows of 60", a, granted, windows)
		}
	}
}

func TestRefundsLeaveNoBucketsBehind(t *testing.T) {
	r := gate.Request{Limits: prepare(t, gate.Limit{Amount: 2, Period: day, Algorithm: gate.SlidingLog}), Cost: 1}
	var state gate.State
	for now := start; now < start+100; now++ {
		state.Settle(&gate.Settlement{Grant: r, At: state.Acquire(&r, now).At, Unsent: true}, now)
	}
	d := state.Acquire(&r, start.Add(time.Hour))
	if buckets := state.Meter(r.Limits[0].Meter).Buckets; len(buckets) != 1 || d.Reset != day {
		t.Errorf("%d buckets, and more in %v; want one, and a day", len(buckets), d.Reset)
	}
}

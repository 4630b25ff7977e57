package gatetest

import (
	"slices"
	"strconv"
	"time"

	"github.com/sluice/sluice/internal/gate"
)

func under(r gate.Request, control string) gate.Request {
	r.Control = control
	return r
}

func (w *worker) stale(at time.Duration, r gate.Request, control string) {
	w.Helper()
	d := w.expect(at, r, gate.Stale, 0)
	if d.Control != control {
		w.Fatalf("at %v: the refusal shows control %q, want %q", at, d.Control, control)
	}
}

func (w *worker) amend(at time.Duration, from, to, want string) {
	w.Helper()
	a := gate.Amendment{From: from, To: to, Until: start.Add(time.Hour)}
	got, err := w.store.Amend(w.Context(), w.key, a, start.Add(at))
	w.must(err)
	if got != want {
		w.Fatalf("amending %q to %q left %q, want %q", from, to, got, want)
	}
}

func (w *worker) replace(at time.Duration, state gate.State, want bool) {
	w.Helper()
	got, err := w.store.Replace(w.Context(), w.key, state, start.Add(at))
	w.must(err)
	if got != want {
		w.Fatalf("at %v: Replace answered %t, want %t", at, got, want)
	}
}

func unusedKeyAdoptsTheControl(w *worker) {
	const control = `{"limits":["2/minute"],"note":"é\n"}`
	r := w.request(gate.Limit{Amount: 2, Period: minute})
	w.granted(0, under(r, control))
	other := w.another()
	other.stale(0, r, control)
	other.stale(0, leasing(under(r, "mine"), "a", 1), control)
	other.admits(0, under(r, control), 1)
	other.stale(0, r, control) // before Full
}

func amendmentStopsEveryWorker(w *worker) {
	r := w.request(gate.Limit{Amount: 3, Period: minute})
	leased := leasing(r, "held", 3)
	end := w.grant(0, leased)
	operator := w.another()
	operator.amend(0, "", "paused", "paused")
	w.stale(0, r, "paused")

	// A call that was granted before the amendment is still granted, and ends.
	w.granted(0, leased)
	w.settle(0, end)
	state := w.load(0)
	if state.Holds("held") || state.Control != "paused" {
		w.Fatalf("after the release: %+v", state)
	}

	operator.amend(second, "paused", "", "")
	w.load(second)
	w.admits(second, r, 2)
}

func amendmentNeedsTheCurrentControl(w *worker) {
	w.amend(0, "anything", "one", "one") // an unused key accepts any
	w.another().amend(0, "other", "two", "one")
	w.another().amend(0, "one", "two", "two")
	w.amend(0, "one", "three", "two")

	r := w.request(gate.Limit{Amount: 1, Period: minute})
	w.granted(0, under(r, "two"))
	state := w.load(30 * minute)
	if state.Control != "two" || state.Until < start.Add(time.Hour) {
		w.Fatalf("control %q until %v, want two for an hour", state.Control, state.Until.Sub(start))
	}
	w.stale(30*minute, r, "two")
}

func (w *worker) mixedRequest() gate.Request {
	w.Helper()
	return under(w.request(
		gate.Limit{Amount: 5, Period: minute},
		gate.Limit{Amount: 50, Period: day},
		gate.Limit{Amount: 10, Period: 10 * minute, Algorithm: gate.TokenBucket},
		gate.Limit{Amount: 9, Period: minute, Algorithm: gate.SlidingLog},
	), "v1")
}

func loadAndReportShowTheState(w *worker) {
	state := w.load(0)
	if state.Writes != 0 || state.Control != "" || len(state.Meters)+len(state.Leases) != 0 {
		w.Fatalf("an unused key has %+v", state)
	}
	r := w.mixedRequest()
	w.granted(0, costing(r, 2))
	r.Report = true
	granted := w.granted(second, leasing(costing(r, 3), "a", 3))
	refused := w.full(second, r, 59*second)
	loaded := w.another().load(second)

	for name, state := range map[string]*gate.State{"grant": granted.State, "refusal": refused.State, "load": &loaded} {
		used := usage(state, r, second)
		if !slices.Equal(used, []int64{5, 5, 5, 5}) {
			w.Errorf("the %s shows %v used, want 5 of each", name, used)
		}
		if !state.Holds("a") || state.Control != "v1" || state.Writes == 0 || state.Until < start.Add(day) {
			w.Errorf("the %s shows %+v", name, state)
		}
		for i := range state.Meters { // the copy is the caller's own
			clear(state.Meters[i].Buckets)
		}
		clear(state.Meters)
		clear(state.Leases)
	}
	w.full(second, r, 59*second)
	w.used(minute, r, 3, 5, 4, 3)
}

func replaceStoresAState(w *worker) {
	r := w.mixedRequest()
	var next gate.State
	for i, lease := range []string{"a", "b"} {
		grant := leasing(costing(r, 2), lease, 2)
		next.Spend(&grant, start.Add(time.Duration(i)*second))
	}
	next.Latency = 300 * ms
	next.Writes = 0
	w.replace(second, next, true)

	other := w.another()
	other.used(second, r, 4, 4, 4, 4)
	other.expect(second, leasing(r, "c", 2), gate.Busy, 9*second)
	other.admits(second, r, 1)
	other.opensAt(second, minute, r)

	// What a new state leaves out is gone.
	next = w.load(minute)
	if next.Latency != 300*ms {
		w.Fatalf("the latency is %v, want 300ms", next.Latency)
	}
	next.Control = "v2"
	next.Leases = nil
	next.Meters = slices.DeleteFunc(next.Meters, func(m gate.Meter) bool { return m.ID == r.Limits[0].Meter })
	w.replace(minute, next, true)
	other.stale(minute, r, "v2")
	other.used(minute, r, 0, 6, 5, 4)
	other.admits(minute, under(r, "v2"), 5)
}

func replaceLosesToAnyWrite(w *worker) {
	r := leasing(w.request(gate.Limit{Amount: 5, Period: minute}), "a", 3)
	other := w.another()
	writes := []func(){
		func() { other.granted(0, r) },
		func() { other.granted(0, leasing(r, "b", 3)) },
		func() { other.settle(0, gate.Settlement{Grant: r, At: start}) },
		func() { other.amend(0, "", "v2", "v2") },
		func() { other.replace(0, other.load(0), true) },
	}
	for _, write := range writes {
		before := w.load(0)
		write()
		before.Control = "lost"
		before.Until = start.Add(time.Hour)
		w.replace(0, before, false)
	}
	w.used(0, r, 2)
}

func stateIsBoundedByTheLimitNotByHistory(w *worker) {
	const (
		workers     = 200
		concurrency = 3
		amount      = 8
	)
	r := w.request(
		gate.Limit{Amount: amount, Period: minute},
		gate.Limit{Amount: amount, Period: minute, Algorithm: gate.SlidingLog},
		gate.Limit{Amount: amount, Period: minute, Algorithm: gate.FixedWindow},
	)
	var at time.Duration
	var visitor *worker
	for i := range workers {
		if i%20 == 0 {
			visitor = w.another()
		}
		end := visitor.grant(at, leasing(r, "call-"+strconv.Itoa(i), concurrency))
		switch i % 10 {
		case 0: // exits without cleaning up
		case 5:
			visitor.settle(at, unsent(end))
		default:
			visitor.settle(at, end)
		}
		at += 9 * second
	}
	state := w.load(at)
	if len(state.Leases) > concurrency || len(state.Meters) != len(r.Limits) {
		w.Errorf("%d leases and %d meters are stored", len(state.Leases), len(state.Meters))
	}
	for _, m := range state.Meters {
		if len(m.Buckets) > 2*amount {
			w.Errorf("%d buckets are stored for a limit of %d", len(m.Buckets), amount)
		}
	}
}

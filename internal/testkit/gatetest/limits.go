package gatetest

import (
	"time"

	"github.com/sluice/sluice/internal/gate"
)

func keysAreSeparate(w *worker) {
	r := w.request(gate.Limit{Amount: 1, Period: minute})
	base := w.key
	for _, suffix := range []string{"", "a", "A", "a ", "{a}", "#a:b|c", "é日本\n\"'"} {
		w.key = base + suffix
		w.admits(0, r, 1)
	}
}

func refusalSpendsNoOtherLimit(w *worker) {
	r := w.request(gate.Limit{Amount: 2, Period: minute}, gate.Limit{Amount: 5, Period: day})
	w.admits(0, r, 2)
	for range 3 {
		w.shows(w.full(second, leasing(r, "refused", 3), 59*second), 0, 0, 59*second)
	}
	w.used(second, r, 2, 2)
	state := w.load(second)
	if state.Holds("refused") {
		w.Fatal("a refused request holds a lease")
	}

	w.granted(minute, leasing(r, "first", 1))
	w.expect(minute, leasing(r, "second", 1), gate.Busy, 10*second)
	w.used(minute, r, 1, 3)

	w.shows(w.granted(2*minute, r), 0, 1, minute)
	w.shows(w.granted(3*minute, r), 1, 0, day-3*minute)
	w.shows(w.full(4*minute, r, day-4*minute), 1, 0, day-4*minute)
	w.used(4*minute, r, 0, 5)
}

func longestWaitIsReported(w *worker) {
	r := w.request(
		gate.Limit{Amount: 1, Period: 5 * second, Algorithm: gate.LeakyBucket},
		gate.Limit{Amount: 1, Period: 20 * second, Algorithm: gate.FixedWindow},
		gate.Limit{Amount: 1, Period: minute},
		gate.Limit{Amount: 1, Period: 30 * second, Algorithm: gate.SlidingLog},
		gate.Limit{Amount: 1, Period: 40 * second, Algorithm: gate.TokenBucket},
	)
	w.granted(0, r)
	w.shows(w.full(second, r, 59*second), 2, 0, 59*second)
	w.opensAt(50*second, minute, r)
	w.used(minute, r, 1, 1, 1, 1, 1)
}

func weightedCosts(w *worker) {
	r := w.request(gate.Limit{Amount: 10, Period: minute})
	w.granted(0, costing(r, 2))
	w.granted(10*second, costing(r, 3))
	w.granted(20*second, costing(r, 4))
	w.shows(w.full(30*second, costing(r, 3), 30*second), 0, 1, 30*second)
	w.full(30*second, costing(r, 4), 40*second)
	w.full(30*second, costing(r, 10), 50*second)
	w.granted(30*second, r) // a refusal of more does not hold back less
	w.opensAt(30*second, 70*second, costing(r, 5))
}

func costForEachLimit(w *worker) {
	r := w.request(
		gate.Limit{Amount: 4, Period: minute},
		gate.Limit{Amount: 6000, Period: minute, Counts: "tokens", Algorithm: gate.TokenBucket},
		gate.Limit{Amount: 1, Period: minute, Match: "POST /images/*"},
	)
	costs := func(costs ...int64) gate.Request {
		r := r
		r.Costs = costs
		return r
	}
	w.shows(w.granted(0, costs(1, 4000, 1)), 2, 0, minute)
	w.shows(w.full(0, costs(1, 100, 1), minute), 2, 0, minute)
	w.shows(w.granted(0, costs(1, 1000, 0)), 0, 2, minute) // the full limit is not consulted
	w.used(0, r, 2, 5000, 1)
	w.opensAt(0, 20*second, costs(1, 3000, 0))
	w.shows(w.granted(20*second, costs(0, 0, 0)), 0, 0, 0)
	look := costs(0, 0, 0)
	look.DescribeAll = true
	w.shows(w.another().granted(20*second, look), 1, 0, 10*ms)
	w.used(20*second, r, 3, 6000, 1)
}

func largeAmountsStayExact(w *worker) {
	w.forEach(windows, func(w *worker, l gate.Limit) {
		l.Amount = gate.MaxAmount
		l.Period = minute
		r := w.request(gate.Limit{Amount: l.Amount, Period: l.Period})
		ready, _ := gate.Prepare(l)
		if w.store.Check(ready, 0) == nil { // a store may bound a log
			r.Limits = ready
		}
		w.shows(w.granted(0, costing(r, gate.MaxAmount-2)), 0, 2, minute)
		w.admits(second, r, 2)
		w.used(second, r, gate.MaxAmount)
	})
}

func reserveIsForUrgentRequests(w *worker) {
	w.forEach(bursting, func(w *worker, l gate.Limit) {
		l.Amount = 5
		l.Reserve = 2
		r := w.request(l)
		urgent := r
		urgent.Urgent = true
		w.admits(0, r, 3)
		d := w.granted(0, urgent)
		if d.Remaining != 1 {
			w.Fatalf("an urgent request sees %d left, want 1", d.Remaining)
		}
		w.admits(0, urgent, 1)
		w.admits(0, r, 0)
	})
}

func ceilingCapsWhatIsSpent(w *worker) {
	w.forEach(bursting, func(w *worker, l gate.Limit) {
		l.Period = minute
		r := w.request(gate.Limit{Amount: 100, Period: 2 * minute}, l)
		w.granted(0, costing(r, 2))
		state := w.load(0)
		spent := state.Meter(r.Limits[1].Meter).Spent

		capped := r
		capped.Ceilings = []int64{0, spent + 3}
		w.granted(0, costing(capped, 2))
		w.expect(0, costing(capped, 2), gate.Capped, 0)
		w.granted(0, capped)
		refusal := w.expect(0, capped, gate.Capped, 0)
		if refusal.Limit != 1 {
			w.Fatalf("limit %d is capped, want 1", refusal.Limit)
		}
		w.used(0, r, 5, 5)

		// Neither a refund nor the passing of time lifts a ceiling.
		d := w.granted(0, r)
		w.settle(0, gate.Settlement{Grant: r, At: d.At, Unsent: true})
		capped.Ceilings = []int64{0, spent + 4}
		w.expect(0, capped, gate.Capped, 0)
		w.expect(90*second, capped, gate.Capped, 0)
		w.granted(90*second, r)
	})
}

func raisedLimitKeepsItsHistory(w *worker) {
	w.forEach(windows, func(w *worker, l gate.Limit) {
		l.Amount = 3
		l.Period = minute
		w.admits(0, w.request(l), 3)
		l.Amount = 5
		w.admits(second, w.request(l), 2)
		l.Amount = 2
		w.admits(2*second, w.request(l), 0)
		w.admits(time.Hour, w.request(l), 2)
	})
}

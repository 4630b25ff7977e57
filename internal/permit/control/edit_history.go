package control

import (
	"math"
	"slices"
	"sort"
	"time"

	"github.com/sluice/sluice/internal/gate"
)

// stepsPerPeriod is how finely calls are dated within a limit's period.
const stepsPerPeriod = 60

// A history is an upper bound on past spending: every call in it is dated as late as it
// may have been made. The newest entry comes first, so the totals grow along it.
type history []entry

// An entry says how much in total was spent at a given time or later.
type entry struct {
	at    gate.Instant
	total int64
}

// newHistory makes a history from a function that says what was spent since a time, and
// that changes only at the given dates. It calls since once for each date, newest first.
func newHistory(dates []gate.Instant, since func(gate.Instant) int64) history {
	slices.Sort(dates)
	var h history
	for _, at := range slices.Backward(slices.Compact(dates)) {
		total := since(at)
		if total > h.total() {
			h = append(h, entry{at, total})
		}
	}
	return h
}

// historyOf reads what the meter of l remembers.
func historyOf(meter *gate.Meter, l *gate.Limit, margin time.Duration, now gate.Instant) history {
	if l.Algorithm.Refills() {
		return bucketHistory(meter, l, now)
	}
	var h history
	for _, bucket := range slices.Backward(meter.Buckets) {
		if bucket.Until <= now || bucket.Amount <= 0 {
			continue
		}
		at := now // a fixed window keeps no dates
		if l.Algorithm != gate.FixedWindow {
			at = min(now, bucket.Until.Add(-l.Period-margin))
		}
		h = append(h, entry{at, h.total() + bucket.Amount})
	}
	return h
}

// bucketHistory assumes that a token bucket was drained as fast as it refilled. Counting
// only the tokens that it lacks now would leave out nearly all of a steady flow of calls.
func bucketHistory(meter *gate.Meter, l *gate.Limit, now gate.Instant) history {
	step := l.Period / stepsPerPeriod
	used := meter.Used(l, now)
	h := history{{now, used}}
	for i := range stepsPerPeriod {
		at := now.Add(-time.Duration(i) * step)
		refillMicros := meter.FullAt - at.Add(-step)
		refilled := float64(l.Amount) * float64(refillMicros) / float64(l.Period.Microseconds())
		h = append(h, entry{at, int64(math.Ceil(refilled))})
	}
	everSpent := max(meter.Spent, used)
	return newHistory(h.dates(), func(at gate.Instant) int64 { return min(everSpent, h.since(at)) })
}

// since is what was spent at the given time or later.
func (h history) since(at gate.Instant) int64 {
	n := sort.Search(len(h), func(i int) bool { return h[i].at < at })
	if n == 0 {
		return 0
	}
	return h[n-1].total
}

func (h history) total() int64 { return h.since(math.MinInt64) }

func (h history) dates() []gate.Instant {
	dates := make([]gate.Instant, len(h))
	for i, e := range h {
		dates[i] = e.at
	}
	return dates
}

// sumOf merges histories that may be of different calls.
func sumOf(histories ...history) history {
	amounts := map[gate.Instant]int64{}
	var dates []gate.Instant
	for _, h := range histories {
		var later int64
		for _, e := range h {
			amounts[e.at] += e.total - later
			later = e.total
			dates = append(dates, e.at)
		}
	}
	var total int64
	return newHistory(dates, func(at gate.Instant) int64 {
		total += amounts[at]
		return total
	})
}

// maxOf merges two histories of the same calls.
func maxOf(a, b history) history {
	dates := append(a.dates(), b.dates()...)
	return newHistory(dates, func(at gate.Instant) int64 { return max(a.since(at), b.since(at)) })
}

// asOf returns the part of h that can have been spent by end, given that no more than
// most had been spent by then.
func (h history) asOf(end gate.Instant, most int64) history {
	dates := h.dates()
	for i := range dates {
		dates[i] = min(dates[i], end)
	}
	return newHistory(dates, func(at gate.Instant) int64 { return min(most, h.since(at)) })
}

// coarsen rounds each date up to a step of the period, so that a sum of any number of
// histories has few entries. Calls of two periods ago or more share one entry.
func (h history) coarsen(period time.Duration, now gate.Instant) history {
	step := period / stepsPerPeriod
	var coarse history
	for _, e := range h {
		age := min(now.Sub(e.at), 2*period)
		at := now.Add(-age.Truncate(step))
		last := len(coarse) - 1
		if last >= 0 && coarse[last].at == at {
			coarse = coarse[:last]
		}
		coarse = append(coarse, entry{at, e.total})
	}
	return coarse
}

// split separates the last n that were spent from those before them.
func (h history) split(n int64) (newer, older history) {
	newer = newHistory(h.dates(), func(at gate.Instant) int64 { return min(n, h.since(at)) })
	older = newHistory(h.dates(), func(at gate.Instant) int64 { return h.since(at) - n })
	return newer, older
}

// replay charges a copy of the meter of l with the calls in h, oldest first. It returns
// the copy, and the time until which the store must keep it.
func (h history) replay(meter gate.Meter, l *gate.Limit, margin time.Duration, now gate.Instant) (gate.Meter, gate.Instant) {
	meter.ID = l.Meter
	scratch := (&gate.State{Meters: []gate.Meter{meter}}).Clone()
	for i, e := range slices.Backward(h) {
		if l.Algorithm.Refills() || l.Expiry(e.at, margin) > now {
			cost := e.total - h[:i].total()
			scratch.Spend(&gate.Request{Limits: []gate.Limit{*l}, Cost: cost, Margin: margin}, e.at)
		}
	}

	charged := scratch.Meters[0]
	charged.Spent = meter.Spent + h.total()
	if l.Algorithm.Refills() {
		return charged, charged.FullAt
	}
	return charged, scratch.Until
}

package control

import (
	"math"
	"slices"
	"sort"
	"time"

	"github.com/sluice/sluice/internal/gate"
)

// refillSteps is how many dates stand for a period of a bucket's steady flow.
const refillSteps = 60

// A history bounds past spending from above: every call in it is dated as late as
// it may have been made. The newest entry comes first.
type history []entry

// An entry says that total was spent at an instant or later.
type entry struct {
	at    gate.Instant
	total int64
}

// since is what was spent at an instant or later.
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

// newHistory makes a history from a function that can change only at the dates.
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

// sum joins histories that may be of different calls.
func sum(histories ...history) history {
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

// larger joins two histories of the same calls.
func larger(a, b history) history {
	return newHistory(append(a.dates(), b.dates()...), func(at gate.Instant) int64 { return max(a.since(at), b.since(at)) })
}

// upTo leaves what can have been spent by an instant, at which most had been.
func (h history) upTo(end gate.Instant, most int64) history {
	dates := h.dates()
	for i := range dates {
		dates[i] = min(dates[i], end)
	}
	return newHistory(dates, func(at gate.Instant) int64 { return min(most, h.since(at)) })
}

// inSteps dates each call a little later, so that few dates are left however many
// histories are added up. Those of two periods ago or more share one.
func (h history) inSteps(period time.Duration, now gate.Instant) history {
	step := period / refillSteps
	var stepped history
	for _, e := range h {
		at := now.Add(-min(now.Sub(e.at), 2*period).Truncate(step))
		last := len(stepped) - 1
		if last >= 0 && stepped[last].at == at {
			stepped = stepped[:last]
		}
		stepped = append(stepped, entry{at, e.total})
	}
	return stepped
}

// split parts the last n that were spent from the rest.
func (h history) split(n int64) (last, rest history) {
	last = newHistory(h.dates(), func(at gate.Instant) int64 { return min(n, h.since(at)) })
	rest = newHistory(h.dates(), func(at gate.Instant) int64 { return h.since(at) - n })
	return last, rest
}

// historyOf reads what a meter remembers.
func historyOf(m *gate.Meter, l *gate.Limit, margin time.Duration, now gate.Instant) history {
	if l.Algorithm.Refills() {
		return bucketHistory(m, l, now)
	}
	var h history
	for _, b := range slices.Backward(m.Buckets) {
		if b.Until <= now || b.Amount <= 0 {
			continue
		}
		at := now // a fixed window keeps no dates
		if l.Algorithm != gate.FixedWindow {
			at = min(now, b.Until.Add(-l.Period-margin))
		}
		h = append(h, entry{at, h.total() + b.Amount})
	}
	return h
}

// bucketHistory takes a bucket to have been drained as fast as it refilled. Its
// level alone would leave out nearly all of a steady flow of calls.
func bucketHistory(m *gate.Meter, l *gate.Limit, now gate.Instant) history {
	step := l.Period / refillSteps
	h := history{{now, m.Used(l, now)}}
	for i := range refillSteps {
		at := now.Add(-time.Duration(i) * step)
		refilled := float64(l.Amount) * float64(m.Full-at.Add(-step)) / float64(l.Period.Microseconds())
		h = append(h, entry{at, int64(math.Ceil(refilled))})
	}
	return newHistory(h.dates(), func(at gate.Instant) int64 { return min(max(m.Spent, h[0].total), h.since(at)) })
}

// charge returns m with h spent on it, and when that stops mattering.
func (h history) charge(m gate.Meter, l *gate.Limit, margin time.Duration, now gate.Instant) (gate.Meter, gate.Instant) {
	m.ID = l.Meter
	scratch := (&gate.State{Meters: []gate.Meter{m}}).Clone()
	for i, e := range slices.Backward(h) {
		request := gate.Request{Limits: []gate.Limit{*l}, Cost: e.total - h[:i].total(), Margin: margin}
		if l.Algorithm.Refills() || l.Expiry(e.at, margin) > now {
			scratch.Spend(&request, e.at)
		}
	}
	charged := scratch.Meters[0]
	charged.Spent = m.Spent + h.total()
	if l.Algorithm.Refills() {
		return charged, charged.Full
	}
	return charged, scratch.Until
}

// Package schedule works out when waiting jobs can go. Everything here is pure.
//
// [Plan] books turns: the times at which waiting jobs should come back to the gate.
// Without them, every throttled job would come back again and again. [Estimate] says
// when a backlog will finish, for every command and page that shows a finish time.
// Both try calls out on a forecast, which is a private copy of the gates.
package schedule

import (
	"time"

	"github.com/sluice/sluice/internal/gate"
)

// An ID names a line: the jobs that wait behind one another.
type ID struct {
	API, Key, Endpoint string
	Urgent             bool
}

// A Line is the turns that are booked and not yet past.
type Line struct {
	// End is the earliest that the next turn can be.
	End   gate.Instant `json:"end,omitempty"`
	Turns []Turns      `json:"turns,omitempty"`
	// Costs is what a booked call costs, on average.
	Costs map[string]int64 `json:"costs,omitempty"`
}

// Turns is the stored form of the turns within one second: the milliseconds before
// the line's end, and how many there are. So a line's size is bounded by how far
// ahead it books, and not by the number of jobs.
type Turns [2]int64

// Idle reports whether no one is waiting for a turn.
func (l *Line) Idle(now gate.Instant) bool { return l.End <= now }

// Booked counts the turns that are still to come.
func (l *Line) Booked(now gate.Instant) int {
	total := 0
	for _, b := range l.bookings(now) {
		total += b.calls
	}
	return total
}

// A booking is [Turns], unpacked.
type booking struct {
	at    gate.Instant
	calls int
}

// bookings leaves out those that are past.
func (l *Line) bookings(now gate.Instant) []booking {
	var all []booking
	for _, turns := range l.Turns {
		at := l.End.Add(-time.Duration(turns[0]) * time.Millisecond)
		if at >= now {
			all = append(all, booking{at: at, calls: int(turns[1])})
		}
	}
	return all
}

// A draft is a line while turns are being added to it.
type draft struct {
	end      gate.Instant
	bookings []booking
	calls    int64
	costs    map[string]int64 // summed over the calls
}

func newDraft(l *Line, now gate.Instant) *draft {
	d := &draft{end: l.End, bookings: l.bookings(now), calls: int64(l.Booked(now)), costs: map[string]int64{}}
	for name, mean := range l.Costs {
		d.costs[name] = mean * d.calls
	}
	return d
}

func (d *draft) book(at gate.Instant, costs map[string]int64, pace time.Duration) {
	last := len(d.bookings) - 1
	if last >= 0 && at.Sub(d.bookings[last].at) < time.Second {
		d.bookings[last].calls++
	} else {
		d.bookings = append(d.bookings, booking{at: at, calls: 1})
	}
	d.end = at.Add(pace)
	d.calls++
	for name, cost := range costs {
		d.costs[name] += cost
	}
}

func (d *draft) line() Line {
	l := Line{End: d.end}
	for _, b := range d.bookings {
		l.Turns = append(l.Turns, Turns{d.end.Sub(b.at).Milliseconds(), int64(b.calls)})
	}
	if d.calls == 0 || len(d.costs) == 0 {
		return l
	}
	l.Costs = map[string]int64{}
	for name, total := range d.costs {
		l.Costs[name] = total / d.calls
	}
	return l
}

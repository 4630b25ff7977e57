// Package schedule books turns: the times at which waiting jobs should come back
// to the gate. Without them, every throttled job would come back again and again.
package schedule

import (
	"maps"
	"time"

	"github.com/sluice/sluice/internal/gate"
)

// An ID names the jobs that wait behind one another.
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

// Turns is a number of turns within a second: milliseconds before the line's
// end, and how many. That bounds a line's size by how far ahead it books.
type Turns [2]int64

// Idle reports whether no one is waiting for a turn.
func (l *Line) Idle(now gate.Instant) bool { return l.End <= now }

// Booked counts the turns that are still to come.
func (l *Line) Booked(now gate.Instant) (n int) {
	for _, b := range l.bookings(now) {
		n += b.n
	}
	return n
}

// A booking is Turns, unpacked.
type booking struct {
	at gate.Instant
	n  int
}

func (l *Line) bookings(now gate.Instant) []booking {
	var all []booking
	for _, t := range l.Turns {
		if at := l.End.Add(-time.Duration(t[0]) * time.Millisecond); at >= now {
			all = append(all, booking{at, int(t[1])})
		}
	}
	return all
}

// A draft is a line being booked.
type draft struct {
	end      gate.Instant
	bookings []booking
	calls    int64
	costs    map[string]int64 // summed over calls
}

func newDraft(l *Line, now gate.Instant) *draft {
	d := &draft{end: l.End, bookings: l.bookings(now), calls: int64(l.Booked(now)), costs: map[string]int64{}}
	for name, mean := range l.Costs {
		d.costs[name] = mean * d.calls
	}
	return d
}

func (d *draft) book(at gate.Instant, costs map[string]int64, pace time.Duration) {
	if last := len(d.bookings) - 1; last >= 0 && at.Sub(d.bookings[last].at) < time.Second {
		d.bookings[last].n++
	} else {
		d.bookings = append(d.bookings, booking{at, 1})
	}
	d.end, d.calls = at.Add(pace), d.calls+1
	for name, cost := range costs {
		d.costs[name] += cost
	}
}

func (d *draft) line() Line {
	l := Line{End: d.end}
	for _, b := range d.bookings {
		l.Turns = append(l.Turns, Turns{d.end.Sub(b.at).Milliseconds(), int64(b.n)})
	}
	if d.calls > 0 && len(d.costs) > 0 {
		l.Costs = maps.Clone(d.costs)
		for name := range l.Costs {
			l.Costs[name] /= d.calls
		}
	}
	return l
}

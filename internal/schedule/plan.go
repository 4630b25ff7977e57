package schedule

import (
	"cmp"
	"container/heap"
	"time"

	"github.com/sluice/sluice/internal/gate"
	"github.com/sluice/sluice/internal/permit"
)

// Gates is the part of a [permit.Forecast] that planning needs.
type Gates interface {
	Earliest(request *permit.Request, from gate.Instant) (gate.Instant, *permit.Refusal)
	Book(request *permit.Request, calls int, at gate.Instant)
}

// A Waitlist is one line and the jobs that want a turn in it.
type Waitlist struct {
	// Line is updated by [Plan].
	Line  Line
	Gates Gates
	// Pace is the least time between two turns.
	Pace time.Duration
	// Start is the earliest that a new turn may be.
	Start gate.Instant
	// Job returns the call of the i-th job, or nil after the last.
	Job func(i int) *permit.Request

	// Turns has the turn of each job that got one.
	Turns []gate.Instant
	// If a job is left, Next is when its turn would be, and Refusal is the last
	// thing that it has to wait for.
	Next    gate.Instant
	Refusal *permit.Refusal

	draft *draft
	// earlier holds the turns that were booked before, and are not yet spent in Gates.
	earlier []booking
	// lastServed and index order the waitlists that could go at the same instant.
	lastServed int
	index      int
}

// Plan gives each job the earliest turn before horizon at which all limits would
// admit it, counting the turns already booked. Where waitlists compete for one
// limit, urgent ones go first and the rest take it in rotation.
func Plan(waitlists []*Waitlist, now, horizon gate.Instant) {
	var open byNextTurn
	for i, w := range waitlists {
		w.draft = newDraft(&w.Line, now)
		w.earlier = w.Line.bookings(now)
		w.index = i
		if w.Job(0) != nil {
			w.advance(now)
			open = append(open, w)
		}
	}
	heap.Init(&open)

	// The gates must be asked in order of time, so each round takes the waitlist
	// whose next turn is the earliest.
	for round := 1; len(open) > 0; round++ {
		w := open[0]
		lastRefusal := w.Refusal
		more := w.step(round, now, horizon)
		if more {
			heap.Fix(&open, 0)
		} else {
			heap.Pop(&open)
		}
		newlyRefused := w.Refusal != nil && w.Refusal != lastRefusal
		if newlyRefused && w.Refusal.CostLimited {
			open.keepBehind(w)
		}
	}

	for _, w := range waitlists {
		if len(w.Turns) > 0 {
			w.Line = w.draft.line()
		}
	}
}

// step spends w's next turn, or finds that it is later than was thought.
func (w *Waitlist) step(round int, now, horizon gate.Instant) (more bool) {
	if len(w.earlier) > 0 {
		booked := *w.Job(0)
		booked.Costs = w.Line.Costs
		w.Gates.Book(&booked, w.earlier[0].calls, w.earlier[0].at)
		w.earlier = w.earlier[1:]
		w.advance(now)
		return true
	}

	request := w.Job(len(w.Turns))
	if request == nil {
		return false
	}
	earliest, refusal := w.Gates.Earliest(request, w.Next)
	if earliest > w.Next {
		w.Next = earliest
		w.Refusal = refusal
		return earliest <= horizon
	}
	if w.Next > horizon {
		return false
	}

	w.Gates.Book(request, 1, w.Next)
	w.draft.book(w.Next, request.Costs, w.Pace)
	w.Turns = append(w.Turns, w.Next)
	w.lastServed = round
	w.advance(now)
	return true
}

// advance sets Next to the first instant at which w could spend anything more.
func (w *Waitlist) advance(now gate.Instant) {
	if len(w.earlier) > 0 {
		w.Next = w.earlier[0].at
		return
	}
	w.Next = max(now, w.Start, w.draft.end)
}

func (w *Waitlist) urgent() bool { return w.Job(0).Urgent }

// rank puts turns already booked before urgent jobs, and those before the rest.
func (w *Waitlist) rank() int {
	switch {
	case len(w.earlier) > 0:
		return 0
	case w.urgent():
		return 1
	}
	return 2
}

// byNextTurn is a heap.
type byNextTurn []*Waitlist

// keepBehind makes the others that share w's limit wait while w waits for room for
// its cost. A bucket would otherwise go to whichever job is cheapest, for as long as
// there is one.
func (h *byNextTurn) keepBehind(w *Waitlist) {
	for _, other := range *h {
		sharesLimit := w.Refusal.Shared || other.Gates == w.Gates
		outranks := other.urgent() && !w.urgent()
		if !sharesLimit || outranks {
			continue
		}
		other.Start = max(other.Start, w.Next)
		if len(other.earlier) == 0 {
			other.Next = max(other.Next, other.Start)
		}
	}
	heap.Init(h)
}

func (h byNextTurn) Len() int      { return len(h) }
func (h byNextTurn) Swap(i, j int) { h[i], h[j] = h[j], h[i] }
func (h *byNextTurn) Push(w any)   { *h = append(*h, w.(*Waitlist)) }

func (h *byNextTurn) Pop() any {
	last := (*h)[len(*h)-1]
	*h = (*h)[:len(*h)-1]
	return last
}

func (h byNextTurn) Less(i, j int) bool {
	a := h[i]
	b := h[j]
	comparison := cmp.Or(
		cmp.Compare(a.Next, b.Next),
		cmp.Compare(a.rank(), b.rank()),
		cmp.Compare(a.lastServed, b.lastServed),
		cmp.Compare(a.Line.End, b.Line.End),
		cmp.Compare(a.index, b.index),
	)
	return comparison < 0
}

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
	Earliest(a *permit.Request, from gate.Instant) (gate.Instant, *permit.Refusal)
	Book(a *permit.Request, n int, at gate.Instant)
}

// A Queue is one line and the jobs that want a turn in it.
type Queue struct {
	// Line is updated by [Plan].
	Line  Line
	Gates Gates
	// Pace is the least time between two turns, and no new one is before Start.
	Pace  time.Duration
	Start gate.Instant
	// Job returns the i-th job, or nil after the last.
	Job func(i int) *permit.Request

	// Turns has the turn of each job that got one. If a job is left, Next is when
	// its turn would be, and Refusal the last thing that it has to wait for.
	Turns   []gate.Instant
	Next    gate.Instant
	Refusal *permit.Refusal

	draft  *draft
	replay []booking
	// served orders queues that could go at the same instant.
	served, index int
}

// Plan gives each job the earliest turn before horizon at which all limits
// would admit it, counting the turns already booked. Where queues compete for
// one limit, urgent ones go first and the rest take it in rotation.
func Plan(queues []*Queue, now, horizon gate.Instant) {
	var waiting byTurn
	for i, q := range queues {
		q.draft, q.replay, q.index = newDraft(&q.Line, now), q.Line.bookings(now), i
		if q.Job(0) != nil {
			q.advance(now)
			waiting = append(waiting, q)
		}
	}
	heap.Init(&waiting)
	for round := 1; len(waiting) > 0; round++ {
		q, last := waiting[0], waiting[0].Refusal
		if q.step(round, now, horizon) {
			heap.Fix(&waiting, 0)
		} else {
			heap.Pop(&waiting)
		}
		if q.Refusal != last && q.Refusal != nil && q.Refusal.CostLimited {
			waiting.holdBehind(q)
		}
	}
	for _, q := range queues {
		if len(q.Turns) > 0 {
			q.Line = q.draft.line()
		}
	}
}

// step spends q's next turn, or finds that it is later than was thought. The
// gates are only ever asked in order of time. It reports whether q goes on.
func (q *Queue) step(round int, now, horizon gate.Instant) bool {
	if len(q.replay) > 0 {
		booked := *q.Job(0)
		booked.Costs = q.Line.Costs
		q.Gates.Book(&booked, q.replay[0].n, q.replay[0].at)
		q.replay = q.replay[1:]
		q.advance(now)
		return true
	}
	job := q.Job(len(q.Turns))
	if job == nil {
		return false
	}
	if at, no := q.Gates.Earliest(job, q.Next); at > q.Next {
		q.Next, q.Refusal = at, no
		return at <= horizon
	}
	if q.Next > horizon {
		return false
	}
	q.Gates.Book(job, 1, q.Next)
	q.draft.book(q.Next, job.Costs, q.Pace)
	q.Turns, q.served = append(q.Turns, q.Next), round
	q.advance(now)
	return true
}

func (q *Queue) advance(now gate.Instant) {
	if q.Next = max(now, q.Start, q.draft.end); len(q.replay) > 0 {
		q.Next = q.replay[0].at
	}
}

// rank puts turns already booked before urgent jobs, and those before the rest.
func (q *Queue) rank() int {
	switch {
	case len(q.replay) > 0:
		return 0
	case q.Job(0).Urgent:
		return 1
	}
	return 2
}

type byTurn []*Queue

// holdBehind makes q's rivals wait while it waits for room for its cost. A bucket
// would otherwise go to whichever job is cheapest, for as long as there is one.
func (h *byTurn) holdBehind(q *Queue) {
	for _, rival := range *h {
		if (q.Refusal.Shared || rival.Gates == q.Gates) && (q.Job(0).Urgent || !rival.Job(0).Urgent) {
			if rival.Start = max(rival.Start, q.Next); len(rival.replay) == 0 {
				rival.Next = max(rival.Next, rival.Start)
			}
		}
	}
	heap.Init(h)
}

func (h byTurn) Len() int      { return len(h) }
func (h byTurn) Swap(i, j int) { h[i], h[j] = h[j], h[i] }
func (h *byTurn) Push(q any)   { *h = append(*h, q.(*Queue)) }

func (h *byTurn) Pop() any {
	last := (*h)[len(*h)-1]
	*h = (*h)[:len(*h)-1]
	return last
}

func (h byTurn) Less(i, j int) bool {
	a, b := h[i], h[j]
	return cmp.Or(cmp.Compare(a.Next, b.Next), cmp.Compare(a.rank(), b.rank()), cmp.Compare(a.served, b.served),
		cmp.Compare(a.Line.End, b.Line.End), cmp.Compare(a.index, b.index)) < 0
}

package schedule

import (
	"slices"
	"testing"
	"time"

	"github.com/sluice/sluice/internal/gate"
	"github.com/sluice/sluice/internal/permit"
)

const (
	sec = time.Second
	t0  = gate.Instant(1_800_000_000_000_000)
)

// window admits n calls in any ten seconds.
type window struct {
	n     int
	calls []gate.Instant
}

func (w *window) Earliest(_ *permit.Request, from gate.Instant) (gate.Instant, *permit.Refusal) {
	if len(w.calls) >= w.n {
		if free := w.calls[len(w.calls)-w.n].Add(10 * sec); free > from {
			return free, &permit.Refusal{Reason: "the window", Until: free}
		}
	}
	return from, nil
}

func (w *window) Book(_ *permit.Request, n int, at gate.Instant) {
	w.calls = append(w.calls, slices.Repeat([]gate.Instant{at}, n)...)
}

func queueOf(gates Gates, jobs int, urgent bool) *Waitlist {
	return &Waitlist{Gates: gates, Job: func(i int) *permit.Request {
		if i >= jobs {
			return nil
		}
		return &permit.Request{Urgent: urgent}
	}}
}

func wantTurns(t *testing.T, q *Waitlist, want ...int) {
	t.Helper()
	var got []int
	for _, turn := range q.Turns {
		got = append(got, int(turn.Sub(t0)/sec))
	}
	if !slices.Equal(got, want) {
		t.Errorf("turns at %v seconds, want %v", got, want)
	}
}

func TestTurnsAreAsEarlyAsTheLimitsAllowUpToTheHorizon(t *testing.T) {
	q := queueOf(&window{n: 3}, 100, false)
	Plan([]*Waitlist{q}, t0, t0.Add(15*sec))
	wantTurns(t, q, 0, 0, 0, 10, 10, 10)
	if q.Next != t0.Add(20*sec) || q.Refusal.Reason != "the window" {
		t.Errorf("the next turn is at %v, after %+v", q.Next.Sub(t0), q.Refusal)
	}
	early := q.Line.Booked(t0)
	late := q.Line.Booked(t0.Add(sec))
	if early != 6 || late != 3 {
		t.Errorf("%d booked, and %d a second later", early, late)
	}
}

func TestPaceAndStartSpaceTurns(t *testing.T) {
	q := queueOf(&window{n: 3}, 4, false)
	q.Pace = 2 * sec
	q.Start = t0.Add(sec)
	Plan([]*Waitlist{q}, t0, t0.Add(time.Minute))
	wantTurns(t, q, 1, 3, 5, 11)
}

func TestANewcomerCountsTheTurnsAlreadyBooked(t *testing.T) {
	first := queueOf(&window{n: 3}, 5, false)
	second := queueOf(&window{n: 3}, 2, false)
	Plan([]*Waitlist{first}, t0, t0.Add(time.Minute))
	second.Line = first.Line
	Plan([]*Waitlist{second}, t0, t0.Add(time.Minute))
	wantTurns(t, second, 10, 20)
}

func TestRivalsTakeALimitInRotationAfterTheUrgent(t *testing.T) {
	shared := &window{n: 3}
	a := queueOf(shared, 100, false)
	b := queueOf(shared, 100, false)
	urgent := queueOf(shared, 2, true)
	Plan([]*Waitlist{a, b, urgent}, t0, t0.Add(25*sec))
	wantTurns(t, urgent, 0, 0)
	wantTurns(t, a, 0, 10, 20, 20)
	wantTurns(t, b, 10, 10, 20)
}

func TestALinesSizeIsBoundedByItsHorizon(t *testing.T) {
	q := queueOf(&window{n: 1 << 30}, 1<<30, false)
	q.Pace = time.Millisecond
	Plan([]*Waitlist{q}, t0, t0.Add(20*sec))
	if len(q.Turns) != 20_001 || len(q.Line.Turns) != 21 {
		t.Errorf("%d turns take %d entries", len(q.Turns), len(q.Line.Turns))
	}
}

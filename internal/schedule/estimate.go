package schedule

import (
	"time"

	"github.com/sluice/sluice/internal/gate"
	"github.com/sluice/sluice/internal/permit"
)

const (
	// Farthest is where an estimate stops, within what a time.Duration holds.
	Farthest = 100 * 365 * 24 * time.Hour
	// maxSteps bounds the work of an estimate. More calls than that are tried out
	// in groups, so that every limit still sees all of them.
	maxSteps = 20_000
)

// Estimate says when the last of n jobs like request could start, if they are at least
// pace apart. It also gives the refusal that holds them up longest, or nil if it
// is the pace or nothing that does. It spends the forecast.
func Estimate(forecast *permit.Forecast, request *permit.Request, n int, pace time.Duration, now gate.Instant) (gate.Instant, *permit.Refusal) {
	return estimate(forecast, request, n, pace, now, maxSteps)
}

func estimate(forecast *permit.Forecast, request *permit.Request, n int, pace time.Duration, now gate.Instant, steps int) (gate.Instant, *permit.Refusal) {
	var waits waits
	end := now.Add(Farthest)
	turn := now
	left := n
	for left > 0 && turn < end {
		next, refusal := forecast.Earliest(request, turn)
		waits.add(refusal, next.Sub(turn))
		turn = next
		if left == 1 {
			forecast.Book(request, 1, turn)
			break
		}
		// The last call is a step of its own, since its start is the answer.
		wanted := (left-2)/max(1, steps-1) + 1
		g := newGroup(forecast, request, wanted, pace, turn)
		forecast.Book(request, g.size, turn)
		waits.add(g.binding, g.span)
		turn = turn.Add(g.span)
		left -= g.size
		steps--
	}
	turn = min(turn, end)

	// A limit that adds little to what the pace takes anyway is not what binds.
	byPaceAlone := min(float64(n-1)*float64(pace), float64(Farthest))
	if float64(turn.Sub(now)) < 1.05*byPaceAlone {
		return turn, nil
	}
	return turn, waits.longest
}

// A group is calls that are booked as one.
type group struct {
	size int
	// span is the time from its first call to the next group's, and binding the
	// limit that makes it so, if any does.
	span    time.Duration
	binding *permit.Refusal
}

// newGroup takes up to wanted calls. A limit that could hold them all cuts the
// group to what fits now. A smaller limit spreads the group out at its mean rate.
func newGroup(forecast *permit.Forecast, request *permit.Request, wanted int, pace time.Duration, at gate.Instant) group {
	if wanted == 1 {
		return group{size: 1, span: pace}
	}
	g := group{size: wanted}
	spacing := pace
	for _, h := range forecast.Headroom(request, at) {
		switch {
		case h.Most >= int64(wanted):
			g.size = min(g.size, max(1, int(h.Now)))
		case h.Spacing > spacing:
			spacing = h.Spacing
			g.binding = h.Refusal(at)
		}
	}
	g.span = time.Duration(min(float64(g.size)*float64(spacing), float64(Farthest)))
	return g
}

// waits adds up the time that each reason has cost.
type waits struct {
	byReason map[string]time.Duration
	longest  *permit.Refusal
}

func (w *waits) add(refusal *permit.Refusal, wait time.Duration) {
	if refusal == nil {
		return
	}
	if w.byReason == nil {
		w.byReason = map[string]time.Duration{}
	}
	w.byReason[refusal.Reason] += wait
	if w.longest == nil || w.byReason[refusal.Reason] > w.byReason[w.longest.Reason] {
		w.longest = refusal
	}
}

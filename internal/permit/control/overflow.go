package control

import (
	"slices"

	"github.com/sluice/sluice/internal/gate"
)

// An Overflow is past spending that an edit brought to a bucket too small for it.
// A day's calls must not leave a small bucket in debt for hours, so the bucket
// starts empty, and the rest counts only if its burst is raised.
type Overflow struct {
	Meter  gate.MeterID `json:"m"`
	Amount int64        `json:"n"`
	Until  gate.Instant `json:"u"`
}

// putCharged is [Gate.put] for a meter of l that was charged with a history.
func (g Gate) putCharged(m gate.Meter, l *gate.Limit, until, now gate.Instant) {
	empty := max(g.State.Meter(l.Meter).Full, now.Add(l.Refill(l.Capacity())))
	if !l.Algorithm.Refills() || m.Full <= empty {
		g.put(m, until)
		return
	}
	edits := &g.Control.Edits
	overflow := Overflow{Meter: l.Meter, Amount: m.Used(l, empty), Until: empty.Add(l.Period)}
	overflow.Amount += edits.takeOverflow(l.Meter, gate.MaxAmount)
	edits.Overflows = append(edits.Overflows, overflow)
	m.Full = empty
	g.put(m, min(until, overflow.Until))
}

// takeOverflow removes up to most from a meter's overflow, and returns how much.
func (e *Edits) takeOverflow(meter gate.MeterID, most int64) int64 {
	i := slices.IndexFunc(e.Overflows, func(o Overflow) bool { return o.Meter == meter })
	if i < 0 || most <= 0 {
		return 0
	}
	taken := min(e.Overflows[i].Amount, most)
	e.Overflows[i].Amount -= taken
	if e.Overflows[i].Amount == 0 {
		e.Overflows = slices.Delete(e.Overflows, i, i+1)
	}
	return taken
}

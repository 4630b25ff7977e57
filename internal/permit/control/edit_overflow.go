package control

import (
	"slices"

	"github.com/sluice/sluice/internal/gate"
)

// An overflow is past spending that a backfill brought to a token bucket too small to
// hold it. A day's calls must not leave a small bucket in debt for hours, so the bucket
// just starts empty, and the rest is charged only if its burst is raised.
type overflow struct {
	Meter  gate.MeterID `json:"m"`
	Amount int64        `json:"n"`
	Until  gate.Instant `json:"u"`
}

// putBackfilled is [putMeter] for a meter of l that was charged with a history. It sets
// aside whatever would leave a bucket emptier than empty.
func (g Gate) putBackfilled(meter gate.Meter, l *gate.Limit, until, now gate.Instant) {
	// A bucket that is empty now is full again at latestFull. Debt that it already had stays.
	latestFull := max(g.State.Meter(l.Meter).FullAt, now.Add(l.Refill(l.Capacity())))
	if !l.Algorithm.Refills() || meter.FullAt <= latestFull {
		putMeter(g.State, meter, until)
		return
	}

	edits := &g.Control.Edits
	excess := overflow{Meter: l.Meter, Amount: meter.Used(l, latestFull), Until: latestFull.Add(l.Period)}
	excess.Amount += edits.drainOverflow(l.Meter, gate.MaxAmount)
	edits.Overflows = append(edits.Overflows, excess)
	meter.FullAt = latestFull
	putMeter(g.State, meter, min(until, excess.Until))
}

// drainOverflow removes up to most from a meter's overflow.
func (e *editState) drainOverflow(meter gate.MeterID, most int64) (removed int64) {
	i := slices.IndexFunc(e.Overflows, func(o overflow) bool { return o.Meter == meter })
	if i < 0 || most <= 0 {
		return 0
	}
	removed = min(e.Overflows[i].Amount, most)
	e.Overflows[i].Amount -= removed
	if e.Overflows[i].Amount == 0 {
		e.Overflows = slices.Delete(e.Overflows, i, i+1)
	}
	return removed
}

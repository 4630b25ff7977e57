package control

import (
	"slices"
	"time"

	"github.com/sluice/sluice/internal/gate"
	"github.com/sluice/sluice/internal/reply"
)

// maxBlindWait is how long a count that states no reset is believed. After it
// one call finds out, which is cheaper than sitting out a day that has begun again.
const maxBlindWait = time.Hour

// An ReportedQuota is the provider's word that less is left of one limit than our
// own count shows, because another program spends the same quota. It caps the
// limit's meter and never lifts the limit.
type ReportedQuota struct {
	Meter   gate.MeterID `json:"m"`
	Ceiling int64        `json:"c"`
	Until   gate.Instant `json:"u"`
	// Spent is the position of the call whose reply set it.
	Spent int64 `json:"s"`
}

// A Position is where one grant left one limit.
type Position struct {
	// Spent is the meter just after the grant, and Left what the limit had left.
	Spent int64 `json:"Spent"`
	Left  int64 `json:"Left"`
	// InFlightCost is what calls then in flight may add that the provider had not counted.
	InFlightCost int64 `json:"Doubt"`
}

// ReportedQuota returns the live allowance on a meter, if there is one.
func (c *Control) ReportedQuota(meter gate.MeterID, now gate.Instant) (ReportedQuota, bool) {
	for _, a := range c.ReportedQuotas {
		if a.Meter == meter && a.Until > now {
			return a, true
		}
	}
	return ReportedQuota{}, false
}

// ApplyRemaining takes in what the provider said was left of l after the call at p.
func (c *Control) ApplyRemaining(l *gate.Limit, p Position, count reply.Count, now gate.Instant) {
	next := ReportedQuota{Meter: l.Meter, Ceiling: p.Spent + max(0, count.Remaining-p.InFlightCost), Spent: p.Spent}
	old, known := c.ReportedQuota(l.Meter, now)
	switch {
	case known && next.Ceiling < old.Ceiling && p.Spent+count.Remaining < old.Ceiling:
		// The same window, which began no later than the first count seen in it.
		next.Until = old.Until
	case known && (p.Spent <= old.Spent || next.Ceiling <= old.Ceiling+2*p.InFlightCost):
		return // nothing new, or replies that overtook each other
	case count.Remaining >= p.Left && c.ExternalUsage.Until <= now:
		// With a rival about, even such a count is kept: our window may slide
		// open before the provider's starts again.
		if known {
			c.forget(l.Meter)
		}
		return
	default:
		next.Until = now.Add(min(l.Period, maxBlindWait) + c.Terms.Margin)
	}
	if l.Algorithm.Refills() {
		// A bucket does not wait for a reset: by then the difference has come back.
		next.Until = now.Add(l.Refill(max(1, p.Left-count.Remaining)))
	}
	if count.HasReset {
		next.Until = now.Add(min(count.Reset, l.Period) + c.Terms.Margin)
	}
	c.forget(l.Meter)
	c.ReportedQuotas = append(c.ReportedQuotas, next)
	if count.Remaining < p.Left {
		c.ExternalUsage.Notice(next.Until, now)
	}
}

func (c *Control) forget(meter gate.MeterID) {
	c.ReportedQuotas = slices.DeleteFunc(c.ReportedQuotas, func(a ReportedQuota) bool { return a.Meter == meter })
}

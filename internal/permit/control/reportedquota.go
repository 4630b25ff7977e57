package control

import (
	"slices"
	"time"

	"github.com/sluice/sluice/internal/gate"
	"github.com/sluice/sluice/internal/reply"
)

// maxAgeWithoutReset is how long a count that states no reset is believed. After that
// one call finds out, which is cheaper than sitting out a day that has begun again.
const maxAgeWithoutReset = time.Hour

// A ReportedQuota records that the provider says less is left of a limit than our own
// count shows, because another program spends the same quota. It can only tighten the
// limit, never raise it.
type ReportedQuota struct {
	Meter gate.MeterID `json:"m"`
	// Ceiling is the most that the meter's total, [gate.Meter.Spent], may reach before Until.
	Ceiling int64        `json:"c"`
	Until   gate.Instant `json:"u"`
	// Spent is [Position.Spent] of the call whose reply gave the count.
	Spent int64 `json:"s"`
}

// A Position is the state of one limit just after a grant. The count in that call's
// reply is compared with it, since other calls have moved the meter on by then.
type Position struct {
	// Spent is the meter's total, and Left what the limit had left.
	Spent int64 `json:"Spent"`
	Left  int64 `json:"Left"`
	// InFlightCost is the cost of the other calls then in flight, which the provider may
	// not have counted yet.
	InFlightCost int64 `json:"Doubt"`
}

// ReportedQuota returns what the provider has reported for a meter, unless that has expired.
func (c *Control) ReportedQuota(meter gate.MeterID, now gate.Instant) (quota ReportedQuota, ok bool) {
	for _, quota := range c.ReportedQuotas {
		if quota.Meter == meter && quota.Until > now {
			return quota, true
		}
	}
	return ReportedQuota{}, false
}

// ApplyRemaining records what the provider said was left of l, in its reply to the call
// that was granted at pos.
func (c *Control) ApplyRemaining(l *gate.Limit, pos Position, count reply.Count, now gate.Instant) {
	next := ReportedQuota{
		Meter:   l.Meter,
		Ceiling: pos.Spent + max(0, count.Remaining-pos.InFlightCost),
		Spent:   pos.Spent,
	}
	old, known := c.ReportedQuota(l.Meter, now)
	switch {
	case known && next.Ceiling < old.Ceiling && pos.Spent+count.Remaining < old.Ceiling:
		// Less is left in the same window, which began no later than the first count seen in it.
		next.Until = old.Until
	case known && pos.Spent <= old.Spent:
		return // the reply to a later call has overtaken this one
	case known && next.Ceiling <= old.Ceiling+2*pos.InFlightCost:
		return // the calls in flight explain any difference
	case count.Remaining >= pos.Left && c.ExternalUsage.Until <= now:
		// Our own count is as strict, so it is enough. While another program is active,
		// even such a count is kept: our window may slide open before the provider's resets.
		if known {
			c.dropReportedQuota(l.Meter)
		}
		return
	default:
		next.Until = now.Add(min(l.Period, maxAgeWithoutReset) + c.Terms.Margin)
	}

	switch {
	case count.HasReset:
		next.Until = now.Add(min(count.Reset, l.Period) + c.Terms.Margin)
	case l.Algorithm.Refills():
		// A bucket has no reset, so the count holds until the difference has been refilled.
		next.Until = now.Add(l.Refill(max(1, pos.Left-count.Remaining)))
	}
	c.setReportedQuota(next)
	if count.Remaining < pos.Left {
		c.ExternalUsage.Observe(next.Until, now)
	}
}

func (c *Control) setReportedQuota(quota ReportedQuota) {
	c.dropReportedQuota(quota.Meter)
	c.ReportedQuotas = append(c.ReportedQuotas, quota)
}

func (c *Control) dropReportedQuota(meter gate.MeterID) {
	c.ReportedQuotas = slices.DeleteFunc(c.ReportedQuotas, func(q ReportedQuota) bool { return q.Meter == meter })
}

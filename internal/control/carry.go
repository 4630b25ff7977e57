package control

import (
	"slices"

	"github.com/sluice/sluice/internal/gate"
)

// Carry makes the spending in s, recorded under the old terms, count under the
// next. A limit whose shape is unchanged keeps its meter. Any other starts from
// the old limit that knows most about the same calls, dated as late as they may
// have been made.
func Carry(s *gate.State, old, next Terms, now gate.Instant) {
	before := s.Clone()
	for _, l := range next.Limits {
		source, found := bestSource(old.Limits, l)
		if !found || (source.Meter == l.Meter && (!l.Algorithm.Refills() || source.Amount == l.Amount)) {
			continue
		}
		var seeded gate.State
		for _, spent := range history(before.Meter(source.Meter), &source, old, now) {
			seeded.Spend(&gate.Request{Limits: []gate.Limit{l}, Cost: spent.amount, Margin: next.Margin}, spent.at)
		}
		// A limit that was in force not long ago may remember more by itself.
		if source.Meter != l.Meter && before.Meter(l.Meter).Used(&l, now) >= seeded.Meter(l.Meter).Used(&l, now) {
			continue
		}
		s.Meters = append(slices.DeleteFunc(s.Meters, func(m gate.Meter) bool { return m.ID == l.Meter }), seeded.Meters...)
		s.Until = max(s.Until, seeded.Until)
	}
}

func bestSource(old []gate.Limit, l gate.Limit) (best gate.Limit, found bool) {
	for _, candidate := range old {
		if candidate.Meter == l.Meter {
			return candidate, true
		}
		if candidate.Counts != l.Counts || (candidate.Match != l.Match && candidate.Match != "") {
			continue
		}
		// The shortest period that covers l's has the finest buckets; failing
		// that, the longest has seen most.
		covers, bestCovers := candidate.Period >= l.Period, best.Period >= l.Period
		if !found || (bestCovers && covers && candidate.Period < best.Period) || (!bestCovers && candidate.Period > best.Period) {
			best, found = candidate, true
		}
	}
	return best, found
}

type spending struct {
	at     gate.Instant
	amount int64
}

func history(m *gate.Meter, l *gate.Limit, terms Terms, now gate.Instant) []spending {
	if l.Algorithm.Refills() || l.Algorithm == gate.FixedWindow {
		return []spending{{now, m.Used(l, now)}}
	}
	var spent []spending
	for _, b := range m.Buckets {
		if b.Until > now {
			spent = append(spent, spending{min(now, b.Until.Add(-l.Period-terms.Margin)), b.Amount})
		}
	}
	return spent
}

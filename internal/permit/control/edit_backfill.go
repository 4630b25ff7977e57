package control

import (
	"slices"
	"time"

	"github.com/sluice/sluice/internal/gate"
)

// A backfill charges one limit with past calls. It changes its Gate in place.
type backfill struct {
	Gate
	limit  *gate.Limit
	margin time.Duration
	// inUse holds the limits of both gates after the edit.
	inUse []gate.Limit
	now   gate.Instant

	// known is what this gate remembers of past calls.
	known sources
	// relaxed, at a key's gate, is what the API's gate remembers of calls that no key
	// tallied; see [Gate.relaxedSources].
	relaxed []sources
	// keys, at the API's gate, is what the keys remember. It may be nil.
	keys *limitTotals
}

func (g Gate) newBackfill(l gate.Limit, known sources, change Change, now gate.Instant) *backfill {
	b := &backfill{
		Gate:   g,
		limit:  &l,
		margin: change.Terms.Margin,
		inUse:  change.inUse(),
		now:    now,
		known:  known,
		keys:   change.Keys.forMeter(l.Meter),
	}
	if change.APIGate != nil && !subsumes(g.Control.Terms.Limits, &l) {
		b.relaxed = change.APIGate.relaxedSources(&l, now)
	}
	return b
}

// chargePastCalls makes the limit's meter hold every known call that the limit may cover.
func (b *backfill) chargePastCalls() {
	l := b.limit
	local := b.known.filter(func(s *source) bool { return s.Meter == l.Meter })
	inherited, inheritedIsWhole := b.inheritedCalls()
	if len(local) > 0 && len(inherited) == 0 && b.keys.isEmpty() {
		// The limit already has a meter here, and the other gates have nothing to add.
		b.resizeBucket(&local[0].Limit)
		return
	}

	if len(local) == 0 {
		local = b.known.relatedTo(l, b.inUse)
	}
	calls := local.historyFor(l)
	switch {
	case !b.keys.isEmpty():
		calls = b.keys.mergeWith(calls, b.now)
	case inheritedIsWhole:
		calls = maxOf(calls, inherited) // the API's gate has counted the local calls too
	default:
		calls = sumOf(calls, inherited)
	}
	b.resetMeter(calls)

	if len(inherited) > 0 {
		edits := &b.Control.Edits
		if edits.Inherited == nil {
			edits.Inherited = map[gate.MeterID]int64{}
		}
		edits.Inherited[l.Meter] = inherited.total()
	}
}

// inheritedCalls returns the calls that a key's limit must take from the API's gate.
// whole says that the limits there counted every call that this one covers.
func (b *backfill) inheritedCalls() (calls history, whole bool) {
	for _, group := range b.relaxed {
		part := group.relatedTo(b.limit, b.inUse).historyFor(b.limit)
		if len(part) > 0 {
			// A later group was backfilled from the earlier ones, so they must not be added up.
			calls = maxOf(calls, part)
			whole = group.subsume(b.limit)
		}
	}
	return calls, whole
}

// resetMeter replaces the limit's meter with one that holds these calls.
func (b *backfill) resetMeter(calls history) {
	l := b.limit
	old := b.State.Meter(l.Meter)
	meter, until := calls.replay(gate.Meter{}, l, b.margin, b.now)
	spent := max(meter.Spent, old.Spent)
	// A meter that a follower or an older release left may remember more by itself.
	if old.Used(l, b.now) > meter.Used(l, b.now) {
		meter = *old
	}
	meter.Spent = spent
	b.putBackfilled(meter, l, until, b.now)
}

// resizeBucket keeps the number of tokens that a bucket has used when its rate or its
// size changes. The meter stores the time at which the bucket is full again, which
// depends on the rate. A window needs nothing.
func (b *backfill) resizeBucket(old *gate.Limit) {
	growth := b.limit.Capacity() - old.Capacity()
	sameRate := old.Amount == b.limit.Amount
	if !old.Algorithm.Refills() || (sameRate && growth <= 0) {
		return
	}

	meter := *b.State.Meter(old.Meter)
	extra := b.Control.Edits.drainOverflow(old.Meter, growth)
	if sameRate {
		meter.FullAt = max(meter.FullAt, b.now).Add(b.limit.Refill(extra))
	} else {
		used := meter.Used(old, b.now) + extra
		meter.FullAt = b.now.Add(b.limit.Refill(used))
	}
	putMeter(b.State, meter, meter.FullAt)
}

// inheritReportedQuota gives the limit the lowest quota that the provider has reported
// for any limit that it may replace.
func (b *backfill) inheritReportedQuota() {
	candidates := slices.Concat(b.known, slices.Concat(b.relaxed...))
	if b.keys != nil {
		candidates = append(candidates, b.keys.lowestReported...)
	}
	lowest := candidates.lowestReported(b.limit, b.inUse, b.now)
	if len(lowest) == 0 {
		return
	}

	meter := *b.State.Meter(b.limit.Meter)
	meter.ID = b.limit.Meter
	meter.Spent = max(meter.Spent, 1) // a ceiling of zero would mean no ceiling
	putMeter(b.State, meter, b.now)
	b.Control.setReportedQuota(ReportedQuota{
		Meter:   meter.ID,
		Ceiling: meter.Spent + max(0, lowest[0].reportedLeft()),
		Until:   lowest[0].reported.Until,
		Spent:   meter.Spent,
	})
}

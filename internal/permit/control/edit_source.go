package control

import (
	"math"
	"slices"
	"time"

	"github.com/sluice/sluice/internal/config"
	"github.com/sluice/sluice/internal/gate"
)

// The extremes of [source.completeFrom].
const (
	alwaysComplete gate.Instant = math.MinInt64
	neverComplete  gate.Instant = math.MaxInt64
)

// A source is an old limit, with what its meter remembers of past calls.
type source struct {
	gate.Limit
	history history
	// completeFrom is the time from which the history lacks none of the limit's calls.
	completeFrom gate.Instant
	// spent is all that the meter was ever charged.
	spent int64
	// reported is the provider's own count of the limit, if it has given one.
	reported ReportedQuota
	// tally says that the limit only counts, and refuses nothing; see [TalliesFor].
	tally bool
}

func (g Gate) newSource(l gate.Limit, margin time.Duration, now gate.Instant) source {
	meter := g.State.Meter(l.Meter)
	s := source{
		Limit:        l,
		history:      historyOf(meter, &l, margin, now),
		completeFrom: neverComplete, // a bucket knows how full it is, but not when calls were made
		spent:        meter.Spent,
	}
	s.reported, _ = g.Control.ReportedQuota(l.Meter, now)
	if !l.Algorithm.Refills() {
		s.completeFrom = countsFrom(&l, margin, now)
	}
	return s
}

// activeSources returns the limits and tallies that calls are charged to.
func (g Gate) activeSources(now gate.Instant) sources {
	var all sources
	for _, l := range g.Control.Terms.Limits {
		all = append(all, g.newSource(l, g.Control.Terms.Margin, now))
	}
	for _, l := range g.Control.Tallies.Limits {
		s := g.newSource(l, g.Control.Terms.Margin, now)
		s.tally = true
		all = append(all, s)
	}
	return all
}

func (g Gate) retiredSources(limits []retiredLimit, now gate.Instant) sources {
	var all sources
	for _, retired := range limits {
		s := g.newSource(retired.limit(), retired.Terms.Margin, now)
		s.tally = retired.Tally
		all = append(all, s)
	}
	return all
}

// allSources returns the active and the retired sources of a result of [Gate.caughtUp].
func (g Gate) allSources(now gate.Instant) sources {
	return slices.Concat(g.activeSources(now), g.retiredSources(g.Control.Edits.Retired, now))
}

// countsFrom is the time of the oldest call that can still count against l.
func countsFrom(l *gate.Limit, margin time.Duration, now gate.Instant) gate.Instant {
	switch {
	case l.Algorithm.Refills():
		return now.Add(-l.Refill(l.Capacity()))
	case l.Algorithm == gate.FixedWindow:
		return windowStart(l, now)
	}
	return now.Add(-l.Period - margin)
}

// windowStart is when the current fixed window began, or a little later.
func windowStart(l *gate.Limit, now gate.Instant) gate.Instant {
	end := l.WindowEnd(now)
	start := end.Add(-l.Period)
	previousEnd := l.WindowEnd(start)
	if previousEnd < end {
		return previousEnd // this month or day is a short one
	}
	return start
}

func (s *source) isEmpty() bool { return len(s.history) == 0 && s.reported.Until == 0 }

// reportedLeft is what is left of the limit by the provider's count.
func (s *source) reportedLeft() int64 { return s.reported.Ceiling - s.spent }

// oldest is the earliest that any call in the history can have been made.
func (s *source) oldest() gate.Instant {
	if s.Algorithm.Refills() && len(s.history) > 0 {
		return s.history[len(s.history)-1].at.Add(-s.Period / stepsPerPeriod)
	}
	return s.completeFrom
}

// completeSince reports whether the history has every call of the limit since the given time.
func (s *source) completeSince(at gate.Instant) bool {
	return !s.Algorithm.Refills() && s.completeFrom <= at
}

// surelyIn returns the calls of s that would surely still count against l, had l been in force.
func (s *source) surelyIn(l *gate.Limit, now gate.Instant) history {
	from := countsFrom(l, 0, now)
	switch {
	case s.Meter == l.Meter:
		return s.history
	case s.Counts != l.Counts || !config.Within(s.Match, l.Match) || s.Algorithm.Refills():
		return nil
	case s.completeFrom >= from:
		return s.history
	case s.Algorithm == gate.FixedWindow:
		return nil // it keeps no dates
	}
	// A sliding window dates a call up to one step late.
	from = from.Add(s.Period / stepsPerPeriod)
	return without(s.history, func(e entry) bool { return e.at < from })
}

// sinceEdit returns s with only the calls made after an edit, at which the meter's total
// was spentAtEdit. Calls that have since left the window are dated just before its start.
func (s source) sinceEdit(editedAt gate.Instant, spentAtEdit int64, now gate.Instant) source {
	if s.spent < spentAtEdit {
		return s // the store has lost the total
	}
	s.spent -= spentAtEdit

	forgottenBy := min(s.completeFrom, now)
	if s.Algorithm.Refills() {
		forgottenBy = now.Add(-s.Period)
	} else {
		s.completeFrom = alwaysComplete
	}
	someForgotten := forgottenBy > editedAt

	remembered := s.history
	dates := remembered.dates()
	if someForgotten {
		dates = append(dates, forgottenBy)
	}
	s.history = newHistory(dates, func(at gate.Instant) int64 {
		if someForgotten && at <= forgottenBy {
			return s.spent
		}
		return min(s.spent, remembered.since(at))
	})
	return s
}

type sources []source

// emptySources returns the limits as sources that know of no calls.
func emptySources(limits []gate.Limit) sources {
	all := make(sources, len(limits))
	for i := range limits {
		all[i].Limit = limits[i]
	}
	return all
}

func (all sources) filter(keep func(*source) bool) sources {
	var kept sources
	for i := range all {
		if keep(&all[i]) {
			kept = append(kept, all[i])
		}
	}
	return kept
}

// cover reports whether every call that l matches is matched by one of the sources.
func (all sources) cover(l *gate.Limit) bool {
	var matches []string
	for _, s := range all {
		matches = append(matches, s.Match)
	}
	return config.Within(l.Match, matches...)
}

// subsume reports whether the sources count all that l counts: in the same unit, for
// every call that it matches, and over a period at least as long.
func (all sources) subsume(l *gate.Limit) bool {
	alike := all.filter(func(s *source) bool { return s.Counts == l.Counts && s.Period >= l.Period })
	return alike.cover(l)
}

// subsumes is [sources.subsume] for plain limits.
func subsumes(limits []gate.Limit, l *gate.Limit) bool {
	return emptySources(limits).subsume(l)
}

// relatedTo returns the sources that may have counted calls of l, in the same unit or in
// one that has been renamed. inUse holds the limits after the edit.
func (all sources) relatedTo(l *gate.Limit, inUse []gate.Limit) sources {
	subsumed := all.subsume(l)
	return all.filter(func(s *source) bool {
		if config.Disjoint(s.Match, l.Match) {
			return false
		}
		return s.Counts == l.Counts || (!subsumed && mayBeRenamed(&s.Limit, l, inUse))
	})
}

// mayBeRenamed reports whether l may be old with another name for the unit that it counts.
// Amounts that are far apart, such as those of tokens and of calls, are of different things.
func mayBeRenamed(old, l *gate.Limit, inUse []gate.Limit) bool {
	stillCounted := slices.ContainsFunc(inUse, func(other gate.Limit) bool {
		return other.Counts == old.Counts && (old.Counts != "" || other.Period == old.Period)
	})
	similarAmounts := max(old.Amount, l.Amount) <= 2*min(old.Amount, l.Amount)
	return !stillCounted && similarAmounts
}

// lowestReported returns at most one source: of those that l may replace, the one of
// which the provider reports least left. inUse holds the limits after the edit.
func (all sources) lowestReported(l *gate.Limit, inUse []gate.Limit, now gate.Instant) sources {
	var lowest sources
	for _, s := range all.relatedTo(l, inUse) {
		replaced := s.Meter == l.Meter || !Terms{Limits: inUse}.has(s.Meter)
		if !replaced || s.reported.Until <= now {
			continue
		}
		if lowest == nil || s.reportedLeft() < lowest[0].reportedLeft() {
			lowest = sources{s}
		}
	}
	return lowest
}

// historyFor returns an upper bound on the calls of l that the sources know of. They must
// all be related to l.
func (all sources) historyFor(l *gate.Limit) history {
	byUnit := map[string]sources{}
	for _, s := range all {
		byUnit[s.Counts] = append(byUnit[s.Counts], s)
	}

	var calls history
	for _, sameUnit := range byUnit {
		var dates []gate.Instant
		for _, s := range sameUnit {
			dates = append(dates, s.history.dates()...)
			if s.completeFrom != alwaysComplete && s.completeFrom != neverComplete {
				dates = append(dates, s.completeFrom-1) // from here back, s no longer bounds the calls
			}
		}
		inUnit := newHistory(dates, func(at gate.Instant) int64 { return sameUnit.spentSince(at, l) })
		calls = maxOf(calls, inUnit)
	}
	return calls
}

// spentSince is the lowest upper bound on what the calls of l have spent since the given
// time. The sum of the sources is one bound, but it counts a call twice where they
// overlap. A source that matches all the calls of l gives another, and so do several
// narrower ones that match them all between them.
func (all sources) spentSince(at gate.Instant, l *gate.Limit) int64 {
	var largest int64
	oldest := neverComplete
	for _, s := range all {
		largest = max(largest, s.history.since(at))
		oldest = min(oldest, s.oldest())
	}
	// A source lacks no known call if no other remembers further back.
	from := max(at, oldest)

	bound := all.sumSince(at, l)
	var narrower sources
	for _, s := range all {
		matchesAll := config.Within(l.Match, s.Match)
		complete := s.completeSince(from)
		switch {
		case matchesAll && complete:
			bound = min(bound, s.history.since(at))
		case matchesAll:
			// It has forgotten some calls, but its meter's total still has each of them once.
			bound = min(bound, max(s.spent, largest))
		case complete:
			narrower = append(narrower, s)
		}
	}
	if narrower.cover(l) {
		bound = min(bound, narrower.sumSince(at, l))
	}
	return bound
}

// sumSince adds up what the sources have spent since the given time. It leaves out a
// source if another has counted all of that source's calls of l too.
func (all sources) sumSince(at gate.Instant, l *gate.Limit) int64 {
	var total int64
	redundant := make([]bool, len(all))
	for i, s := range all {
		for j, other := range all {
			if i == j || redundant[j] || !other.completeSince(max(at, s.oldest())) {
				continue
			}
			if config.Within(s.Match, other.Match) || config.Within(l.Match, other.Match) {
				redundant[i] = true
			}
		}
		if !redundant[i] {
			total += s.history.since(at)
		}
	}
	return total
}

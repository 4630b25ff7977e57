package control

import (
	"math"
	"slices"
	"time"

	"github.com/sluice/sluice/internal/config"
	"github.com/sluice/sluice/internal/gate"
)

// A source is what one old limit knows of past calls.
type source struct {
	gate.Limit
	history history
	// completeFrom is the instant from which the history lacks none of the limit's calls.
	completeFrom gate.Instant
	// spent is all that the meter was ever charged.
	spent int64
	// reported is the provider's count of the limit, if it has given one.
	reported ReportedQuota
	// tally says that it binds nothing; see [TalliesFor].
	tally bool
}

func (g Gate) source(l gate.Limit, margin time.Duration, now gate.Instant) source {
	m := g.State.Meter(l.Meter)
	s := source{Limit: l, history: historyOf(m, &l, margin, now), spent: m.Spent}
	s.reported, _ = g.Control.ReportedQuota(l.Meter, now)
	s.completeFrom = math.MaxInt64 // a bucket keeps a level, and no calls
	if !l.Algorithm.Refills() {
		s.completeFrom = holdsFrom(&l, margin, now)
	}
	return s
}

// holdsFrom is the time of the oldest call that can still weigh on l.
func holdsFrom(l *gate.Limit, margin time.Duration, now gate.Instant) gate.Instant {
	switch {
	case l.Algorithm.Refills():
		return now.Add(-l.Refill(l.Capacity()))
	case l.Algorithm == gate.FixedWindow:
		return windowStart(l, now)
	}
	return now.Add(-l.Period - margin)
}

// surelyIn returns the calls that l would surely still hold, had it been in force.
func (s *source) surelyIn(l *gate.Limit, now gate.Instant) history {
	from := holdsFrom(l, 0, now)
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
	// A window dates a call up to one step late.
	from = from.Add(s.Period / refillSteps)
	return slices.DeleteFunc(slices.Clone(s.history), func(e entry) bool { return e.at < from })
}

func (s *source) isEmpty() bool { return len(s.history) == 0 && s.reported.Until == 0 }

// windowStart is when the fixed window that holds now began, or a little later.
func windowStart(l *gate.Limit, now gate.Instant) gate.Instant {
	end := l.WindowEnd(now)
	start := end.Add(-l.Period)
	previousEnd := l.WindowEnd(start)
	if previousEnd < end {
		return previousEnd // this month or day is a short one
	}
	return start
}

// after leaves the calls that were made after an edit, at which the meter stood at
// mark. Those that the window has forgotten are dated just before it.
func (s source) after(edited gate.Instant, mark int64, now gate.Instant) source {
	if s.spent < mark {
		return s // the store has lost the total
	}
	s.spent -= mark
	known := s.history
	forgottenBy := min(s.completeFrom, now)
	if s.Algorithm.Refills() {
		forgottenBy = now.Add(-s.Period)
	} else {
		s.completeFrom = math.MinInt64
	}
	dates := known.dates()
	if forgottenBy > edited {
		dates = append(dates, forgottenBy)
	}
	s.history = newHistory(dates, func(at gate.Instant) int64 {
		if forgottenBy > edited && at <= forgottenBy {
			return s.spent
		}
		return min(s.spent, known.since(at))
	})
	return s
}

type sources []source

func (all sources) where(keep func(*source) bool) sources {
	var kept sources
	for i := range all {
		if keep(&all[i]) {
			kept = append(kept, all[i])
		}
	}
	return kept
}

// hold reports whether every call of l is a call of one of the sources.
func (all sources) hold(l *gate.Limit) bool {
	var matches []string
	for _, s := range all {
		matches = append(matches, s.Match)
	}
	return config.Within(l.Match, matches...)
}

// span reports whether the sources count what l counts, on all its calls, for as long.
func (all sources) span(l *gate.Limit) bool {
	return all.where(func(s *source) bool { return s.Counts == l.Counts && s.Period >= l.Period }).hold(l)
}

// spans is [sources.span] for limits.
func spans(limits []gate.Limit, l *gate.Limit) bool { return sourcesOf(limits).span(l) }

// sourcesOf returns the limits as sources that know no calls.
func sourcesOf(limits []gate.Limit) sources {
	all := make(sources, len(limits))
	for i := range limits {
		all[i].Limit = limits[i]
	}
	return all
}

// relatedTo leaves the sources that may have counted calls of l: in the same
// unit, or in one that has been renamed. inUse holds the limits after the edit.
func (all sources) relatedTo(l *gate.Limit, inUse []gate.Limit) sources {
	spanned := all.span(l)
	return all.where(func(s *source) bool {
		if config.Disjoint(s.Match, l.Match) {
			return false
		}
		return s.Counts == l.Counts || (!spanned && renamed(&s.Limit, l, inUse))
	})
}

// renamed reports whether l may be old with another name for what it counts.
// Amounts that are far apart, as of tokens and of calls, are of different things.
func renamed(old, l *gate.Limit, inUse []gate.Limit) bool {
	stillCounted := slices.ContainsFunc(inUse, func(other gate.Limit) bool {
		return other.Counts == old.Counts && (old.Counts != "" || other.Period == old.Period)
	})
	return !stillCounted && max(old.Amount, l.Amount) <= 2*min(old.Amount, l.Amount)
}

// historyFor bounds the calls of l that the sources know of. They must all be related to l.
func (all sources) historyFor(l *gate.Limit) history {
	byUnit := map[string]sources{}
	for _, s := range all {
		byUnit[s.Counts] = append(byUnit[s.Counts], s)
	}
	var h history
	for _, alike := range byUnit {
		var dates []gate.Instant
		for _, s := range alike {
			dates = append(dates, s.history.dates()...)
			if math.MinInt64 < s.completeFrom && s.completeFrom < math.MaxInt64 {
				dates = append(dates, s.completeFrom-1)
			}
		}
		h = larger(h, newHistory(dates, func(at gate.Instant) int64 { return alike.spentSince(at, l) }))
	}
	return h
}

// spentSince is the tightest bound on what calls of l have spent since an instant.
func (all sources) spentSince(at gate.Instant, l *gate.Limit) int64 {
	bound := all.total(at, l)
	var largest int64
	oldest := gate.Instant(math.MaxInt64)
	for _, s := range all {
		largest = max(largest, s.history.since(at))
		oldest = min(oldest, s.oldest())
	}
	// A source lacks nothing if no other remembers further back.
	complete := func(s *source) bool { return !s.Algorithm.Refills() && s.completeFrom <= max(at, oldest) }
	for _, s := range all {
		switch {
		case !config.Within(l.Match, s.Match):
		case complete(&s):
			bound = min(bound, s.history.since(at))
		default:
			// Its total has every call once, where a sum may have some twice.
			bound = min(bound, max(s.spent, largest))
		}
	}
	parts := all.where(func(s *source) bool { return complete(s) && !config.Within(l.Match, s.Match) })
	if parts.hold(l) {
		bound = min(bound, parts.total(at, l))
	}
	return bound
}

// total adds the sources up, but for each whose calls of l another has too.
func (all sources) total(at gate.Instant, l *gate.Limit) int64 {
	var total int64
	dropped := make([]bool, len(all))
	for i, s := range all {
		for j, other := range all {
			remembers := !other.Algorithm.Refills() && other.completeFrom <= max(at, s.oldest())
			if i != j && !dropped[j] && remembers && (config.Within(s.Match, other.Match) || config.Within(l.Match, other.Match)) {
				dropped[i] = true
			}
		}
		if !dropped[i] {
			total += s.history.since(at)
		}
	}
	return total
}

// oldest is the earliest that any call in the history can have been made.
func (s *source) oldest() gate.Instant {
	if s.Algorithm.Refills() && len(s.history) > 0 {
		return s.history[len(s.history)-1].at.Add(-s.Period / refillSteps)
	}
	return s.completeFrom
}

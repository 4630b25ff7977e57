package control

import (
	"slices"
	"time"

	"github.com/sluice/sluice/internal/gate"
)

// A carry brings past calls to one limit.
type carry struct {
	Gate
	limit  *gate.Limit
	margin time.Duration
	inUse  []gate.Limit
	// known has this gate's sources. For a key's gate lifted has the API's, and for
	// the API's gate keys has what the keys know.
	known  sources
	lifted []sources
	keys   *keyCalls
	now    gate.Instant
}

func (c *carry) spending() {
	l := c.limit
	own := c.known.where(func(s *source) bool { return s.Meter == l.Meter })
	lifted, liftedSpans := c.historyOfLifted()
	if len(own) > 0 && len(lifted) == 0 && c.keys.isEmpty() {
		c.resize(&own[0].Limit)
		return
	}
	if len(own) == 0 {
		own = c.known.relatedTo(l, c.inUse)
	}
	h := own.historyFor(l)
	switch {
	case !c.keys.isEmpty():
		h = c.keys.with(h, c.now)
	case liftedSpans:
		h = larger(h, lifted) // it includes what is known here
	default:
		h = sum(h, lifted)
	}
	c.restart(h)
	if len(lifted) > 0 {
		if c.Control.Edits.Inherited == nil {
			c.Control.Edits.Inherited = map[gate.MeterID]int64{}
		}
		c.Control.Edits.Inherited[l.Meter] = lifted.total()
	}
}

// restart has the limit's meter hold h.
func (c *carry) restart(h history) {
	l := c.limit
	before := c.State.Meter(l.Meter)
	m, until := h.charge(gate.Meter{}, l, c.margin, c.now)
	spent := max(m.Spent, before.Spent)
	// A meter that a guest or an older release left may remember more by itself.
	if before.Used(l, c.now) > m.Used(l, c.now) {
		m = *before
	}
	m.Spent = spent
	c.putCharged(m, l, until, c.now)
}

// historyOfLifted is what the API's gate knows of the limit's calls. A later limit
// there started from the earlier ones, so they do not add up.
func (c *carry) historyOfLifted() (h history, spanned bool) {
	for _, group := range c.lifted {
		part := group.relatedTo(c.limit, c.inUse).historyFor(c.limit)
		if len(part) > 0 {
			h = larger(h, part)
			spanned = group.span(c.limit)
		}
	}
	return h, spanned
}

// resize keeps a bucket's level when its rate or its size changes. A window needs nothing.
func (c *carry) resize(old *gate.Limit) {
	growth := c.limit.Capacity() - old.Capacity()
	if !old.Algorithm.Refills() || (old.Amount == c.limit.Amount && growth <= 0) {
		return
	}
	m := *c.State.Meter(old.Meter)
	overflow := c.Control.Edits.takeOverflow(old.Meter, growth)
	if old.Amount == c.limit.Amount {
		m.Full = max(m.Full, c.now).Add(c.limit.Refill(overflow))
	} else {
		m.Full = c.now.Add(c.limit.Refill(m.Used(old, c.now) + overflow))
	}
	c.put(m, m.Full)
}

// reported hands the limit the lowest count that the provider gave for a limit
// whose place it may have taken.
func (c *carry) reported() {
	all := slices.Concat(c.known, slices.Concat(c.lifted...))
	if c.keys != nil {
		all = append(all, c.keys.tightest...)
	}
	tightest := all.tightestFor(c.limit, c.inUse, c.now)
	if len(tightest) == 0 {
		return
	}
	m := *c.State.Meter(c.limit.Meter)
	m.ID = c.limit.Meter
	m.Spent = max(m.Spent, 1) // a ceiling of zero would mean none
	c.put(m, c.now)
	next := ReportedQuota{Meter: m.ID, Ceiling: m.Spent + max(0, tightest[0].allowed()), Until: tightest[0].reported.Until, Spent: m.Spent}
	c.Control.forget(m.ID)
	c.Control.ReportedQuotas = append(c.Control.ReportedQuotas, next)
}

// tightestFor leaves at most one source: of those whose place l may take, the one
// of which the provider has least left. inUse holds the limits after the edit.
func (all sources) tightestFor(l *gate.Limit, inUse []gate.Limit, now gate.Instant) sources {
	var tightest sources
	for _, s := range all.relatedTo(l, inUse) {
		replaced := s.Meter == l.Meter || !Terms{Limits: inUse}.has(s.Meter)
		if replaced && s.reported.Until > now && (tightest == nil || s.allowed() < tightest[0].allowed()) {
			tightest = sources{s}
		}
	}
	return tightest
}

// allowed is what the provider's count leaves.
func (s *source) allowed() int64 { return s.reported.Ceiling - s.spent }

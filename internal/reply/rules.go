package reply

import (
	"slices"
	"time"
)

// Rules say how one API differs from the general rules, which apply wherever
// these are silent. The zero value and nil are the general rules alone.
type Rules struct {
	// Cases are tried in order, and the first that matches decides.
	Cases []Case
	// Waits are where a refusal without Retry-After states its wait. The first
	// that is present counts.
	Waits []Wait
	// Counters are where replies state what is left. Of several that read the
	// same place, the first that applies counts.
	Counters []Counter
}

// A Case gives the meaning of the replies that it matches. What it leaves
// unset follows from the status and the counters.
type Case struct {
	When    Match
	Outcome Outcome
	Scope   *Scope
	Fault   *Fault
	// MinWait applies where the reply states no wait.
	MinWait time.Duration
	Reason  string
}

// A Wait is read At one place or, where that is zero, is the time that a bucket
// with Available in it takes to reach Needed, gaining PerSecond.
type Wait struct {
	When                         Match
	At                           Source
	Needed, Available, PerSecond Source
}

// A Counter is where a reply states how much of one limit is left.
type Counter struct {
	When Match
	// Amount is what remains or, if Used, what is spent: of Max, or written "32/40".
	// If its header is a pattern, each matching header is a count of its own.
	Amount Source
	Used   bool
	Max    Source
	// Reset is when the window starts again or, if UntilFull, when a bucket
	// that refills continuously is full.
	Reset     Source
	UntilFull bool

	// Period, Counts and Scope are as in [Count].
	Period time.Duration
	Counts string
	Scope  Scope
}

// Before returns rules in which r's take precedence over later's.
func (r *Rules) Before(later Rules) Rules {
	return Rules{
		Cases:    slices.Concat(r.Cases, later.Cases),
		Waits:    slices.Concat(r.Waits, later.Waits),
		Counters: slices.Concat(r.Counters, later.Counters),
	}
}

// Pauses reports whether any case or counter can give a verdict that scope.
// The general rules pause only the key. Their one wider verdict, NoCredit for a
// 402, is a failure and not a pause, so it does not count here.
func (r *Rules) Pauses(scope Scope) bool {
	if scope == Key || r == nil {
		return scope == Key
	}
	for i := range r.Cases {
		if c := &r.Cases[i]; c.scope() != nil && *c.scope() == scope {
			return true
		}
	}
	for i := range r.Counters {
		if r.Counters[i].Scope == scope {
			return true
		}
	}
	return false
}

// scope is nil where the case leaves the scope open. Credit is the account's.
func (c *Case) scope() *Scope {
	if c.Scope == nil && c.Fault != nil && *c.Fault == NoCredit {
		return new(API)
	}
	return c.Scope
}

// NeedsBody reports whether the body can change the verdict on a reply with that status.
func (r *Rules) NeedsBody(status int) bool {
	if r == nil {
		return false
	}
	refusable := byStatus(status).Outcome.waits()
	for i := range r.Cases {
		if c := &r.Cases[i]; c.When.allows(status) {
			if c.When.readsBody() {
				return true
			}
			refusable = refusable || c.Outcome.waits()
		}
	}
	for i := range r.Counters {
		c := &r.Counters[i]
		if c.When.allows(status) && (c.When.readsBody() || inBody(c.Amount, c.Max, c.Reset)) {
			return true
		}
	}
	return refusable && slices.ContainsFunc(r.Waits, func(w Wait) bool {
		return w.When.allows(status) && (w.When.readsBody() || inBody(w.At, w.Needed, w.Available, w.PerSecond))
	})
}

// waits reports whether the job will be sent again.
func (o Outcome) waits() bool { return o == Throttled || o == Retry }

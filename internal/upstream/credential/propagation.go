package credential

import (
	"context"
	"time"
)

// A new token may take seconds to propagate to all of an API's servers, and they
// refuse it meanwhile. Replacing such a token would only start the wait again.

const (
	// Most tokens that are refused are simply bad, so a token is tried again only once,
	// at the age of shortPropagation.
	shortPropagation = 500 * time.Millisecond
	// The token that follows a refused one is given longer. It is tried again at the age
	// of firstRetryAge, and at each double of that up to maxPropagation. So a job needs
	// at most five retries that cost it no attempt.
	firstRetryAge  = 2 * time.Second
	maxPropagation = 8 * time.Second

	// firstProbeWait is the longest that calls wait for a token's first probe, and
	// lastProbeWait the longest that they wait for its last.
	firstProbeWait = 500 * time.Millisecond
	lastProbeWait  = 2 * time.Second

	// A token is flaky if it works and is then refused within flakyPeriod of its issue.
	// After maxFlakyTokens of those in a row, the likely cause is that the servers learn
	// of a token one by one. The next token is then kept for flakyPeriod even after it
	// has worked, and a call that fails on it is retried after flakyRetryWait.
	maxFlakyTokens = 2
	flakyPeriod    = 4 * time.Second
	flakyRetryWait = time.Second
)

// A propagation is what workers share about a token's first seconds. With the zero
// value, any refusal discards the token.
type propagation struct {
	IssuedAt time.Time `json:"issued,omitzero"`
	// PropagatedBy is when all of the API's servers must know the token.
	PropagatedBy time.Time `json:"lag_until,omitzero"`
	// AcceptedAt is when the API first accepted it, if that was before probing ended.
	AcceptedAt time.Time `json:"worked,omitzero"`
	// RefusedAt is when the API first refused it as if it were too new.
	RefusedAt time.Time `json:"refused,omitzero"`
	// NextProbeAt is when another call may test it.
	NextProbeAt time.Time `json:"next_probe,omitzero"`
	// Routine says that it follows a token that was never refused, so calls need
	// not wait for its first use.
	Routine bool `json:"routine,omitempty"`
	// FlakyTokens counts the flaky tokens that came just before it.
	FlakyTokens int `json:"quick_losses,omitempty"`
}

// nextPropagation is the propagation of a token that is issued now in place of s's.
func (s state) nextPropagation(expires, now time.Time) propagation {
	next := propagation{IssuedAt: now}
	last := s.Token
	replacesRefused := last.Access == ""
	if replacesRefused && s.RefusedTokens >= maxRefusedTokens {
		return next // waiting has not helped, so the credentials are wrong
	}
	next.Routine = !replacesRefused && s.RefusedTokens == 0 && !last.wasRefused()
	allowed := shortPropagation
	if s.RefusedTokens > 0 || last.wasRefused() {
		allowed = maxPropagation
	}
	// A short-lived token must be found good or bad before the next one takes its place.
	next.PropagatedBy = now.Add(min(allowed, expires.Sub(now)/2))
	if replacesRefused && last.wasAccepted() && now.Before(last.IssuedAt.Add(flakyPeriod)) {
		next.FlakyTokens = last.FlakyTokens + 1
	}
	return next
}

func (p propagation) wasAccepted() bool { return !p.AcceptedAt.IsZero() }
func (p propagation) wasRefused() bool  { return !p.RefusedAt.IsZero() }

// probingEnd is when calls stop waiting to hear whether the token works.
func (p propagation) probingEnd() time.Time {
	if p.RefusedAt.After(p.PropagatedBy) {
		return p.RefusedAt.Add(lastProbeWait) // the API is slow to refuse
	}
	return p.PropagatedBy.Add(lastProbeWait)
}

// needsProbe reports whether only one call at a time should carry the token.
func (p propagation) needsProbe(now time.Time) bool {
	switch {
	case p.PropagatedBy.IsZero() || p.wasAccepted():
		return false
	case !p.wasRefused():
		return !p.Routine && now.Sub(p.IssuedAt).Abs() < firstProbeWait
	}
	clockIsPlausible := now.After(p.IssuedAt.Add(-maxPropagation))
	return clockIsPlausible && now.Before(p.probingEnd())
}

// mayBePropagating reports whether a call that was sent at the given time may have been
// refused only because the token was new.
func (p propagation) mayBePropagating(sent time.Time) bool {
	switch {
	case !sent.Before(p.PropagatedBy):
		return false
	case sent.Before(p.IssuedAt.Add(-maxPropagation)):
		return false // this worker's clock is too far behind to tell the token's age
	case !p.wasAccepted() || sent.Before(p.AcceptedAt):
		return true
	}
	return p.FlakyTokens >= maxFlakyTokens && sent.Before(p.IssuedAt.Add(flakyPeriod))
}

// nextProbeAfter is when to try the token again after a probe that was sent at the given time.
func (p propagation) nextProbeAfter(sent time.Time) time.Time {
	if !sent.Before(p.PropagatedBy) {
		return p.probingEnd()
	}
	for age := firstRetryAge; p.IssuedAt.Add(age).Before(p.PropagatedBy); age *= 2 {
		at := p.IssuedAt.Add(age)
		if at.After(sent) {
			return at
		}
	}
	return p.PropagatedBy
}

// waitBriefly waits for d, unless that would take more than half of ctx's time.
func waitBriefly(ctx context.Context, d time.Duration) {
	deadline, ok := ctx.Deadline()
	if ok && d > time.Until(deadline)/2 {
		return
	}
	select {
	case <-time.After(d):
	case <-ctx.Done():
	}
}

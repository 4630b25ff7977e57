package credential

import (
	"context"
	"time"
)

// A provider's servers may take seconds to learn of a new token, and refuse it
// meanwhile. To replace such a token would only start the wait again.

const (
	// Most tokens that are refused are simply bad, so one is tried again only once,
	// at the age of shortLag. After a refusal, the next token is tried at the age of
	// firstLagRetry, and at each double of that up to maxLag. So a job needs five
	// free tries at most.
	shortLag      = 500 * time.Millisecond
	firstLagRetry = 2 * time.Second
	maxLag        = 8 * time.Second

	// headStart is the longest that calls wait for the first use of a token, and
	// lastProbeFor the longest that they wait for its last try.
	headStart    = 500 * time.Millisecond
	lastProbeFor = 2 * time.Second

	// Once maxQuickLosses tokens in a row have worked and then been refused within
	// unevenFor of their issue, the cause is taken to be servers that learn of a
	// token one by one. The next token is kept for that long even after it has
	// worked, and a call that it fails goes again after unevenRetry.
	maxQuickLosses = 2
	unevenFor      = 4 * time.Second
	unevenRetry    = time.Second
)

// A lag is what workers share about a token's first seconds. With the zero value,
// any refusal is the token's end.
type lag struct {
	Issued time.Time `json:"issued,omitzero"`
	// LagUntil is when the API must know the token.
	LagUntil time.Time `json:"lag_until,omitzero"`
	// Worked is when the API first took it, if that was before its trial ended.
	Worked time.Time `json:"worked,omitzero"`
	// Refused is when the API first refused it as if it were too new.
	Refused time.Time `json:"refused,omitzero"`
	// NextProbe is when another call may test it.
	NextProbe time.Time `json:"next_probe,omitzero"`
	// Routine says that it follows a token that was never refused, so calls need
	// not wait for its first use.
	Routine bool `json:"routine,omitempty"`
	// QuickLosses counts the tokens just before it that worked and were soon refused.
	QuickLosses int `json:"quick_losses,omitempty"`
}

// nextLag is the lag of a token that is issued now in place of s's.
func (s state) nextLag(expires, now time.Time) lag {
	next := lag{Issued: now}
	last := s.Token
	replacesRefused := last.Access == ""
	if replacesRefused && s.Strikes >= maxStrikes {
		return next // waiting has not helped, so the credentials are wrong
	}
	next.Routine = !replacesRefused && s.Strikes == 0 && !last.wasRefused()
	allowed := shortLag
	if s.Strikes > 0 || last.wasRefused() {
		allowed = maxLag
	}
	// A short-lived token must be judged before the next one takes its place.
	next.LagUntil = now.Add(min(allowed, expires.Sub(now)/2))
	if replacesRefused && last.hasWorked() && now.Before(last.Issued.Add(unevenFor)) {
		next.QuickLosses = last.QuickLosses + 1
	}
	return next
}

func (l lag) hasWorked() bool  { return !l.Worked.IsZero() }
func (l lag) wasRefused() bool { return !l.Refused.IsZero() }

// trialEnd is when calls stop waiting to hear whether the token works.
func (l lag) trialEnd() time.Time {
	if l.Refused.After(l.LagUntil) {
		return l.Refused.Add(lastProbeFor) // the API is slow to refuse
	}
	return l.LagUntil.Add(lastProbeFor)
}

// onTrial reports whether only one call at a time should carry the token.
func (l lag) onTrial(now time.Time) bool {
	switch {
	case l.LagUntil.IsZero() || l.hasWorked():
		return false
	case !l.wasRefused():
		return !l.Routine && now.Sub(l.Issued).Abs() < headStart
	}
	return now.After(l.Issued.Add(-maxLag)) && now.Before(l.trialEnd())
}

// mayLag reports whether a call that was sent at an instant may have been refused
// only because the token was new.
func (l lag) mayLag(sent time.Time) bool {
	switch {
	case !sent.Before(l.LagUntil):
		return false
	case sent.Before(l.Issued.Add(-maxLag)):
		return false // this worker's clock is too far behind to tell the token's age
	case !l.hasWorked() || sent.Before(l.Worked):
		return true
	}
	return l.QuickLosses >= maxQuickLosses && sent.Before(l.Issued.Add(unevenFor))
}

// retryAt is when to try the token again after a probe that was sent at an instant.
func (l lag) retryAt(sent time.Time) time.Time {
	if !sent.Before(l.LagUntil) {
		return l.trialEnd()
	}
	for age := firstLagRetry; l.Issued.Add(age).Before(l.LagUntil); age *= 2 {
		at := l.Issued.Add(age)
		if at.After(sent) {
			return at
		}
	}
	return l.LagUntil
}

// waitBriefly waits for d and reports whether it did. It leaves the caller at least
// half of its time.
func waitBriefly(ctx context.Context, d time.Duration) bool {
	deadline, ok := ctx.Deadline()
	if ok && d > time.Until(deadline)/2 {
		return false
	}
	select {
	case <-time.After(d):
		return true
	case <-ctx.Done():
		return false
	}
}

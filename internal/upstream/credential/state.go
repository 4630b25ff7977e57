package credential

import (
	"cmp"
	"time"
)

const (
	// lockDuration outlasts a token request, with seconds to spare for saving its
	// reply and for clocks that differ.
	lockDuration = 30 * time.Second
	// renewEarly keeps a token from expiring while its call waits for a permit.
	renewEarly = time.Minute
	// assumedLife is when a token that states no life is renewed.
	assumedLife = time.Hour

	// maxRefusedTokens is how many tokens in a row the API may refuse before a new
	// one is no longer expected to help.
	maxRefusedTokens = 2
	// However many 401s arrive, they discard one token each discardInterval. A burst of
	// discardBurst is allowed too, but only while new tokens do help.
	discardInterval = 10 * time.Second
	discardBurst    = 30

	// retention is how long a stored state without a refresh token outlives its access
	// token. Such a state can be made again.
	retention = 24 * time.Hour
)

// A state is what workers share about one grant. Its methods are pure. A worker
// of an earlier release drops the fields that it does not know, so every field
// must be safe at its zero value.
type state struct {
	Token token `json:"token"`

	// LockNumber counts the times that the refresh lock was acquired. It is the fencing
	// token that keeps a worker which has lost the lock from undoing later work.
	LockNumber int64 `json:"turn"`
	// LockedUntil is when the latest lock expires.
	LockedUntil time.Time `json:"locked,omitzero"`

	Failure failure `json:"failure,omitzero"`

	// RefusedTokens counts the tokens that the API refused since it last accepted one.
	RefusedTokens int `json:"strikes,omitempty"`
	// DiscardsPaidAt limits the rate of discards as a leaky bucket does: each discard
	// moves it on by discardInterval, and the bucket is empty once it has passed.
	DiscardsPaidAt time.Time `json:"discards,omitzero"`
}

// A transition computes the state to store. It runs again if another worker wrote first.
type transition func(state) (next state, changed bool)

// A token is one answer of the token endpoint.
type token struct {
	Access    string    `json:"access,omitempty"`
	Refresh   string    `json:"refresh,omitempty"`
	RenewAt   time.Time `json:"renew,omitzero"`
	ExpiresAt time.Time `json:"expires,omitzero"`
	// LockNumber is that of the refresh lock under which it was requested.
	LockNumber int64 `json:"turn"`
	// requestStyle is how the request for it was written.
	requestStyle
	// propagation tells a token that is too new for the API from one that is bad.
	propagation
}

// fresh reports whether t can be used and is not yet due for renewal.
func (t token) fresh(now time.Time) bool {
	return t.Access != "" && now.Before(t.RenewAt)
}

// valid reports whether t can be used.
func (t token) valid(now time.Time) bool {
	return t.Access != "" && now.Before(t.ExpiresAt)
}

// locked is s after a worker acquired the refresh lock.
func (s state) locked(now time.Time) state {
	s.LockNumber++
	s.LockedUntil = now.Add(lockDuration)
	return s
}

// unlocked is s after the holder of a lock gave it up without calling the endpoint.
func (s state) unlocked(lockNumber int64) (next state, changed bool) {
	if lockNumber != s.LockNumber {
		return s, false
	}
	s.LockedUntil = time.Time{}
	return s, true
}

// rejected is s after the API refused a token. A token that may only be too new is
// kept. Any other is discarded, if the rate of discards allows.
func (s state) rejected(r rejection, now time.Time) (next state, changed bool) {
	if !r.concerns(s.Token) {
		return s, false
	}
	if s.Token.mayBePropagating(r.sent) {
		if s.Token.wasRefused() {
			return s, false
		}
		s.Token.RefusedAt = now
		return s, true
	}
	if !s.mayDiscard(now) {
		return s, false
	}
	return s.discarded(now), true
}

// mayDiscard reports whether a 401 is reason enough for another refresh.
func (s state) mayDiscard(now time.Time) bool {
	if s.RefusedTokens >= maxRefusedTokens {
		return !s.DiscardsPaidAt.After(now)
	}
	return s.DiscardsPaidAt.Sub(now) < discardBurst*discardInterval
}

// discarded is s without the access token that the API refused.
func (s state) discarded(now time.Time) state {
	s.Token.Access = ""
	s.RefusedTokens++
	if !s.Failure.Throttled {
		// That refresh failed while there was still a token. Now there is none, so the
		// next must not wait.
		s.Failure = failure{}
	}
	if s.DiscardsPaidAt.Before(now) {
		s.DiscardsPaidAt = now
	}
	s.DiscardsPaidAt = s.DiscardsPaidAt.Add(discardInterval)
	return s
}

// accepted is s after the API accepted access.
func (s state) accepted(access string, now time.Time) (next state, changed bool) {
	if s.Token.Access != access {
		return s, false
	}
	changed = s.RefusedTokens > 0
	s.RefusedTokens = 0
	if !s.Token.wasAccepted() && now.Before(s.Token.probingEnd()) {
		s.Token.AcceptedAt = now
		changed = true
	}
	return s, changed
}

// nextToken returns what to store of the endpoint's reply to the holder of the refresh
// lock. A refresh token that has rotated is kept even if nothing else in the reply can
// be used.
func (s state) nextToken(
	g *grant, reply tokenReply, style requestStyle, requestedAt, now time.Time,
) (t token, changed bool) {
	t = s.Token
	t.LockNumber = s.LockNumber
	t.requestStyle = style
	if g.firstRefreshToken != "" {
		t.Refresh = cmp.Or(reply.refresh, s.Token.Refresh, g.firstRefreshToken)
	}
	if reply.access == "" {
		return t, g.firstRefreshToken != "" && reply.refresh != ""
	}

	t.Access = reply.access
	life, stated := reply.life(now)
	if stated {
		t.ExpiresAt = requestedAt.Add(life)
		t.RenewAt = t.ExpiresAt.Add(-min(renewEarly, life/4))
	} else {
		t.ExpiresAt = requestedAt.Add(maxLife) // it serves until the API refuses it
		t.RenewAt = requestedAt.Add(assumedLife)
	}
	t.propagation = s.nextPropagation(t.ExpiresAt, now)
	return t, true
}

// refreshed is s with t. A worker that outlived its lock may still save, since
// its token may be the only live one, but never over that of a later lock.
func (s state) refreshed(t token) (next state, changed bool) {
	if t.LockNumber <= s.Token.LockNumber {
		return s, false
	}
	s.Token = t
	s.Failure = failure{}
	if t.LockNumber >= s.LockNumber {
		s.LockNumber = t.LockNumber
		s.LockedUntil = time.Time{}
	}
	return s, true
}

// keepUntil is when the store may drop s: never, if it has a refresh token.
func (s state) keepUntil(now time.Time) time.Time {
	switch {
	case s.Token.Refresh != "":
		return time.Time{}
	case s.Token.ExpiresAt.After(now):
		return s.Token.ExpiresAt.Add(retention)
	}
	return now.Add(retention)
}

package credential

import (
	"cmp"
	"time"
)

const (
	// lockFor outlasts a token request, with seconds to spare for saving its
	// answer and for clocks that differ.
	lockFor = 30 * time.Second
	// renewEarly keeps a token from expiring while its call waits for a permit.
	renewEarly = time.Minute
	// assumedLife is when a token that states no life is renewed.
	assumedLife = time.Hour

	// maxStrikes is how many tokens in a row the API may refuse before a new
	// one is no longer expected to help.
	maxStrikes = 2
	// However many 401s arrive, they cause one refresh each discardEvery, after
	// a burst that is allowed only while new tokens do help.
	discardEvery = 10 * time.Second
	discardBurst = 30

	// keepFor is how long a note that can be made again outlives its token.
	keepFor = 24 * time.Hour
)

// A state is what workers share about one grant. Its methods are pure. A worker
// of an earlier release drops the fields that it does not know, so every field
// must be safe at its zero value.
type state struct {
	Token token `json:"token"`

	// Turn counts the locks ever taken. The last one holds until Locked.
	Turn   int64     `json:"turn"`
	Locked time.Time `json:"locked,omitzero"`

	Failure failure `json:"failure,omitzero"`

	// Strikes counts the tokens that the API refused since it last took one.
	Strikes int `json:"strikes,omitempty"`
	// Discards is when the discards so far are paid off, at one each discardEvery.
	Discards time.Time `json:"discards,omitzero"`
}

// A token is one answer of the token endpoint.
type token struct {
	Access  string    `json:"access,omitempty"`
	Refresh string    `json:"refresh,omitempty"`
	Renew   time.Time `json:"renew,omitzero"`
	Expires time.Time `json:"expires,omitzero"`
	// Turn is the lock under which it was asked for.
	Turn int64 `json:"turn"`
	// requestStyle is how the endpoint was asked for it.
	requestStyle
	// lag is what tells a token that is too new for the API from one that is bad.
	lag
}

func (t token) fresh(now time.Time) bool { return t.Access != "" && now.Before(t.Renew) }
func (t token) valid(now time.Time) bool { return t.Access != "" && now.Before(t.Expires) }

func (s state) locked(now time.Time) state {
	s.Turn++
	s.Locked = now.Add(lockFor)
	return s
}

// unlocked is s after the holder of turn gave up its lock without asking.
func (s state) unlocked(turn int64) (next state, changed bool) {
	if turn != s.Turn {
		return s, false
	}
	s.Locked = time.Time{}
	return s, true
}

// mayDiscard reports whether a 401 is reason enough for another refresh.
func (s state) mayDiscard(now time.Time) bool {
	if s.Strikes >= maxStrikes {
		return !s.Discards.After(now)
	}
	return s.Discards.Sub(now) < discardBurst*discardEvery
}

// discarded is s without the access token that the API refused.
func (s state) discarded(now time.Time) state {
	s.Token.Access = ""
	s.Strikes++
	if !s.Failure.Throttled {
		s.Failure = failure{} // that refresh was early, and the next is not
	}
	if s.Discards.Before(now) {
		s.Discards = now
	}
	s.Discards = s.Discards.Add(discardEvery)
	return s
}

// accepted is s after the API took access.
func (s state) accepted(access string, now time.Time) (next state, changed bool) {
	if s.Token.Access != access {
		return s, false
	}
	changed = s.Strikes > 0
	s.Strikes = 0
	if !s.Token.hasWorked() && now.Before(s.Token.trialEnd()) {
		s.Token.Worked = now
		changed = true
	}
	return s, changed
}

// nextToken returns what to store of a reply to the request that the holder of
// the lock made at asked. A refresh token that has rotated is kept even if
// nothing else in the reply can be used.
func (s state) nextToken(g *grant, r tokenReply, style requestStyle, asked, now time.Time) (t token, changed bool) {
	t = s.Token
	t.Turn = s.Turn
	t.requestStyle = style
	if g.seed != "" {
		t.Refresh = cmp.Or(r.refresh, s.Token.Refresh, g.seed)
	}
	if r.access == "" {
		return t, g.seed != "" && r.refresh != ""
	}
	t.Access = r.access
	life, stated := r.life(now)
	if stated {
		t.Expires = asked.Add(life)
		t.Renew = t.Expires.Add(-min(renewEarly, life/4))
	} else {
		t.Expires = asked.Add(maxLife) // it serves until the API refuses it
		t.Renew = asked.Add(assumedLife)
	}
	t.lag = s.nextLag(t.Expires, now)
	return t, true
}

// refreshed is s with t. A worker that outlived its lock may still save, since
// its token may be the only live one, but never over that of a later turn.
func (s state) refreshed(t token) (next state, changed bool) {
	if t.Turn <= s.Token.Turn {
		return s, false
	}
	s.Token = t
	s.Failure = failure{}
	if t.Turn >= s.Turn {
		s.Turn = t.Turn
		s.Locked = time.Time{}
	}
	return s, true
}

// keepUntil is when the store may drop s: never, if it has a refresh token.
func (s state) keepUntil(now time.Time) time.Time {
	switch {
	case s.Token.Refresh != "":
		return time.Time{}
	case s.Token.Expires.After(now):
		return s.Token.Expires.Add(keepFor)
	}
	return now.Add(keepFor)
}

package credential

import (
	"fmt"
	"time"
)

const (
	// lockFor outlasts a token request and the saving of its answer, with
	// seconds to spare for clocks that differ.
	lockFor = 30 * time.Second
	// renewEarly keeps a token from expiring while its call waits for a permit.
	renewEarly = time.Minute

	// A failed refresh is repeated after a wait that doubles between these bounds.
	minRetry, maxRetry               = time.Second, time.Minute
	minRefusedRetry, maxRefusedRetry = 10 * time.Second, 5 * time.Minute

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

// A state is what workers share about one grant. Its methods are pure.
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
	// InBody says that the endpoint wants the client's secret in the form.
	InBody bool `json:"in_body,omitempty"`
}

func (t token) fresh(now time.Time) bool { return t.Access != "" && now.Before(t.Renew) }
func (t token) valid(now time.Time) bool { return t.Access != "" && now.Before(t.Expires) }

// A failure is the last refresh, if that failed.
type failure struct {
	Message string    `json:"message"`
	Refused bool      `json:"refused,omitempty"`
	Count   int       `json:"count"`
	Until   time.Time `json:"until"`
	// Client is the grant's fingerprint: a corrected secret need not wait.
	Client string `json:"client"`
}

// standing returns the failure as an error for as long as g must not try again.
func (f failure) standing(g *grant, now time.Time) error {
	if !now.Before(f.Until) || f.Client != g.fingerprint() {
		return nil
	}
	return f.err()
}

func (f failure) err() error {
	if f.Refused {
		return fmt.Errorf("%w: %s", ErrRefused, f.Message)
	}
	return fmt.Errorf("cannot get a token: %s", f.Message)
}

func (s state) locked(now time.Time) state {
	s.Turn++
	s.Locked = now.Add(lockFor)
	return s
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
	if s.Discards.Before(now) {
		s.Discards = now
	}
	s.Discards = s.Discards.Add(discardEvery)
	return s
}

// refreshed is s with t. A worker that outlived its lock may still save, since
// its token may be the only live one, but never over that of a later turn.
func (s state) refreshed(t token) (next state, changed bool) {
	if t.Turn <= s.Token.Turn {
		return s, false
	}
	s.Token, s.Failure = t, failure{}
	if t.Turn >= s.Turn {
		s.Turn, s.Locked = t.Turn, time.Time{}
	}
	return s, true
}

// failed is s after the refresh of turn ended in f, whose Until is the wait
// that the endpoint asked for, if any.
func (s state) failed(turn int64, f failure, now time.Time) (next state, changed bool) {
	if turn != s.Turn {
		return s, false
	}
	wait, most := minRetry, maxRetry
	if f.Refused {
		wait, most = minRefusedRetry, maxRefusedRetry
	}
	f.Count = s.Failure.Count + 1
	for i := 1; i < f.Count && wait < most; i++ {
		wait *= 2
	}
	if until := now.Add(min(wait, most)); until.After(f.Until) {
		f.Until = until
	}
	s.Failure, s.Locked = f, time.Time{}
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

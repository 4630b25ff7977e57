package credential

import (
	"fmt"
	"net/http"
	"strconv"
	"strings"
	"time"
	"unicode"
)

const (
	// A failed refresh is repeated after a wait that doubles between these bounds.
	minRetry, maxRetry               = time.Second, time.Minute
	minRefusedRetry, maxRefusedRetry = 10 * time.Second, 5 * time.Minute
	// maxAskedWait keeps a wild Retry-After from stopping an API for days.
	maxAskedWait = time.Hour
	// expirySlack is how much later than Sluice the endpoint may think that a token
	// ends. Sluice counts from its request, and the endpoint from its answer.
	expirySlack = 5 * time.Second
	// maxBlips is how many failed requests in a row may be a passing fault, such as a
	// replica that refuses a refresh token which it does not know yet.
	maxBlips = 2
	// maxMessage keeps the endpoint's own words from swelling a note.
	maxMessage = 400
)

// A failure is the last refresh, if that failed.
type failure struct {
	Message string `json:"message"`
	Refused bool   `json:"refused,omitempty"`
	// Throttled says that the endpoint asked for a wait.
	Throttled bool `json:"throttled,omitempty"`
	// Early says that the last token had not ended. Some endpoints refuse to
	// replace such a token, so the failure says nothing of the time after it.
	Early bool      `json:"early,omitempty"`
	Count int       `json:"count"`
	Until time.Time `json:"until"`
	// Client is the grant's fingerprint: a corrected secret need not wait.
	Client string `json:"client"`
}

// failure describes a reply that brought no access token, without its body or
// any secret. Until is the end of the wait that the endpoint asked for, if any.
func (g *grant) failure(r tokenReply, last token, now time.Time) failure {
	secrets := g.resolved.Clone()
	secrets.Add(last.Access, last.Refresh, r.refresh)
	message := secrets.String(r.problem())
	wait := askedWait(r.retryAfter, now)
	return failure{
		Message:   strings.ToValidUTF8(message[:min(len(message), maxMessage)], ""),
		Refused:   r.refused(),
		Throttled: r.throttled() || (wait > 0 && !r.refused()),
		Until:     now.Add(wait),
		Client:    g.fingerprint(),
	}
}

// problem says in words why r has no access token.
func (r tokenReply) problem() string {
	if r.err != nil && (r.status == 0 || r.is2xx()) {
		return r.err.Error()
	}
	message := fmt.Sprint("the token endpoint answered ", r.status)
	if r.is2xx() && !r.denied {
		message += " with no usable access_token"
	} else if r.code != "" {
		message += " " + r.code
	}
	if r.description != "" {
		message += ": " + r.description
	}
	return strings.Join(strings.FieldsFunc(message, unicode.IsControl), " ")
}

// askedWait reads a Retry-After, in seconds or as a date.
func askedWait(retryAfter string, now time.Time) time.Duration {
	seconds, err := strconv.ParseFloat(retryAfter, 64)
	if err == nil && seconds > 0 {
		return time.Duration(min(seconds, maxAskedWait.Seconds()) * float64(time.Second))
	}
	if date, err := http.ParseTime(retryAfter); err == nil {
		return min(max(date.Sub(now), 0), maxAskedWait)
	}
	return 0
}

// standing returns the failure as an error for as long as g must not try again.
func (f failure) standing(g *grant, now time.Time) error {
	if !now.Before(f.Until) || f.Client != g.fingerprint() {
		return nil
	}
	if f.Count <= maxBlips {
		// Were it each waiting job's failure, one lost request would open the breaker.
		return f.waitErr()
	}
	return f.err()
}

func (f failure) err() error {
	switch {
	case f.Throttled, f.Early:
		return f.waitErr()
	case f.Refused:
		return fmt.Errorf("%w: %s", ErrRefused, f.Message)
	}
	return fmt.Errorf("cannot get a token: %s", f.Message)
}

func (f failure) waitErr() error { return fmt.Errorf("%w: %s", ErrUnavailable, f.Message) }

// nextFailure is f with its place in the run of failures, and the wait that follows.
func (s state) nextFailure(f failure, now time.Time) failure {
	f.Early = s.Token.Access != "" && now.Before(s.Token.Expires.Add(expirySlack))
	f.Count = 1
	if f.Early == s.Failure.Early {
		f.Count += s.Failure.Count
	}
	wait := f.backoff()
	switch {
	case s.Token.valid(now):
		wait = min(wait, s.Token.Expires.Sub(now))
	case f.Early:
		wait = minRetry
	}
	until := now.Add(wait)
	if until.After(f.Until) {
		f.Until = until
	}
	return f
}

func (f failure) backoff() time.Duration {
	wait := minRetry
	most := maxRetry
	count := f.Count
	// Blips are retried soon, so that credentials which are wrong are soon known to be.
	if f.Refused && count > maxBlips {
		wait = minRefusedRetry
		most = maxRefusedRetry
		count -= maxBlips
	}
	for i := 1; i < count && wait < most; i++ {
		wait *= 2
	}
	return min(wait, most)
}

// failed is s after the refresh of turn ended in f.
func (s state) failed(turn int64, f failure) (next state, changed bool) {
	if turn != s.Turn {
		return s, false
	}
	s.Failure = f
	s.Locked = time.Time{}
	return s, true
}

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
	minRetry = time.Second
	maxRetry = time.Minute
	// These are the bounds once the endpoint has kept on refusing.
	minRefusedRetry = 10 * time.Second
	maxRefusedRetry = 5 * time.Minute
	// maxRetryAfter keeps a wild Retry-After from stopping an API for days.
	maxRetryAfter = time.Hour
	// expirySlack is how much later than Sluice the endpoint may think that a token
	// ends. Sluice counts from its request, and the endpoint from its answer.
	expirySlack = 5 * time.Second
	// maxTransientFailures is how many failed requests in a row may be a passing fault,
	// such as a replica that refuses a refresh token which it does not know yet.
	maxTransientFailures = 2
	// maxMessage keeps the endpoint's own words from swelling the stored value.
	maxMessage = 400
)

// A failure describes the last refresh, if that failed.
type failure struct {
	Message string `json:"message"`
	Refused bool   `json:"refused,omitempty"`
	// Throttled says that the endpoint asked for a wait.
	Throttled bool `json:"throttled,omitempty"`
	// Early says that the last token had not ended. Some endpoints refuse to
	// replace such a token, so the failure says nothing of the time after it.
	Early bool `json:"early,omitempty"`
	// Count is how many refreshes in a row have failed.
	Count int `json:"count"`
	// Until is when the next refresh may be tried.
	Until time.Time `json:"until"`
	// Fingerprint is that of the grant that failed, so that a corrected secret is tried at once.
	Fingerprint string `json:"client"`
}

// failure describes a reply that brought no access token, without its body or
// any secret. Until is the end of the wait that the endpoint asked for, if any.
func (g *grant) failure(r tokenReply, last token, now time.Time) failure {
	secrets := g.resolved.Clone()
	secrets.Add(last.Access, last.Refresh, r.refresh)
	message := secrets.String(r.problem())
	wait := parseRetryAfter(r.retryAfter, now)
	return failure{
		Message:     strings.ToValidUTF8(message[:min(len(message), maxMessage)], ""),
		Refused:     r.refused(),
		Throttled:   r.throttled() || (wait > 0 && !r.refused()),
		Until:       now.Add(wait),
		Fingerprint: g.fingerprint(),
	}
}

// problem says in words why r has no access token.
func (r tokenReply) problem() string {
	if r.err != nil && (r.status == 0 || r.is2xx()) {
		return r.err.Error()
	}
	message := fmt.Sprint("the token endpoint answered ", r.status)
	if r.is2xx() && !r.hasError {
		message += " with no usable access_token"
	} else if r.code != "" {
		message += " " + r.code
	}
	if r.description != "" {
		message += ": " + r.description
	}
	return strings.Join(strings.FieldsFunc(message, unicode.IsControl), " ")
}

// parseRetryAfter reads a Retry-After, in seconds or as a date.
func parseRetryAfter(retryAfter string, now time.Time) time.Duration {
	seconds, err := strconv.ParseFloat(retryAfter, 64)
	if err == nil && seconds > 0 {
		return time.Duration(min(seconds, maxRetryAfter.Seconds()) * float64(time.Second))
	}
	date, err := http.ParseTime(retryAfter)
	if err == nil {
		return min(max(date.Sub(now), 0), maxRetryAfter)
	}
	return 0
}

// activeError returns the failure as an error for as long as g must not try again.
func (f failure) activeError(g *grant, now time.Time) error {
	if !now.Before(f.Until) || f.Fingerprint != g.fingerprint() {
		return nil
	}
	if f.Count <= maxTransientFailures {
		// If every waiting job failed with it, one lost request would open the breaker.
		return f.waitErr()
	}
	return f.err()
}

// err is the error for a job that fails with f.
func (f failure) err() error {
	switch {
	case f.Throttled || f.Early:
		return f.waitErr()
	case f.Refused:
		return fmt.Errorf("%w: %s", ErrRefused, f.Message)
	}
	return fmt.Errorf("cannot get a token: %s", f.Message)
}

// waitErr is the error for a job that waits for f to pass, and spends no attempt.
func (f failure) waitErr() error {
	return fmt.Errorf("%w: %s", ErrUnavailable, f.Message)
}

// nextFailure is f with its place in the run of failures, and the wait that follows.
func (s state) nextFailure(f failure, now time.Time) failure {
	f.Early = s.Token.Access != "" && now.Before(s.Token.ExpiresAt.Add(expirySlack))
	f.Count = 1
	if f.Early == s.Failure.Early {
		f.Count += s.Failure.Count
	}

	wait := f.backoff()
	switch {
	case s.Token.valid(now):
		wait = min(wait, s.Token.ExpiresAt.Sub(now))
	case f.Early:
		wait = minRetry
	}
	until := now.Add(wait)
	if until.After(f.Until) {
		f.Until = until
	}
	return f
}

// backoff is the wait after f. It follows from the stored count alone, since any worker
// may make the next try; a back-off library would keep that count in one process.
func (f failure) backoff() time.Duration {
	wait := minRetry
	maxWait := maxRetry
	count := f.Count
	// The first refusals are retried quickly, so that wrong credentials are soon reported.
	if f.Refused && count > maxTransientFailures {
		wait = minRefusedRetry
		maxWait = maxRefusedRetry
		count -= maxTransientFailures
	}
	for i := 1; i < count && wait < maxWait; i++ {
		wait *= 2
	}
	return min(wait, maxWait)
}

// failed is s after the refresh under a lock ended in f.
func (s state) failed(lockNumber int64, f failure) (next state, changed bool) {
	if lockNumber != s.LockNumber {
		return s, false
	}
	s.Failure = f
	s.LockedUntil = time.Time{}
	return s, true
}

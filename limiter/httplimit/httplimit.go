// Package httplimit is net/http middleware that limits the requests a server takes.
//
// Each reply says where its client stands, in X-RateLimit-Limit, -Remaining and
// -Reset (seconds from now) and in the IETF's RateLimit and RateLimit-Policy. A
// refusal is a 429 that adds Retry-After and X-RateLimit-Retry-After.
package httplimit

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"time"

	"github.com/sluice/sluice/internal/gate/gateclient"
	"github.com/sluice/sluice/internal/inbound"
)

// A Middleware holds the counts of its rules. The handlers that it wraps share them.
type Middleware struct {
	rules     []rule
	guard     *inbound.Guard
	addresses inbound.Addresses
	overLimit http.Handler
}

type rule struct {
	*inbound.Rule
	match func(*http.Request) bool
	key   []KeyPart
}

// New returns the middleware, or says what is wrong with c. It needs no closing.
func New(c Config) (*Middleware, error) {
	if err := c.check(); err != nil {
		return nil, fmt.Errorf("httplimit: %w", err)
	}
	m := &Middleware{
		overLimit: c.OverLimit,
		addresses: inbound.Addresses{
			Trusted:    slices.Clone(c.TrustedProxies),
			Header:     c.ForwardedHeader,
			IPv6Prefix: c.IPv6Prefix,
		},
		guard: inbound.NewGuard(inbound.Options{
			FailClosed: c.FailClosed,
			MaxWait:    c.MaxWait,
			Options: gateclient.Options{
				Store:   c.store(),
				MaxKeys: c.MaxKeys,
				Prefix:  "http:" + c.Name + ":",
				Timeout: c.StoreTimeout,
				OnError: c.OnStoreError,
			},
		}),
	}
	for i, r := range c.Rules {
		if err := m.add(r, c.OnPenalty); err != nil {
			return nil, fmt.Errorf("httplimit: Rules[%d] %q: %w", i, r.Name, err)
		}
	}
	return m, nil
}

func (m *Middleware) add(r Rule, onPenalty func(PenaltyEvent)) error {
	if slices.ContainsFunc(m.rules, func(other rule) bool { return other.Name == r.Name }) {
		return errors.New("another rule has that name")
	}
	prepared, err := r.prepare(onPenalty)
	if err != nil {
		return err
	}
	m.rules = append(m.rules, rule{Rule: prepared, match: r.Match, key: slices.Clone(r.Key)})
	return m.guard.Register(prepared)
}

// Wrap returns a handler that passes to next the requests that the rules allow.
func (m *Middleware) Wrap(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		answer := m.guard.Decide(r.Context(), m.checks(r))
		answer.SetHeaders(w.Header())
		switch {
		case answer.Allowed:
			next.ServeHTTP(w, withResult(r, &answer))
		case m.overLimit != nil && answer.Status() == http.StatusTooManyRequests:
			m.overLimit.ServeHTTP(w, withResult(r, &answer))
		default:
			answer.Refuse(w)
		}
	})
}

func (m *Middleware) checks(r *http.Request) []inbound.Check {
	var checks []inbound.Check
	for _, rule := range m.rules {
		if rule.match != nil && !rule.match(r) {
			continue
		}
		client := make([]string, len(rule.key))
		for i, part := range rule.key {
			client[i] = part.read(r, &m.addresses)
		}
		checks = append(checks, inbound.Check{Rule: rule.Rule, Scope: rule.Name, Client: client})
	}
	return checks
}

// A Result is what the middleware decided about a request.
type Result struct {
	// Rule names the rule that refused or, failing that, the one with least left.
	// It is empty if none decided.
	Rule      string
	Remaining int64
	// RetryAfter is zero unless the request was over the limit.
	RetryAfter time.Duration
	// Soft says that the request was allowed beyond a stated limit.
	Soft bool
	// Penalized says that the client is under that rule's [Penalty].
	Penalized bool
	// StoreDown says that the request was let through unchecked.
	StoreDown bool
}

type resultKey struct{}

func withResult(r *http.Request, answer *inbound.Answer) *http.Request {
	result := Result{
		Rule:       answer.Rule,
		Remaining:  answer.Remaining,
		RetryAfter: answer.RetryAfter,
		Soft:       answer.Soft,
		Penalized:  answer.Penalized,
		StoreDown:  answer.StoreDown,
	}
	return r.WithContext(context.WithValue(r.Context(), resultKey{}, result))
}

// ResultOf returns the decision on r, in a wrapped handler or in
// [Config.OverLimit]. Elsewhere it returns the zero Result.
func ResultOf(r *http.Request) Result {
	result, _ := r.Context().Value(resultKey{}).(Result)
	return result
}

// Counts are one rule's decisions in this process. They only grow.
type Counts struct {
	// Allowed were within the limits, and Soft were allowed beyond them.
	Allowed, Soft uint64
	Refused       uint64
	// StoreDown met a store that did not answer, whether they then passed or not.
	StoreDown uint64
	// Penalties is how many this process imposed.
	Penalties uint64
}

// Counts returns the decisions so far, by the rule's name.
func (m *Middleware) Counts() map[string]Counts {
	counts := make(map[string]Counts, len(m.rules))
	for _, r := range m.rules {
		c := r.Tally.Counts()
		counts[r.Name] = Counts{
			Allowed:   c.Allowed,
			Soft:      c.Soft,
			Refused:   c.Refused,
			StoreDown: c.StoreDown,
			Penalties: c.Penalties,
		}
	}
	return counts
}

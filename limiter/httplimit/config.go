package httplimit

import (
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"net/netip"
	"slices"
	"time"

	"github.com/sluice/sluice/internal/gate"
	"github.com/sluice/sluice/internal/gate/gateclient"
	"github.com/sluice/sluice/internal/inbound"
	"github.com/sluice/sluice/limiter"
)

// A Config describes a [Middleware]. Only Rules is required.
type Config struct {
	// Rules all apply to each request that they match. A request that one of them
	// refuses spends nothing under the others.
	Rules []Rule

	// MaxWait lets a request wait up to that long for room before it is refused.
	// At most 1,024 requests wait at once.
	MaxWait time.Duration
	// OverLimit, if set, gets the requests that would be answered with 429, to
	// queue them or to word the refusal. The headers are already set.
	OverLimit http.Handler
	// OnPenalty, if set, is told once of each penalty, in the one process that
	// imposed it. The refused request waits for it. See also [Webhook].
	OnPenalty func(PenaltyEvent)

	// TrustedProxies are the peers whose ForwardedHeader is believed. A peer on a
	// Unix socket counts as 127.0.0.1.
	TrustedProxies []netip.Prefix
	// ForwardedHeader is the header that those proxies write: X-Forwarded-For if
	// empty, or another such as Forwarded or X-Real-IP. No other is read.
	ForwardedHeader string
	// IPv6Prefix is how many leading bits tell IPv6 clients apart. Zero is 64.
	IPv6Prefix int

	// Store shares limits and penalties between processes. Nil keeps them in memory.
	Store *limiter.Store
	// Name keeps this service's keys apart from others', and is required with a Store.
	Name string
	// StoreTimeout bounds each call to the Store. Zero is 250ms. After three
	// failures in a row, only one request a second waits for the Store.
	StoreTimeout time.Duration
	// FailClosed answers 503 while the Store is down. Otherwise requests pass.
	FailClosed bool
	// OnStoreError, if set, is told of each failed call to the Store.
	OnStoreError func(error)
	// MaxKeys bounds the clients held in memory when there is no Store. Near the
	// bound, a new client displaces a quiet one. Zero is 500,000.
	MaxKeys int
}

// A Rule gives each of its clients a quota.
type Rule struct {
	// Name is required, and differs from every other rule's.
	Name string
	// Match says which requests the rule covers. Nil is all of them.
	Match func(*http.Request) bool
	// Key tells clients apart. With no parts, all requests share one quota.
	Key    []KeyPart
	Limits []limiter.Limit
	// SoftPercent allows that much more than each limit, rounded down. Such requests
	// are reported in [Result.Soft], [Counts.Soft] and X-RateLimit-Soft-Exceeded.
	SoftPercent int
	Penalty     *Penalty
}

// A Penalty adds stricter Limits For a time to a client that was refused After
// times Within a span. Refusals during a penalty do not lengthen it.
type Penalty struct {
	After       int
	Within, For time.Duration
	Limits      []limiter.Limit
}

// A PenaltyEvent says that a client came under a [Penalty].
type PenaltyEvent struct {
	Rule string
	// Client holds the value of each part of the rule's key, cut at 1,024 bytes.
	Client []string
	Until  time.Time
}

// Webhook returns a [Config.OnPenalty] that posts each event to url as JSON, in
// the background. It tries once, and reports a failure to [slog.Default].
func Webhook(url string) (func(PenaltyEvent), error) {
	hook, err := inbound.NewWebhook(url)
	if err != nil {
		return nil, fmt.Errorf("httplimit: %w", err)
	}
	return func(e PenaltyEvent) { hook.Queue(inbound.Event(e), slog.Default()) }, nil
}

func (c *Config) store() gate.Store { return (*gateclient.Store)(c.Store).Gate() }

func (c *Config) check() error {
	switch {
	case len(c.Rules) == 0:
		return errors.New("there are no Rules")
	case c.MaxWait < 0 || c.StoreTimeout < 0 || c.MaxKeys < 0:
		return errors.New("none of MaxWait, StoreTimeout and MaxKeys can be negative")
	case c.IPv6Prefix < 0 || c.IPv6Prefix > 128:
		return errors.New("IPv6Prefix must be from 1 to 128")
	case slices.ContainsFunc(c.TrustedProxies, func(p netip.Prefix) bool { return !p.IsValid() }):
		return errors.New("one of TrustedProxies is not a valid prefix")
	case c.ForwardedHeader != "" && len(c.TrustedProxies) == 0:
		return errors.New("ForwardedHeader is read only from TrustedProxies, and there are none")
	case c.Store != nil && c.store() == nil:
		return errors.New("the Store is empty: get one from redisstore, dynamostore or limiter.Tiered")
	case c.Store != nil && c.Name == "":
		return errors.New("middleware with a Store needs a Name, to keep its keys apart from others'")
	}
	return gateclient.CheckName(c.Name)
}

func (r *Rule) prepare(onPenalty func(PenaltyEvent)) (*inbound.Rule, error) {
	switch {
	case r.Name == "":
		return nil, errors.New("it needs a Name")
	case len(r.Limits) == 0:
		return nil, errors.New("it has no Limits")
	case anyCountsCost(r.Limits) || (r.Penalty != nil && anyCountsCost(r.Penalty.Limits)):
		return nil, errors.New("its limits count requests, so they cannot set Counts")
	case slices.ContainsFunc(r.Key, func(part KeyPart) bool { return part.read == nil }):
		return nil, errors.New("a part of its Key is empty")
	}

	policy := inbound.Policy{Limits: gateLimits(r.Limits), SoftPercent: r.SoftPercent}
	if r.Penalty != nil {
		policy.Penalty = &inbound.Penalty{
			After:  r.Penalty.After,
			Within: r.Penalty.Within,
			For:    r.Penalty.For,
			Limits: gateLimits(r.Penalty.Limits),
		}
		if onPenalty != nil {
			policy.Penalty.Publish = func(e inbound.Event) { onPenalty(PenaltyEvent(e)) }
		}
	}
	return inbound.NewRule(r.Name, policy)
}

func anyCountsCost(limits []limiter.Limit) bool {
	return slices.ContainsFunc(limits, func(l limiter.Limit) bool { return l.Counts != "" })
}

func gateLimits(limits []limiter.Limit) []gate.Limit {
	var converted []gate.Limit
	for _, l := range limits {
		converted = append(converted, gate.Limit{
			Amount:    l.Amount,
			Period:    l.Period,
			Algorithm: gate.Algorithm(l.Algorithm),
			Burst:     l.Burst,
			Zone:      l.Zone,
			Monthly:   l.Monthly,
		})
	}
	return converted
}

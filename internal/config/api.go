package config

import (
	"cmp"
	"time"

	"github.com/sluice/sluice/internal/config/yamldoc"
)

// Defaults.
const (
	defaultTimeout           = 10 * time.Second
	defaultMargin            = 250 * time.Millisecond
	defaultAttempts          = 5
	defaultBackoff           = time.Second
	defaultMaxBackoff        = 15 * time.Minute
	defaultBreakerFailures   = 5
	defaultBreakerOpen       = 5 * time.Minute
	defaultIdempotencyHeader = "Idempotency-Key"
)

// maxCount bounds attempts, failures and calls at once. A larger number is a slip.
const maxCount = 1_000_000

var apiFields = []string{
	"preset", "url", "limits", "concurrency", "keys", "estimate", "timeout", "margin", "retry", "breaker",
	"on_unknown", "idempotency", "headers", "forms", "key_header", "require_key", "auth", "replies", "notify",
}

// layers is one place in the user's file, over the same place in the preset.
type layers struct{ user, preset yamldoc.Node }

func (l layers) at(name string) layers { return layers{l.user.Get(name), l.preset.Get(name)} }

// top is the user's node, unless only the preset has one.
func (l layers) top() yamldoc.Node {
	if l.preset.Written() && !l.user.Written() {
		return l.preset
	}
	return l.user
}

func (l layers) get(name string) yamldoc.Node { return l.at(name).top() }

func (l layers) fields(known ...string) bool {
	return knownFields(l.preset, known...) && knownFields(l.user, known...)
}

func (c *Config) readAPI(n yamldoc.Node) *API {
	l := layers{user: n, preset: n.Get("no preset")}
	name := text(n.Get("preset"))
	if name != "" {
		var err error
		l.preset, err = openPreset(name)
		if err != nil {
			// Whatever else seems wrong may be something that the preset supplies.
			n.Get("preset").Errorf("%v", err)
			n.Fields(apiFields...)
			return &API{Name: n.Key()}
		}
	}
	l.fields(apiFields...)
	a := &API{
		Name:        n.Key(),
		URL:         httpURL(l.get("url")),
		Timeout:     cmp.Or(positiveSpan(l.get("timeout")), defaultTimeout),
		Margin:      spanOr(l.get("margin"), defaultMargin),
		Retry:       readRetry(l.at("retry")),
		Breaker:     readBreaker(l.at("breaker")),
		Idempotency: readIdempotency(l.at("idempotency")),
		Headers:     readHeaders(l.at("headers")),
		KeyHeader:   optionalHeader(l.get("key_header")),
		Auth:        readAuth(l.at("auth")),
		Notify:      c.readNotify(l.get("notify")),
	}
	if !l.get("url").Written() {
		n.Get("url").Errorf("is required, such as %s", exampleURL(n.Get("preset").Text()))
	}
	refuseBlank(l.get("on_unknown"), "retry or dead")
	choice, chosen := l.get("on_unknown").Choice("retry", "dead")
	a.DeadOnUnknown = choice == 1
	a.DeadOnUnknownWrite = !chosen && a.Idempotency.Header == ""
	own := readReplies(l.user.Get("replies"))
	a.Replies = own.Before(readReplies(l.preset.Get("replies")))
	a.readQuotas(l)
	a.forms = a.readForms(l)
	a.requireKey = a.readKeyRequirement(l.at("require_key"))
	a.checkHeaderUses(n)
	a.readHeaderSpellings(l)
	// What the user wrote can make a part of the preset wrong.
	if l.preset.Written() && l.preset.Mistakes() > 0 {
		n.Get("preset").Errorf("%v", l.preset.Err())
	}
	return a
}

func spanOr(n yamldoc.Node, otherwise time.Duration) time.Duration {
	if !n.Written() {
		return otherwise
	}
	return span(n)
}

// readRetry moves whichever default is in the way of the one bound that is given.
func readRetry(l layers) Retry {
	l.fields("attempts", "backoff", "max_backoff")
	r := Retry{Attempts: cmp.Or(int(l.get("attempts").Int(1, maxCount)), defaultAttempts)}
	before := l.user.Mistakes()
	r.MaxBackoff = spanOr(l.get("max_backoff"), max(defaultMaxBackoff, span(l.get("backoff"))))
	r.Backoff = spanOr(l.get("backoff"), min(defaultBackoff, r.MaxBackoff))
	if r.Backoff > r.MaxBackoff && l.user.Mistakes() == before {
		l.get("max_backoff").Errorf("is shorter than backoff")
	}
	return r
}

func readBreaker(l layers) Breaker {
	if l.top().IsOff() {
		return Breaker{}
	}
	if l.top().IsText() {
		l.top().Errorf("write off, or fields such as {failures: 5, open: 5m}")
	}
	l.fields("failures", "open")
	b := Breaker{Failures: defaultBreakerFailures, Open: cmp.Or(positiveSpan(l.get("open")), defaultBreakerOpen)}
	n := l.get("failures")
	if n.IsSet() {
		b.Failures = int(n.Int(0, maxCount))
	}
	return b
}

func readIdempotency(l layers) Idempotency {
	if l.top().IsOff() {
		return Idempotency{}
	}
	if l.top().IsText() {
		l.top().Errorf("write off, or fields such as {header: Idempotency-Key, remembered: 24h}")
	}
	l.fields("header", "remembered")
	i := Idempotency{Header: defaultIdempotencyHeader}
	n := l.get("header")
	if n.Written() {
		i.Header = optionalHeader(n)
	}
	if n := l.get("remembered"); !n.IsOff() && i.Header != "" {
		i.Remembered = positiveSpan(n)
	}
	return i
}

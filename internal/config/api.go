package config

import (
	"cmp"
	"time"

	"github.com/sluice/sluice/internal/config/yamldoc"
)

// The values of settings that neither the user nor the preset gives.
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

// maxCount bounds attempts, failures and calls at once. A larger number is surely a typo.
const maxCount = 1_000_000

var apiFields = []string{
	"preset", "url", "limits", "concurrency", "keys", "estimate", "timeout", "margin", "retry", "breaker",
	"on_unknown", "idempotency", "headers", "forms", "key_header", "require_key", "auth", "replies", "notify",
}

func (c *Config) readAPI(node yamldoc.Node) *API {
	// No file has this field, so without a preset that layer is an absent node.
	settings := layers{user: node, preset: node.Get("no preset")}
	presetName := text(node.Get("preset"))
	if presetName != "" {
		var err error
		settings.preset, err = openPreset(presetName)
		if err != nil {
			// Whatever else seems wrong may be something that the preset supplies.
			node.Get("preset").Errorf("%v", err)
			node.Fields(apiFields...)
			return &API{Name: node.Key()}
		}
	}

	settings.checkFields(apiFields...)
	api := &API{
		Name:        node.Key(),
		URL:         httpURL(settings.get("url")),
		Timeout:     cmp.Or(positiveDuration(settings.get("timeout")), defaultTimeout),
		Margin:      durationOr(settings.get("margin"), defaultMargin),
		Retry:       readRetry(settings.field("retry")),
		Breaker:     readBreaker(settings.field("breaker")),
		Idempotency: readIdempotency(settings.field("idempotency")),
		Headers:     readHeaders(settings.field("headers")),
		KeyHeader:   optionalHeader(settings.get("key_header")),
		Auth:        readAuth(settings.field("auth")),
		Notify:      c.readNotify(settings.get("notify")),
	}
	if !settings.get("url").Written() {
		node.Get("url").Errorf("is required, such as %s", exampleURL(node.Get("preset").Text()))
	}

	refuseBlank(settings.get("on_unknown"), "retry or dead")
	choices := []string{"retry", "dead"}
	choice, chosen := settings.get("on_unknown").Choice(choices...)
	api.DeadOnUnknown = choices[choice] == "dead"
	api.DeadOnUnknownWrite = !chosen && api.Idempotency.Header == ""

	userRules := readReplies(settings.user.Get("replies"))
	api.Replies = userRules.Before(readReplies(settings.preset.Get("replies")))
	api.readQuotas(settings)
	api.forms = api.readForms(settings)
	api.requireKey = api.readKeyRequirement(settings.field("require_key"))
	api.checkHeaderUses(node)
	api.readHeaderSpellings(settings)

	// What the user wrote can make a part of the preset wrong.
	if settings.preset.Written() && settings.preset.Mistakes() > 0 {
		node.Get("preset").Errorf("%v", settings.preset.Err())
	}
	return api
}

// readRetry lets a default give way to the bound that is set: a long backoff raises the
// default max_backoff, and a short max_backoff lowers the default backoff.
func readRetry(settings layers) Retry {
	settings.checkFields("attempts", "backoff", "max_backoff")
	retry := Retry{Attempts: cmp.Or(int(settings.get("attempts").Int(1, maxCount)), defaultAttempts)}
	before := settings.user.Mistakes()
	retry.MaxBackoff = durationOr(settings.get("max_backoff"), max(defaultMaxBackoff, duration(settings.get("backoff"))))
	retry.Backoff = durationOr(settings.get("backoff"), min(defaultBackoff, retry.MaxBackoff))
	if retry.Backoff > retry.MaxBackoff && settings.user.Mistakes() == before {
		settings.get("max_backoff").Errorf("is shorter than backoff")
	}
	return retry
}

func readBreaker(settings layers) Breaker {
	if settings.effective().IsOff() {
		return Breaker{}
	}
	if settings.effective().IsText() {
		settings.effective().Errorf("write off, or fields such as {failures: 5, open: 5m}")
	}
	settings.checkFields("failures", "open")
	breaker := Breaker{
		Failures: defaultBreakerFailures,
		Open:     cmp.Or(positiveDuration(settings.get("open")), defaultBreakerOpen),
	}
	failures := settings.get("failures")
	if failures.IsSet() {
		breaker.Failures = int(failures.Int(0, maxCount))
	}
	return breaker
}

func readIdempotency(settings layers) Idempotency {
	if settings.effective().IsOff() {
		return Idempotency{}
	}
	if settings.effective().IsText() {
		settings.effective().Errorf("write off, or fields such as {header: Idempotency-Key, remembered: 24h}")
	}
	settings.checkFields("header", "remembered")
	idempotency := Idempotency{Header: defaultIdempotencyHeader}
	header := settings.get("header")
	if header.Written() {
		idempotency.Header = optionalHeader(header)
	}
	remembered := settings.get("remembered")
	if !remembered.IsOff() && idempotency.Header != "" {
		idempotency.Remembered = positiveDuration(remembered)
	}
	return idempotency
}

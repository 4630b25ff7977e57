package reply_test

import (
	"bytes"
	"encoding/json"
	"fmt"
	"net/http"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/sluice/sluice/internal/config"
	"github.com/sluice/sluice/internal/reply"
)

func presetRules(t *testing.T, name string) *reply.Rules {
	t.Helper()
	rules, err := config.PresetRules(name)
	if err != nil {
		t.Fatal(err)
	}
	return &rules
}

func TestLabelledResponses(t *testing.T) {
	data, err := os.ReadFile("testdata/responses.jsonl")
	if err != nil || len(data) == 0 {
		t.Fatal("no cases: ", err)
	}
	for line := range bytes.Lines(data) {
		var c struct {
			ID, Preset, Body string
			Now              time.Time
			Status           int
			Headers          map[string]string
			Want             struct {
				Outcome reply.Outcome
				Wait    *float64 `json:"wait_s"`
			}
		}
		if err := json.Unmarshal(line, &c); err != nil {
			t.Fatal(err)
		}
		resp := reply.Response{Status: c.Status, Header: http.Header{}, Body: []byte(c.Body)}
		for name, value := range c.Headers {
			resp.Header.Set(name, value)
		}
		v := presetRules(t, c.Preset).Read(resp, c.Now)
		if v.Outcome != c.Want.Outcome || v.HasWait != (c.Want.Wait != nil) || (v.HasWait && v.WaitSeconds() != *c.Want.Wait) {
			t.Errorf("%s: %+v", c.ID, v)
		}
	}
}

// summary shows the outcome, whatever else is not zero, and each count as [left/period cost scope reset].
func summary(v reply.Verdict) string {
	scopes := []string{reply.Key: "", reply.Endpoint: " endpoint", reply.API: " api"}
	faults := []string{reply.JobFault: "", reply.Outage: " outage", reply.Credentials: " credentials", reply.NoCredit: " no_credit"}
	s := string(v.Outcome) + faults[v.Fault] + scopes[v.Scope]
	if v.HasWait {
		s += " " + v.Wait.String()
	}
	if v.MinWait != 0 {
		s += " min " + v.MinWait.String()
	}
	for _, c := range v.Counts {
		s += strings.TrimRight(fmt.Sprintf(" [%d/%.0fs %s", c.Remaining, c.Period.Seconds(), c.Counts), " ") + scopes[c.Scope]
		if c.HasReset {
			s += " " + c.Reset.String()
		}
		s += "]"
	}
	return s
}

// providerCases are constructed and model-labelled. Each reply is its status, then
// headers and perhaps a body, with " | " between them.
var providerCases = map[string][]struct{ reply, want string }{
	"xero": {
		{"429 | X-Rate-Limit-Problem: day | Retry-After: 66975 | X-AppMinLimit-Remaining: 0", "throttled 18h36m15s [0/60s api]"},
		{"429 | X-Rate-Limit-Problem: AppMinute | Retry-After: 9", "throttled api 9s"},
		{"429 | X-AppMinLimit-Remaining: 0", "throttled api [0/60s api]"},
		{"200 | X-MinLimit-Remaining: 7 | X-DayLimit-Remaining: 80", "ok [7/60s] [80/86400s]"},
		{`403 | {"Detail": "AuthenticationUnsuccessful"}`, "fail credentials"},
		{"401", "fail credentials"},
	},
	"github": {
		{`403 | X-RateLimit-Remaining: 9 | X-RateLimit-Reset: 1768478500 | {"documentation_url": "https://x/#secondary-rate-limits"}`, "throttled min 1m0s [9/3600s 1m40s]"},
		{`429 | Retry-After: 5 | {"documentation_url": "https://x/#abuse-rate-limits"}`, "throttled 5s"},
		{`403 | {"message": "You have exceeded a secondary rate limit."}`, "throttled min 1m0s"},
		{"403 | X-RateLimit-Resource: search | X-RateLimit-Remaining: 0 | X-RateLimit-Reset: 1768478420", "throttled endpoint 20s [0/60s endpoint 20s]"},
		{`200 | {"errors": [{"type": "NOT_FOUND"}, {"type": "RATE_LIMIT"}]}`, "throttled"},
		{`200 | {"errors": [{"type": "NOT_FOUND"}], "data": {"title": "RATE_LIMITED"}}`, "ok"},
		{`403 | {"documentation_url": "https://x/secondary-rate-limits/other"}`, "fail"},
	},
	"shopify": {
		{"200 | X-Shopify-Shop-Api-Call-Limit: 32/40", "ok [8/1s endpoint]"},
		{"429 | X-Shopify-Shop-Api-Call-Limit: 40/40 | Retry-After: 2.0", "throttled 2s [0/1s endpoint]"},
		{`200 | {"extensions": {"cost": {"requestedQueryCost": 500, "throttleStatus": {"currentlyAvailable": 150, "restoreRate": 100}}}}`, "ok [150/1s points endpoint]"},
		{`200 | {"errors": [{"extensions": {"code": "THROTTLED"}}]}`, "throttled"},
		{`200 | {"errors": [{"extensions": {"code": "THROTTLED"}}], "extensions": {"cost": {"requestedQueryCost": 5, "throttleStatus": {"currentlyAvailable": 1, "restoreRate": 0}}}}`, "throttled [1/1s points endpoint]"},
	},
	"stripe": {
		{`429 | {"error": {"code": "lock_timeout"}}`, "retry"},
		{`429 | Stripe-Should-Retry: false | {"error": {"code": "lock_timeout"}}`, "fail"},
		{"429 | Stripe-Should-Retry: true", "throttled"},
		{"429 | Stripe-Rate-Limited-Reason: endpoint-rate", "throttled endpoint"},
		{"409 | Stripe-Should-Retry: true", "retry"},
		{"500 | Stripe-Should-Retry: true", "retry outage"},
		{"500 | Stripe-Should-Retry: false", "fail"},
		{"401 | Stripe-Should-Retry: false", "fail credentials"},
		{"402 | Stripe-Should-Retry: false", "fail"},
		{"200 | Stripe-Should-Retry: false", "ok"},
	},
	"slack": {
		{"429 | Retry-After: 30", "throttled endpoint 30s"},
		{`200 | {"ok": true, "error": "ratelimited"}`, "ok"},
		{`200 | {"ok": false, "error": "ratelimited"}`, "throttled endpoint"},
		{`200 | {"ok": false, "error": "invalid_auth"}`, "fail credentials"},
		{"200 | ok", "ok"},
	},
	"discord": {
		{`429 | {"retry_after": 0.529, "global": true}`, "throttled 529ms"},
		{`429 | X-RateLimit-Reset-After: 9 | {"retry_after": 1.5, "global": false}`, "throttled endpoint 1.5s"},
		{"429 | X-RateLimit-Remaining: 3 | X-RateLimit-Reset-After: 4.5", "throttled 4.5s [3/0s endpoint 4.5s]"},
		{"502 | X-RateLimit-Remaining: 3 | X-RateLimit-Reset-After: 4.5", "retry outage [3/0s endpoint 4.5s]"},
		{"200 | X-RateLimit-Remaining: 0 | X-RateLimit-Reset: 1768478402", "ok endpoint 2s [0/0s endpoint 2s]"},
	},
	"openai": {
		{`429 | {"error": {"code": "insufficient_quota"}}`, "fail no_credit api"},
		{`429 | {"error": {"message": "On tokens per min (TPM): Limit 30000, Requested 45000."}}`, "fail"},
		{`429 | {"error": {"message": "Rate limit reached: Limit 30000, Used 29000, Requested 4500."}}`, "throttled"},
		{"200 | x-ratelimit-remaining-requests: 0 | x-ratelimit-reset-requests: 1.2s | x-ratelimit-remaining-tokens: 88 | x-ratelimit-reset-tokens: 6m0s", "ok 1.2s [0/60s] [88/60s tokens]"},
	},
	"anthropic": {
		{"200 | anthropic-ratelimit-output-tokens-remaining: 0 | anthropic-ratelimit-output-tokens-reset: 2026-01-15T12:00:40Z", "ok 40s [0/60s output_tokens]"},
		{"429 | anthropic-ratelimit-requests-remaining: 4 | anthropic-ratelimit-requests-reset: 2026-01-15T12:00:40Z", "throttled [4/60s]"},
		{`400 | {"error": {"message": "Your credit balance is too low."}}`, "fail no_credit api"},
		{"529", "retry outage"},
	},
	"hubspot": {
		{`429 | {"errorType": "RATE_LIMIT", "policyName": "TEN_SECONDLY_ROLLING"}`, "throttled"},
		{"200 | X-HubSpot-RateLimit-Remaining: 9 | X-HubSpot-RateLimit-Daily-Remaining: 70", "ok [9/10s] [70/86400s]"},
	},
	"salesforce": {
		{`403 | Sforce-Limit-Info: api-usage=15012/15000 | [{"errorCode": "REQUEST_LIMIT_EXCEEDED"}]`, "throttled [0/86400s]"},
		{`403 | [{"errorCode": "INSUFFICIENT_ACCESS"}]`, "fail"},
		{"200 | Sforce-Limit-Info: per-app-api-usage=17/250(appName=x), api-usage=25/5000", "ok [4975/86400s]"},
	},
	"zendesk": {
		{"429 | ratelimit-reset: 12", "throttled 12s"},
		{"429 | ratelimit-remaining: 5 | ratelimit-reset: 9 | zendesk-ratelimit-users: total=10; remaining=0; resets=41", "throttled endpoint 41s [5/60s 9s] [0/0s endpoint 41s]"},
		{"200 | zendesk-ratelimit-a: remaining=0; resets=3 | zendesk-ratelimit-b: remaining=1; resets=50", "ok endpoint 3s [0/0s endpoint 3s] [1/0s endpoint 50s]"},
	},
	"jira": {
		{"429 | RateLimit-Reason: jira-quota-global-based | X-RateLimit-Reset: 2026-01-15T13:00Z | <html>", "throttled api 1h0m0s"},
		{"429 | RateLimit-Reason: jira-burst-based | Retry-After: 1", "throttled endpoint 1s"},
		{"429 | RateLimit-Reason: jira-quota-tenant-based", "throttled"},
	},
	"google": {
		{`403 | {"error": {"errors": [{"reason": "userRateLimitExceeded"}]}}`, "throttled"},
		{`403 | {"error": {"errors": [{"reason": "rateLimitExceeded"}]}}`, "throttled"},
		{`403 | {"error": {"errors": [{"reason": "dailyLimitExceeded"}]}}`, "throttled api"},
		{`403 | {"error": {"errors": [{"reason": "forbidden"}]}}`, "fail"},
		{`429 | {"error": {"details": [{"links": []}, {"retryDelay": "0.5s"}]}}`, "throttled 500ms"},
	},
	"airtable": {{"429", "throttled min 30s"}},
	"notion":   {{"429 | Retry-After: 2", "throttled 2s"}, {"529", "retry outage"}},
}

func TestProviders(t *testing.T) {
	now := time.Date(2026, 1, 15, 12, 0, 0, 0, time.UTC)
	apart := strings.NewReplacer(" | {", "\n\n{", " | [", "\n\n[", " | <", "\n\n<", " | ok", "\n\nok", " | ", "\n")
	for _, name := range config.Presets() {
		if len(providerCases[name]) == 0 {
			t.Errorf("%s has no cases", name)
		}
		rules := presetRules(t, name)
		for _, c := range providerCases[name] {
			resp, err := reply.ParseSaved([]byte("HTTP/2 " + apart.Replace(c.reply)))
			if err != nil {
				t.Fatalf("%s: %v", c.reply, err)
			}
			v := rules.Read(resp, now)
			if got := summary(v); got != c.want {
				t.Errorf("%s, %s:\n got %s\nwant %s", name, c.reply, got, c.want)
			}
			if !rules.Pauses(v.Scope) {
				t.Errorf("%s, %s: Pauses denies the verdict's scope", name, c.reply)
			}
			if resp.Body = nil; !rules.NeedsBody(resp.Status) && summary(rules.Read(resp, now)) != c.want {
				t.Errorf("%s, %s: NeedsBody denies that the body matters", name, c.reply)
			}
		}
	}
}

func TestRulesAskForNoMoreThanTheyUse(t *testing.T) {
	for _, c := range []struct {
		preset string
		status int
	}{{"", 429}, {"xero", 200}, {"google", 200}, {"github", 404}, {"openai", 200}} {
		if presetRules(t, c.preset).NeedsBody(c.status) {
			t.Errorf("%q needs the body of a %d", c.preset, c.status)
		}
	}
	if general := presetRules(t, ""); general.Pauses(reply.API) || general.Pauses(reply.Endpoint) || presetRules(t, "slack").Pauses(reply.API) {
		t.Error("rules claim a scope that they never pause")
	}
}

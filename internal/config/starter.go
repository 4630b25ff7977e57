package config

import (
	"cmp"
	"fmt"
	"strings"
)

const plainStarter = `apis:
  example:
    url: https://api.example.com/v1   # a job's path is added to this
    limits:                           # for each key, as sliding windows
      - 60/minute
      - 5000/day
    concurrency: 3                    # calls at once, for each key
    # auth: {bearer: "${env:EXAMPLE_TOKEN}"}   # or ${ssm:/name}, ${secretsmanager:id#field}
    # headers: {Accept: application/json}
    # timeout: 10s
    # retry: {attempts: 5, backoff: 1s, max_backoff: 15m}
`

// starterAuth has the presets whose usual credentials are not a bearer token in NAME_TOKEN.
var starterAuth = map[string]string{
	"anthropic": `api_key: "${env:ANTHROPIC_API_KEY}"`,
	"discord":   `api_key: {header: Authorization, value: "Bot ${env:DISCORD_TOKEN}"}`,
	"jira":      `basic: {username: "${env:JIRA_EMAIL}", password: "${env:JIRA_TOKEN}"}`,
	"openai":    `bearer: "${env:OPENAI_API_KEY}"`,
	"shopify":   `api_key: "${env:SHOPIFY_TOKEN}"`,
	"zendesk":   `basic: {username: "${env:ZENDESK_EMAIL}/token", password: "${env:ZENDESK_TOKEN}"}`,
	"xero": `oauth2:
        client_id: "${env:XERO_CLIENT_ID}"
        client_secret: "${env:XERO_CLIENT_SECRET}"
        # Without a refresh token, client credentials are used.
        # refresh_token: "${ssm:/sluice/xero/tenants/{key}}"`,
}

// Starter returns a short, commented configuration that uses a preset, or a plain one for "".
func Starter(preset string) ([]byte, error) {
	if preset == "" {
		return []byte(plainStarter), nil
	}
	source, err := presetText(preset)
	if err != nil {
		return nil, err
	}
	name := strings.ToLower(preset)
	out := fmt.Appendf(nil, "apis:\n  %s:\n    preset: %[1]s\n", name)
	if example, ok := customerURLs[name]; ok {
		out = fmt.Appendf(out, "    url: %s   # change this to your own\n", example)
	}
	auth := cmp.Or(starterAuth[name], `bearer: "${env:`+strings.ToUpper(name)+`_TOKEN}"`)
	out = fmt.Appendf(out, "    auth:   # a secret may also be ${ssm:/name} or ${secretsmanager:id#field}\n      %s\n\n", auth)
	return appendLimits(out, string(source)), nil
}

// appendLimits shows a preset's opening comment and its limits, commented out and ready to edit.
func appendLimits(out []byte, source string) []byte {
	var field string // the top-level field that the line belongs to
	for line := range strings.Lines(source) {
		if field == "" && line[0] == '#' {
			out = append(out, "    "+line...)
			continue
		}
		if line[0] != ' ' {
			field, _, _ = strings.Cut(line, ":")
		}
		if field == "limits" || field == "concurrency" {
			out = append(out, "    # "+line...)
		}
	}
	return out
}

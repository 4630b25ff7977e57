package config

import (
	"errors"
	"strings"
	"testing"

	"github.com/sluice/sluice/internal/job"
)

const admitting = `apis:
  plain: {url: "https://x?v=1", limits: [1/s], headers: {Accept: a, X-Signature: "${env:S}"}, auth: {bearer: t}}
  tenant: {url: "https://x", limits: [1/s], key_header: X-Tenant, auth: {api_key: {header: X-Api-Key, value: v}}}
  keyed: {url: "https://x", limits: [1/s], auth: {api_key: {query: api_key, value: "${ssm:/keys/{key}}"}}}
  costly:
    url: https://x
    limits:
      - {rate: 100/s, counts: tokens, reserve: 10, match: POST /chat}
      - {rate: 5/s, counts: cost, scope: api, match: /bulk}
    keys:
      big: {limits: [{rate: 900/s, counts: tokens}]}
targets:
  results: {eventbridge: default}
`

func TestAdmit(t *testing.T) {
	c := mustParse(t, admitting)
	header := func(name string) map[string]string { return map[string]string{name: "x"} }
	chat := func(key, name string, amount int64, urgent bool) job.Job {
		return job.Job{API: "costly", Key: key, Path: "chat", Kind: job.JSONBody, Cost: map[string]int64{name: amount}, Urgent: urgent}
	}
	for _, tc := range []struct {
		job  job.Job
		want string // empty: admitted
	}{
		{job.Job{}, "api: is required where there are several APIs: costly, keyed, plain, tenant"},
		{job.Job{API: "plian"}, `api: unknown API "plian"; did you mean "plain"?`},
		{job.Job{API: "plain", Path: "/", Headers: header("accept"), Notify: []string{"results"}}, ""},
		{job.Job{API: "plain", Path: "/", Notify: []string{"result"}}, `notify: unknown target "result"; did you mean "results"?`},
		{job.Job{API: "plain", Path: "/", Headers: header("x-signature")}, "headers.x-signature: a job cannot set"},
		{job.Job{API: "plain", Path: "/?v=2"}, "query.v: is set by the API's url"},
		{job.Job{API: "plain", Path: "/?access_token=x"}, "path: a job cannot set the parameter access_token"},
		{job.Job{API: "tenant"}, ""},
		{job.Job{API: "tenant", Key: "a b/c"}, ""},
		{job.Job{API: "tenant", Key: "a "}, "key: goes in the header X-Tenant"},
		{job.Job{API: "tenant", Key: "a\nb"}, "key: goes in the header X-Tenant"},
		{job.Job{API: "tenant", Key: "a", Headers: header("X-TENANT")}, "headers.X-TENANT: a job cannot set"},
		{job.Job{API: "tenant", Key: "a", Headers: header("x_api_key")}, "headers.x_api_key: a job cannot set"},
		{job.Job{API: "keyed"}, "key: the job needs a key"},
		{job.Job{API: "keyed", Key: "../other"}, `key: key "../other" names a secret`},
		{job.Job{API: "keyed", Key: "a", Path: "/?my_api_key=1&q=api_key"}, ""},
		{job.Job{API: "keyed", Key: "a", Path: "/?a=1&api%5Fkey=x"}, "path: a job cannot set the parameter api_key"},
		{job.Job{API: "keyed", Key: "a", Query: []job.Param{{Name: "API_KEY[]"}}}, "query.API_KEY[]: a job cannot set"},
		{job.Job{API: "costly", Path: "/chat"}, ""},
		{job.Job{API: "costly", Path: "/bulk"}, ""},
		{job.Job{API: "costly", Path: "/bulk", Cost: map[string]int64{"points": 2}}, `cost: the limit 5 cost/second on /bulk needs "cost": N`},
		{chat("", "tokens", 90, false), ""},
		{chat("", "tokens", 91, false), "cost: 91 is more than the 90 that the limit"},
		{chat("", "tokens", 100, true), ""},
		{chat("", "tokens", 101, true), "cost: 101 is more than the limit 100 tokens/second on POST /chat ever allows"},
		{chat("big", "tokens", 900, false), ""},
		{chat("", "token", 1, false), `needs "cost": {"tokens": N}, and the job has only "token"`},
		{chat("", "cost", 1, false), `needs "cost": {"tokens": N}, not a bare number`},
	} {
		a, err := c.Admit(&tc.job)
		if tc.want == "" && (err != nil || a != c.APIs[tc.job.API]) {
			t.Errorf("%+v: %v", tc.job, err)
		}
		if _, ok := errors.AsType[*job.Error](err); tc.want != "" && (!ok || !strings.Contains(err.Error(), tc.want)) {
			t.Errorf("%+v:\n got %v\nwant %s", tc.job, err, tc.want)
		}
	}
}

func TestAdmitFillsInOnlyTheAPI(t *testing.T) {
	c := mustParse(t, withAPI("preset: openai"))
	j := job.Job{Path: "/chat/completions"}
	for range 2 {
		a, err := c.Admit(&j)
		equal(t, []any{a, err, j}, []any{c.APIs["a"], nil, job.Job{API: "a", Path: "/chat/completions"}})
	}
}

func TestCosts(t *testing.T) {
	type costs = map[string]int64
	post := func(body string) job.Job { return job.Job{Path: "/x", Kind: job.JSONBody, Body: []byte(body)} }
	for _, c := range []struct {
		fields string
		job    job.Job
		want   costs
	}{
		{"preset: xero", job.Job{Cost: costs{"cost": 5}}, nil},
		{"limits: [{rate: 9/s, counts: cost}]", job.Job{}, costs{"cost": 1}},
		{"preset: openai", post(`{"max_tokens":50}`), costs{"tokens": 5 + 50}},
		{"preset: openai", post(`{"max_tokens":-5}`), costs{"tokens": 5 + 1000}},
		{"preset: openai", post(`{"max_tokens":1e30}`), costs{"tokens": 30000}},
		{"preset: openai", job.Job{Path: "/models"}, costs{"tokens": 0}},
		{"preset: openai", job.Job{Cost: costs{"tokens": 7}}, costs{"tokens": 7}},
		{"preset: openai | estimate: {tokens: 9}", post("{}"), costs{"tokens": 9}},
		{"preset: openai | limits: [{rate: 900/day, counts: tokens}, {rate: 50/s, counts: tokens, reserve: 5}]", post("{}"), costs{"tokens": 45}},
		{"preset: anthropic", post(`{"max_tokens":50}`), costs{"input_tokens": 5, "output_tokens": 50}},
		{"preset: github", job.Job{Method: "GET"}, costs{"points": 1}},
		{"preset: github", post("{}"), costs{"points": 5}},
		{"preset: shopify", job.Job{Path: "/graphql.json"}, costs{"points": 50}},
		{"preset: shopify", job.Job{Path: "/orders.json"}, costs{}},
	} {
		equal(t, mustAPI(t, append(strings.Split(c.fields, " | "), aURL)...).Costs(&c.job), c.want)
	}
}

func TestActual(t *testing.T) {
	type costs = map[string]int64
	for _, c := range []struct {
		fields, body string
		want         costs
	}{
		{"preset: openai", `{"usage": {"total_tokens": 42}}`, costs{"tokens": 42}},
		{"preset: openai", `{"usage": {"total_tokens": 0}}`, costs{"tokens": 0}},
		{"preset: openai", `{"usage": {"total_tokens": -1}}`, nil},
		{"preset: openai", `{"usage": null}`, nil},
		{"preset: openai", `data: {"usage": {"total_tokens": 42}}`, nil},
		{"preset: openai | limits: [{rate: 9/s, counts: tokens}]", `{"usage": {"total_tokens": 4.2}}`, costs{"tokens": 5}},
		{"preset: openai | limits: [9/s]", `{"usage": {"total_tokens": 42}}`, nil},
		{"preset: anthropic", `{"usage": {"input_tokens": 3, "cache_creation_input_tokens": 4, "output_tokens": 5}}`, costs{"input_tokens": 7, "output_tokens": 5}},
	} {
		equal(t, mustAPI(t, strings.Split(c.fields, " | ")...).Actual([]byte(c.body)), c.want)
	}
}

func TestCovers(t *testing.T) {
	for _, c := range []struct{ written, stored, covered, uncovered string }{
		{"counts: calls", "", "GET /, POST x", ""},
		{
			"match: {method: post, path: images/*}", "POST /images/*",
			"POST /images/a/b, post images/a, POST /images, POST /%69mages%2Fa, POST /%2569mages/%zz, POST /./Images//a?x=1",
			"GET /images/a, POST /imagesx, POST /a?/images/a, POST /a/images/a",
		},
		{"match: /search/", "/search", "GET /search, PUT /search/?q=1", "GET /search/a"},
		{"match: {method: [PUT, POST]}", "POST,PUT /*", "PUT /, POST /a", "GET /a"},
		{"match: {path: [/b, /a b/*/c]}", "/a%20b/*/c /b", "GET /b, GET /a%20b/1/c", "GET /a, GET /a%20b/1"},
		{"except: GET */graphql.json", "all but GET */graphql.json", "GET /orders.json, POST /graphql.json", "GET graphql.json, GET /v1/graphql.json"},
	} {
		l, _, err := ParseLimit("{rate: 1/s, " + c.written + "}")
		equal(t, []any{l.Match, err}, []any{c.stored, nil})
		for want, calls := range map[bool]string{true: c.covered, false: c.uncovered} {
			for call := range strings.SplitSeq(calls, ", ") {
				if method, path, ok := strings.Cut(call, " "); ok && Covers(c.stored, method, path) != want {
					t.Errorf("Covers(%q, %s) is not %t", c.stored, call, want)
				}
			}
		}
	}
}

func BenchmarkAdmit(b *testing.B) {
	j := job.Job{Key: "tenant", Path: "/chat", Kind: job.JSONBody, Body: []byte(`{"model": "m", "max_tokens": 50}`)}
	for name, yaml := range map[string]string{"plain": withAPI(aURL, aLimit), "estimated": withAPI("preset: openai")} {
		c := mustParse(b, yaml)
		b.Run(name, func(b *testing.B) {
			b.ReportAllocs()
			for b.Loop() {
				a, _ := c.Admit(&j)
				a.Costs(&j)
			}
		})
	}
}

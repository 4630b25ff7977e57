package job

import (
	"encoding/json"
	"errors"
	"strings"
	"testing"
)

func mustParse(t testing.TB, text string) Job {
	t.Helper()
	j, err := Parse([]byte(text))
	if err != nil {
		t.Fatalf("Parse(%.200s): %v", text, err)
	}
	return j
}

func TestParse(t *testing.T) {
	const (
		get  = `"method":"GET","path":"/a"`
		post = `"method":"POST","path":"/a"`
	)
	for fields, want := range map[string]string{
		`"body":null,"id":null`:                               get,
		`"method":"delete"`:                                   `"method":"DELETE","path":"/a"`,
		`"id":12345678901234567890123,"key":7`:                `"key":"7","id":"12345678901234567890123",` + get,
		`"id":"a/b ü\ud83d\ude00"`:                            `"id":"a/b ü😀",` + get,
		`"query":{"z":1.50,"a":[true,"x"],"n":null}`:          get + `,"query":{"z":"1.50","a":["true","x"]}`,
		`"headers":{"x-n":5,"accept":["a","b"]}`:              get + `,"headers":{"accept":"a, b","x-n":"5"}`,
		"\"body\": {\r\n \"z\": 1.0,\n \"a\": \"< \\u00e9\"}": post + `,"body":{"z":1.0,"a":"< \u00e9"}`,
		`"body":""`:                                post + `,"body":""`,
		`"body":false`:                             post + `,"body":false`,
		`"body_base64":"_-8"`:                      post + `,"body_base64":"/+8="`,
		`"body_json":"{ }"`:                        post + `,"body_json":"{ }"`,
		"\"body\":[\"\uFFFF\"]":                    post + `,"body_json":"[\"\uffff\"]"`,
		`"cost":2.1`:                               get + `,"cost":{"cost":3}`,
		`"cost":{"tokens":4e3,"rows":"0"}`:         get + `,"cost":{"rows":0,"tokens":4000}`,
		`"priority":"HIGH","notify":"x"`:           get + `,"priority":"high","notify":["x"]`,
		`"priority":"normal","notify":[]`:          get + `,"notify":[]`,
		`"not_before":"2030-01-31 10:00:00+01:00"`: get + `,"not_before":"2030-01-31T09:00:00Z"`,
	} {
		j := mustParse(t, `{"path":"/a",`+fields+`}`)
		if got := string(j.AppendJSON(nil)); got != "{"+want+"}" {
			t.Errorf("%s\n got %s\nwant {%s}", fields, got, want)
		}
	}
}

func TestParseRefusals(t *testing.T) {
	// ^ marks where the error should point.
	for text, want := range map[string]string{
		`^[]`:                                           "a job is a JSON object",
		`^{}`:                                           "path: is required",
		`{"path":"/a",^}`:                               "invalid JSON: remove the comma",
		`{^“path”:"/a"}`:                                "invalid JSON: found “",
		`{"path":"/a"} ^{}`:                             "invalid JSON",
		`  {"path":"/a", ^"mehtod":"GET"}`:              `mehtod: unknown field; did you mean "method"?`,
		`{^"url":"/a"}`:                                 `url: unknown field; did you mean "path"?`,
		`{"path":"/a",^"p\u0061th":"/b"}`:               "path: given twice",
		`{"id":1,^"path":"/../a"}`:                      "path: must stay under",
		`{"path":"/a",^"method":"psot"}`:                `method: "PSOT" is not a method that a job can use; did you mean "POST"?`,
		`{"path":"/a",^"method":"TRACE"}`:               "method:",
		`{"path":"/a",^"id":true}`:                      "id: must be a string or a number",
		`{"path":"/a",^"id":"a\u0000"}`:                 "id: must not hold the control character U+0000",
		`{"path":"/a",^"key":"\ud83dx"}`:                "key: holds half",
		`{"path":"/a",^"query":"a=1"}`:                  "query: must be an object",
		`{"path":"/a","query":{^"a":{}}}`:               "query.a: must be a string",
		`{"path":"/a","query":{"a":1,^"a":2}}`:          "query.a: given twice",
		`{"headers":{"a":"1",^"A":"2"}}`:                "headers.A: given twice",
		`{"body":1,^"body_base64":""}`:                  "body_base64: a job has only one",
		`{^"body_base64":"!"}`:                          "body_base64: illegal",
		`{^"body_json":"{"}`:                            "body_json: the string",
		`{^"cost":-1}`:                                  "cost: must be a number",
		`{"cost":{^"t":1e99}}`:                          "cost.t: must be a number",
		`{^"priority":"low"}`:                           "priority: must be",
		`{^"not_before":"2030-01-31T09:00:00"}`:         "not_before: must be a time with its zone",
		`{"path":"/a","headers":{"a":"1",^"host":"x"}}`: "headers.Host: a job cannot set",
		`{"path":"/a","headers":{^"A":"1\r\nB: 2"}}`:    "headers.A: must not hold a line break",
		`{"path":"/a","not_before":"2030-01-02T00:00Z",^"expires_at":"2030-01-01T00:00Z"}`: "expires_at: must be later",
		`{"path":"/a",^"id":"` + strings.Repeat("é", 129) + `"}`:                           "id: is 258 bytes",
	} {
		_, err := Parse([]byte(strings.Replace(text, "^", "", 1)))
		got, ok := errors.AsType[*Error](err)
		if !ok || !strings.HasPrefix(got.Error(), want) || got.Offset != strings.Index(text, "^") {
			t.Errorf("%s\n got %#v\nwant %s", text, err, want)
		}
	}
}

func TestHeaders(t *testing.T) {
	for _, name := range strings.Fields(`Host authorization PROXY-AUTHORIZATION Cookie Content-Length Transfer-Encoding
		Connection Upgrade X-Forwarded-Host x_forwarded_host X-Forwarded-Prefix Forwarded X-Original-URL :authority é`) {
		if j := (Job{Path: "/a", Headers: map[string]string{name: "secret"}}); j.Check() == nil || strings.Contains(j.Check().Error(), "secret") {
			t.Errorf("%s: %v", name, j.Check())
		}
	}
	for _, name := range []string{"Accept", "Content-Type", "Idempotency-Key", "If-Match", "x_trace"} {
		if j := (Job{Path: "/a", Headers: map[string]string{name: "Zoë\t1"}}); j.Check() != nil {
			t.Errorf("%s: %v", name, j.Check())
		}
	}
}

func TestSizeLimits(t *testing.T) {
	for name, sized := range map[string]func(extra int) string{
		"body":   func(n int) string { return `{"path":"/","body":"` + strings.Repeat("x", MaxBody+n) + `"}` },
		"fields": func(n int) string { return `{"path":"/","task_token":"` + strings.Repeat("x", MaxFields-1+n) + `"}` },
		"batch":  func(n int) string { return `[` + strings.Repeat(`{"path":"/"},`, MaxBatch-1+n) + `{"path":"/"}]` },
	} {
		if _, _, err := ParseBatch([]byte(sized(0))); err != nil {
			t.Errorf("%s at the limit: %v", name, err)
		}
		if _, _, err := ParseBatch([]byte(sized(1))); !errors.Is(err, ErrTooLarge) {
			t.Errorf("%s past the limit: %v", name, err)
		}
	}
}

func TestParseBatch(t *testing.T) {
	jobs, isArray, err := ParseBatch([]byte("\uFEFF [{\"path\":\"/a\"},\r\n{\"path\":\"/b\"}]"))
	if err != nil || !isArray || len(jobs) != 2 || jobs[1].Path != "/b" {
		t.Errorf("array: %v, %v, %v", jobs, isArray, err)
	}
	jobs, isArray, err = ParseBatch([]byte(`{"path":"/a"}`))
	if err != nil || isArray || len(jobs) != 1 {
		t.Errorf("object: %v, %v, %v", jobs, isArray, err)
	}
	const bad = `[{"path":"/a"}, {"path":"//b"}]`
	_, _, err = ParseBatch([]byte(bad))
	if got, ok := errors.AsType[*Error](err); !ok || got.Field != "[1].path" || got.Offset != strings.LastIndex(bad, `"path"`) {
		t.Errorf("bad item: %#v", err)
	}
}

func BenchmarkParse(b *testing.B) {
	data := []byte(`{"api": "books", "id": "invoice-42", "key": "tenant-7", "method": "POST", "path": "/invoices",
		"query": {"draft": "true"}, "headers": {"X-Trace": "abc"}, "body": {"total": 12.50}}`)
	for name, parse := range map[string]func() error{
		"Parse":                   func() error { _, err := Parse(data); return err },
		"baseline json.Unmarshal": func() error { return json.Unmarshal(data, new(map[string]any)) },
	} {
		b.Run(name, func(b *testing.B) {
			b.ReportAllocs()
			for b.Loop() {
				if err := parse(); err != nil {
					b.Fatal(err)
				}
			}
		})
	}
}

package reply

import (
	"net/http"
	"reflect"
	"strings"
	"testing"
	"time"
)

// now is 1768478400 seconds after the epoch.
var now = time.Date(2026, 1, 15, 12, 0, 0, 0, time.UTC)

// respond builds a response from "Name: value" lines.
func respond(status int, lines ...string) Response {
	resp := Response{Status: status, Header: http.Header{}}
	for _, line := range lines {
		name, value, _ := strings.Cut(line, ": ")
		resp.Header.Add(name, value)
	}
	return resp
}

func read(status int, lines ...string) Verdict {
	return new(Rules).Read(respond(status, lines...), now)
}

func TestWaits(t *testing.T) {
	const none = -1
	for _, c := range []struct {
		status  int
		headers string
		want    float64
	}{
		{429, "Retry-After: 66975", 66975},
		{429, "Retry-After: 2.0", 2},
		{429, "Retry-After: 1m30s", 90},
		{429, "Retry-After: 30 seconds", 30},
		{429, "Retry-After: PT2M", 120},
		{429, "Retry-After: 0,120", 120},
		{429, "Retry-After: 120 | Retry-After: 3", 120},
		{429, "Retry-After: Thu, 15 Jan 2026 12:02:00 GMT, 30", 120},
		{429, "Retry-After: Thursday, 15-Jan-26 12:02:00 GMT", 120},
		{429, "Retry-After: Thu Jan 15 12:02:00 2026", 120},
		{429, "Retry-After: Thu, 15 Jan 2026 13:02:00 +0100", 120},
		{429, "Retry-After: Thu, 15 Jan 2026 11:00:00 GMT", 0},
		{429, "Retry-After: Thu, 15 Jan 2026 11:00:30 GMT | Date: Thu, 15 Jan 2026 11:00:00 GMT", 30},
		{429, "Retry-After: Thu, 15 Jan 2026 12:00:30 GMT | Date: yesterday", 30},
		{429, "Retry-After: 1768478490000", 90},
		{429, "Retry-After: 1768478000", 0},
		{429, "Retry-After: 9999999999", 9999999999},
		{429, "Retry-After: 9999999999s", 9999999999},
		{429, "Retry-After: soon", none},
		{429, "Retry-After: NaN", none},
		{429, "Retry-After: Inf", none},
		{429, "Retry-After: -3s", none},
		{429, "Retry-After: ", none},
		{429, "Retry-After: -3 | X-RateLimit-Reset: 8", 8},
		{429, "retry-after-ms: 1500 | Retry-After: 2", 1.5},
		{200, "Retry-After: 5", 5},
		{403, "Retry-After: 5", 5},
		{429, "Retry-After: 1768478490000000", 90},
		{429, "X-RateLimit-Remaining: 0 | X-RateLimit-Reset: 1768478404500000000", 4.5},

		{200, "X-RateLimit-Remaining: 0, 2900 | X-RateLimit-Reset: 1, 1200000", 1},
		{200, "RateLimit-Remaining: 40, 0, 7 | RateLimit-Reset: 1, 50, 3000", 50},
		{200, "X-RateLimit-Remaining: 9 | X-RateLimit-Remaining: 0 | X-RateLimit-Reset: 900 | X-RateLimit-Reset: 3", 3},
		{200, "X-RateLimit-Remaining: 0, 5 | X-RateLimit-Reset: Thu, 15 Jan 2026 12:00:07 GMT, Fri, 16 Jan 2026 12:00:00 GMT", 7},
		{200, "RateLimit-Remaining: 0;w=1, 70;w=60 | RateLimit-Reset: 1;w=1, 44;w=60", 1},
		{200, "X-RateLimit-Limit: 20, 0 | X-RateLimit-Remaining: 19, 0 | X-RateLimit-Reset: 1, 1200000", none},

		{200, "Age: 3000 | X-RateLimit-Remaining: 0 | X-RateLimit-Reset: 900", none},
		{200, "Age: 3000 | Date: Thu, 15 Jan 2026 11:10:00 GMT | X-RateLimit-Remaining: 0 | X-RateLimit-Reset: 1768476300", none},
		{200, `Age: 61 | RateLimit: "min";r=0;t=60`, none},
		{200, "Age: 20 | X-RateLimit-Remaining: 0 | X-RateLimit-Reset: 50", 30},
		{200, "Age: 0 | X-RateLimit-Remaining: 0 | X-RateLimit-Reset: 50", 50},
		{503, "Age: 100 | Retry-After: 120", 20},
		{429, "Age: 130 | Retry-After: 120", none},
		{429, "Retry-After: 2 | X-RateLimit-Remaining: 0 | X-RateLimit-Reset: 60", 2},

		{429, "X-RateLimit-Reset: 60", 60},
		{200, "X-RateLimit-Reset: 60", none},
		{503, "X-RateLimit-Reset: 60", none},
		{429, "X-RateLimit-Remaining: 3 | X-RateLimit-Reset: 60", none},
		{429, "X-RateLimit-Remaining: -1 | X-RateLimit-Reset: 60", none},
		{200, "X-RateLimit-Remaining: 0.0 | X-RateLimit-Reset: 60", 60},
		{200, "X-RateLimit-Remaining: 4 | X-RateLimit-Remaining: 0 | X-RateLimit-Reset: 60", 60},
		{200, "X-Rate-Limit-Remaining: 0 | X-Rate-Limit-Reset: 1768478404.123", 4.123},
		{200, "RateLimit-Remaining: 0;w=21600 | RateLimit-Reset: 1768478407500", 7.5},
		{200, "X-RateLimit-Remaining: 0 | X-RateLimit-Reset: 1768478400 | Date: Thu, 15 Jan 2026 11:59:00 GMT", 60},
		{429, "X-RateLimit-Reset: 2026-01-15T12:05Z", 300},
		{429, "X-RateLimit-Reset: 2026-01-15T13:00:01.5+01:00", 1.5},
		{429, "X-RateLimit-Reset: 2026-01-15T12:00:09+0000", 9},
		{429, "X-RateLimit-Reset: 1768478500 | X-RateLimit-Reset-After: 4.5", 4.5},
		{429, "X-RateLimit-Remaining-Requests: 0 | X-RateLimit-Reset-Requests: 120ms | X-RateLimit-Remaining-Tokens: 9 | X-RateLimit-Reset-Tokens: 6m0s", 0.12},
		{200, "X-RateLimit-Remaining-Requests: 0 | X-RateLimit-Reset-Requests: 1s | X-RateLimit-Remaining-Tokens: 0 | X-RateLimit-Reset-Tokens: 6m0s", 360},
		{200, "X-RateLimit-Requests-Remaining: 0 | X-RateLimit-Requests-Reset: 77", 77},

		{200, "RateLimit: limit=10, remaining=0, reset=7", 7},
		{429, "RateLimit: limit=10, remaining=2, reset=7", none},
		{200, `RateLimit: "day";r=0;t=36000, "min";r=0;t=20`, 36000},
		{200, `RateLimit: "day";r=5;t=36000 | RateLimit: "min"; r=0; t=20; pk=:YQ==:`, 20},
		{200, `RateLimit: "a, b;r=9";r=0;t=20`, 20},
		{429, `RateLimit: default;t=20`, 20},
	} {
		v := read(c.status, strings.Split(c.headers, " | ")...)
		if v.HasWait != (c.want != none) || (v.HasWait && v.WaitSeconds() != c.want) {
			t.Errorf("%d, %s: waits %v (%t), want %v", c.status, c.headers, v.WaitSeconds(), v.HasWait, c.want)
		}
	}
}

func TestADeclaredUnitHoldsForTheCommonHeaders(t *testing.T) {
	rules := Rules{Waits: []Wait{
		{At: Source{Header: "Retry-After", Unit: Minutes}, When: Match{Statuses: []StatusRange{{503, 503}}}},
		{At: Source{Header: "Retry-After", Unit: Milliseconds}},
		{At: Source{Header: "X-Ratelimit-Reset", Unit: Milliseconds}},
	}}
	for _, c := range []struct {
		resp Response
		want time.Duration
	}{
		{respond(429, "Retry-After: 2500"), 2500 * time.Millisecond},
		{respond(503, "Retry-After: 2"), 2 * time.Minute},
		{respond(200, "Retry-After: 800"), 800 * time.Millisecond},
		{respond(200, "X-RateLimit-Remaining: 0", "X-RateLimit-Reset: 4000"), 4 * time.Second},
		{respond(429, "Retry-After: 3s"), 3 * time.Second},
	} {
		if v := rules.Read(c.resp, now); v.Wait != c.want {
			t.Errorf("%d %v: waits %v, want %v", c.resp.Status, c.resp.Header, v.Wait, c.want)
		}
	}
}

func TestUsedAndMaxListsPairUp(t *testing.T) {
	rules := Rules{Counters: []Counter{{Amount: Source{Header: "Usage"}, Used: true, Max: Source{Header: "Limit"}}}}
	got := rules.Read(respond(200, "Limit: 100,1000", "Usage: 30,400"), now).Counts
	if want := []Count{{Remaining: 70}, {Remaining: 600}}; !reflect.DeepEqual(got, want) {
		t.Errorf("got %+v, want %+v", got, want)
	}
}

func TestAWaitAppliesToWhatItWasSaidAbout(t *testing.T) {
	const sec = time.Second
	for _, c := range []struct {
		status     int
		headers    string
		job, pause time.Duration
	}{
		{202, "Retry-After: 5", 5 * sec, 0},
		{201, "retry-after-ms: 1500", 1500 * time.Millisecond, 0},
		{200, "Retry-After: 5 | Operation-Location: /ops/1", 5 * sec, 0},
		{303, "Retry-After: 3 | Location: /r", 3 * sec, 0},
		{307, "Retry-After: 3", 3 * sec, 0},
		{404, "Retry-After: 9", 9 * sec, 0},
		{423, "Retry-After: 9", 9 * sec, 0},
		{425, "Retry-After: 9", 9 * sec, 0},
		{202, "Retry-After: 5 | X-RateLimit-Remaining: 0 | X-RateLimit-Reset: 60", 5 * sec, 60 * sec},
		{200, "Retry-After: 5", 0, 5 * sec},
		{429, "Retry-After: 5", 0, 5 * sec},
		{503, "Retry-After: 5", 0, 5 * sec},
	} {
		v := read(c.status, strings.Split(c.headers, " | ")...)
		if v.JobWait != c.job || v.Wait != c.pause {
			t.Errorf("%d, %s: the job waits %v and the key %v, want %v and %v", c.status, c.headers, v.JobWait, v.Wait, c.job, c.pause)
		}
	}
}

func TestAnAbsurdWaitSaturates(t *testing.T) {
	for _, wait := range []string{"9999999999", strings.Repeat("9", 400), "Fri, 31 Dec 9999 23:59:59 GMT"} {
		if v := read(429, "Retry-After: "+wait); v.Wait != saturatedWait || v.Wait*2 < v.Wait {
			t.Errorf("%.20s gives %v", wait, v.Wait)
		}
	}
}

func TestCommonCounts(t *testing.T) {
	for headers, want := range map[string][]Count{
		"X-RateLimit-Remaining: 12 | X-RateLimit-Reset: 30":              {{Remaining: 12, Reset: 30 * time.Second, HasReset: true}},
		"X-RateLimit-Remaining: -1 | X-RateLimit-Reset: 30":              nil,
		"X-RateLimit-Remaining-Day: 9 | X-RateLimit-Remaining-Minute: 2": {{Period: 24 * time.Hour, Remaining: 9}, {Period: time.Minute, Remaining: 2}},
		"Age: 1 | X-RateLimit-Remaining: 12 | X-RateLimit-Reset: 30":     nil,
		"X-RateLimit-Policy: 1;w=1, 90;w=3600 | X-RateLimit-Remaining: 0, 80 | X-RateLimit-Reset: 1, 70": {
			{Period: time.Second, Reset: time.Second, HasReset: true}, {Period: time.Hour, Remaining: 80, Reset: 70 * time.Second, HasReset: true},
		},
		// The reset of a bucket that refills is no window's start.
		"X-RateLimit-Remaining-Tokens: 7 | X-RateLimit-Reset-Tokens: 6m0s":                           {{Counts: "tokens", Remaining: 7}},
		"RateLimit-Limit: 100 | RateLimit-Remaining: 5 | RateLimit-Policy: 10;w=1, 100;w=60":         {{Period: time.Minute, Remaining: 5}},
		`RateLimit: "min";r=3;t=20 | RateLimit-Policy: "day";q=9;w=86400, "min";q=6;w=60;qu="bytes"`: {{Period: time.Minute, Counts: "bytes", Remaining: 3, Reset: 20 * time.Second, HasReset: true}},
	} {
		if got := read(200, strings.Split(headers, " | ")...).Counts; !reflect.DeepEqual(got, want) {
			t.Errorf("%s:\n got %+v\nwant %+v", headers, got, want)
		}
	}
}

func TestHeadersNeedNotBeCanonical(t *testing.T) {
	var rules *Rules
	v := rules.Read(Response{Status: 429, Header: http.Header{"retry-after": {"7"}}}, now)
	if want := "429 Too Many Requests; Retry-After asks for a wait of 7 s"; v.Reason != want {
		t.Errorf("reason %q, want %q", v.Reason, want)
	}
}

func TestFieldValues(t *testing.T) {
	for _, c := range []struct{ path, document, want string }{
		{"a.b", `{"a": {"b": 1}}`, "1"},
		{"$.a[*].b", `{"a": [{"b": "x"}, {}, {"b": null}, {"b": false}]}`, "x false"},
		{"a[1]", `{"a": [5, 6]}`, "6"},
		{"a[]", `{"a": [5, 6]}`, "5 6"},
		{"[].a[].b", `[{"a": [{"b": 1}]}, {"a": [{"b": 2}]}]`, "1 2"},
		{"@type", "\uFEFF {\"@type\": \"x\"}", "x"},
		{"a*", `{"ab": 1}`, ""},
		{"*[].b", `{"n": 0, "x": [{"b": 1}], "y": [{"b": 2}, {}]}`, "1 2"},
		{"a.*", `{"a": {"x": null, "y": 3, "z": [4]}}`, "3 4"},
		{"a.*.b", `{"a": {"x": {"b": 5}, "y": null}}`, "5"},
		{"a.*", `{"a": null}`, ""},
		{"a", `<html>{"a": 1}</html>`, ""},
		{"a", `{"a": 1, "b": "cut sho`, "1"},
	} {
		field, err := ParseField(c.path)
		if got := strings.Join(field.Values([]byte(c.document)), " "); err != nil || got != c.want {
			t.Errorf("%s in %s: %q, %v; want %q", c.path, c.document, got, err, c.want)
		}
	}
	for _, path := range []string{"", "a..b", "a[", "a[x]", ".a"} {
		if _, err := ParseField(path); err == nil {
			t.Errorf("%q was accepted", path)
		}
	}
}

func BenchmarkRead(b *testing.B) {
	plain := []string{"Content-Type: application/json", "Content-Length: 2", "Date: Thu, 15 Jan 2026 12:00:00 GMT"}
	for name, resp := range map[string]Response{
		"plain":   respond(200, plain...),
		"counted": respond(200, append(plain, "X-RateLimit-Limit: 60", "X-RateLimit-Remaining: 5", "X-RateLimit-Reset: 30")...),
	} {
		b.Run(name, func(b *testing.B) {
			b.ReportAllocs()
			for rules := new(Rules); b.Loop(); {
				rules.Read(resp, now)
			}
		})
	}
}

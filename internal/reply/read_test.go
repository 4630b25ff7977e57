package reply

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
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

func TestStatuses(t *testing.T) {
	for _, c := range []struct {
		statuses []int
		outcome  Outcome
		fault    Fault
		scope    Scope
	}{
		{[]int{200, 201, 204, 299, 304}, OK, JobFault, Key},
		{[]int{429}, Throttled, JobFault, Key},
		{[]int{408, 500, 501, 503, 529, 599}, Retry, Outage, Key},
		{[]int{425}, Retry, JobFault, Key},
		{[]int{401}, Fail, Credentials, Key},
		{[]int{402}, Fail, NoCredit, API},
		{[]int{101, 301, 302, 307, 400, 403, 404, 409, 422, 999}, Fail, JobFault, Key},
	} {
		for _, status := range c.statuses {
			if v := read(status); v.Outcome != c.outcome || v.Fault != c.fault || v.Scope != c.scope || v.HasWait {
				t.Errorf("%d: %+v", status, v)
			}
		}
	}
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
		{404, "Retry-After: 5", 5},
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

func TestAnAbsurdWaitSaturates(t *testing.T) {
	for _, wait := range []string{"9999999999", strings.Repeat("9", 400), "Fri, 31 Dec 9999 23:59:59 GMT"} {
		if v := read(429, "Retry-After: "+wait); v.Wait != LongestWait || v.Wait*2 < v.Wait {
			t.Errorf("%.20s gives %v", wait, v.Wait)
		}
	}
}

func TestCommonCounts(t *testing.T) {
	for headers, want := range map[string][]Count{
		"X-RateLimit-Remaining: 12 | X-RateLimit-Reset: 30":              {{Remaining: 12, Reset: 30 * time.Second, HasReset: true}},
		"X-RateLimit-Remaining: -1 | X-RateLimit-Reset: 30":              nil,
		"X-RateLimit-Remaining-Day: 9 | X-RateLimit-Remaining-Minute: 2": {{Period: 24 * time.Hour, Remaining: 9}, {Period: time.Minute, Remaining: 2}},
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

func TestReadError(t *testing.T) {
	wrap := func(err error) error {
		return &url.Error{Op: "Get", URL: "https://api.example.com/?key=hunter2", Err: err}
	}
	for _, c := range []struct {
		err    error
		sent   bool
		reason string
	}{
		{wrap(errors.New("connection refused")), false, "the request was not sent: connection refused"},
		{wrap(wrap(io.EOF)), true, "no reply after the request was sent: EOF"},
		{wrap(context.DeadlineExceeded), true, "no reply after the request was sent: timed out"},
		{fmt.Errorf("cannot get a token: %w", context.DeadlineExceeded), false, "the request was not sent: cannot get a token: timed out"},
	} {
		want := Verdict{Outcome: Retry, Fault: Outage, Unknown: c.sent, Reason: c.reason}
		if got := ReadError(c.err, c.sent); !reflect.DeepEqual(got, want) {
			t.Errorf("got %+v, want %+v", got, want)
		}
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

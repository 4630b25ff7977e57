package reply

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"testing"
	"time"
)

func meaningOf(v Verdict) meaning {
	return meaning{outcome: v.Outcome, effect: v.Effect, fault: v.Fault}
}

func field(t testing.TB, path string) Source {
	t.Helper()
	f, err := ParseField(path)
	if err != nil {
		t.Fatal(err)
	}
	return Source{Field: f}
}

func TestStatuses(t *testing.T) {
	for _, c := range []struct {
		statuses []int
		want     meaning
		scope    Scope
	}{
		{[]int{200, 201, 204, 299, 304}, meaning{outcome: OK, effect: Done, fault: JobFault}, Key},
		{[]int{429}, meaning{outcome: Throttled, effect: NotDone, fault: JobFault}, Key},
		{[]int{408, 421, 501, 503, 521, 522, 529}, meaning{outcome: Retry, effect: NotDone, fault: Outage}, Key},
		{[]int{499, 500, 502, 504, 520, 524, 599}, meaning{outcome: Retry, effect: Unknown, fault: Outage}, Key},
		{[]int{425}, meaning{outcome: Retry, effect: NotDone, fault: JobFault}, Key},
		{[]int{401}, meaning{outcome: Fail, effect: NotDone, fault: Credentials}, Key},
		{[]int{402}, meaning{outcome: Fail, effect: NotDone, fault: NoCredit}, API},
		{[]int{407, 511}, meaning{outcome: Retry, effect: NotDone, fault: Blocked}, API},
		{[]int{302, 303}, meaning{outcome: Fail, effect: Unknown, fault: JobFault}, Key},
		{[]int{101, 301, 307, 400, 403, 404, 409, 422, 423, 999}, meaning{outcome: Fail, effect: NotDone, fault: JobFault}, Key},
	} {
		for _, status := range c.statuses {
			if v := read(status); meaningOf(v) != c.want || v.Scope != c.scope || v.HasWait {
				t.Errorf("%d: %+v", status, v)
			}
			if v := new(Rules).Read(Response{Status: status, Request: Request{Method: http.MethodGet}}, now); v.Effect == Unknown {
				t.Errorf("a GET is in doubt after a %d", status)
			}
		}
	}
}

func TestAConflictIsNoRefusalWhereItMayPass(t *testing.T) {
	for _, status := range []int{http.StatusConflict, http.StatusLocked} {
		repeat := Response{Status: status, Request: Request{Method: http.MethodPost, MaybeDelivered: true}}
		if v := new(Rules).Read(repeat, now); meaningOf(v) != inProgress {
			t.Errorf("%d for a repeated write: %+v", status, v)
		}
		for wait, want := range map[string]meaning{"Retry-After: 0": conflict, "Retry-After-Ms: 20": conflict, "Retry-After: -1": refused} {
			if v := read(status, wait); meaningOf(v) != want {
				t.Errorf("%d with %s: %+v", status, wait, v)
			}
		}
	}
	if v := read(403, "cf-mitigated: challenge"); meaningOf(v) != blocked {
		t.Errorf("a firewall's challenge: %+v", v)
	}
}

func TestARuleChangesTheEffectOnlyByTheAPIsWord(t *testing.T) {
	status := func(n int) Match { return Match{Statuses: []StatusRange{{n, n}}} }
	named := Match{Tests: []Test{{Source: field(t, "code"), Patterns: []string{"invalid"}}}}
	for name, c := range map[string]struct {
		rule   Case
		status int
		want   meaning
	}{
		"giving up on a 504":        {Case{When: status(504), Outcome: Fail}, 504, unclear},
		"an error named in a 500":   {Case{When: named, Outcome: Fail}, 500, refused},
		"an error named in a 200":   {Case{When: named, Outcome: Retry}, 200, conflict},
		"a 500 that saves nothing":  {Case{When: status(500), Effect: new(NotDone)}, 500, unavailable},
		"a 400 that saves a part":   {Case{When: status(400), Effect: new(Unknown)}, 400, unclear},
		"a 504 that is a throttle":  {Case{When: status(504), Outcome: Throttled}, 504, throttled},
		"a 409 that means it is so": {Case{When: status(409), Outcome: OK}, 409, done},
		"an exception":              {Case{When: status(409), Unless: &named, Outcome: OK}, 409, refused},
		"another method":            {Case{When: Match{Methods: []string{"PUT"}}, Outcome: OK}, 409, refused},
	} {
		rules := Rules{Cases: []Case{c.rule}}
		resp := Response{Status: c.status, Body: []byte(`{"code": "invalid"}`), Request: Request{Method: http.MethodPost}}
		if v := rules.Read(resp, now); meaningOf(v) != c.want {
			t.Errorf("%s: %+v", name, v)
		}
	}
}

func TestABodyThatIsNotWhole(t *testing.T) {
	inBody := Rules{Cases: []Case{{When: Match{Tests: []Test{{Source: field(t, "ok"), Patterns: []string{"false"}}}}, Outcome: Fail}}}
	unlessOK := Rules{Cases: []Case{{Unless: &Match{Tests: []Test{{Source: field(t, "ok"), Patterns: []string{"true"}}}}, Outcome: Fail}}}
	for _, c := range []struct {
		method string
		status int
		damage Damage
		rules  Rules
		want   meaning
	}{
		{"POST", 201, Undecodable, Rules{}, done},
		{"POST", 200, Undecodable, Rules{}, done},
		{"POST", 201, BrokenOff, Rules{}, done},
		{"POST", 200, BrokenOff, Rules{}, lost},
		{"POST", 201, BrokenOff, inBody, unclear},
		{"POST", 200, BrokenOff, unlessOK, lost},
		{"POST", 201, Undecodable, unlessOK, unclear},
		{"POST", 200, Undecodable, inBody, unclear},
		{"GET", 200, BrokenOff, Rules{}, unavailable},
		{"GET", 200, Undecodable, Rules{}, unavailable},
		{"GET", 200, TooLong, inBody, done},
		{"POST", 200, TooLong, Rules{}, done},
		{"POST", 200, TooLong, inBody, unclear},
		{"POST", 422, BrokenOff, Rules{}, refused},
		{"POST", 403, BrokenOff, inBody, unavailable},
		{"POST", 429, BrokenOff, inBody, throttled},
	} {
		v := c.rules.Read(Response{Status: c.status, Damage: c.damage, Request: Request{Method: c.method}}, now)
		if meaningOf(v) != c.want {
			t.Errorf("%s, %d, %v, with %d rules: %+v", c.method, c.status, c.damage, len(c.rules.Cases), v)
		}
	}
}

func TestRedirectsNeverDropOrRepeatAWrite(t *testing.T) {
	found := Match{Statuses: []StatusRange{{302, 302}}}
	for _, c := range []struct {
		method string
		status int
		rule   Case
		want   Redirect
		effect Effect
	}{
		{"GET", 302, Case{}, Resend, NotDone},
		{"GET", 303, Case{}, Fetch, NotDone},
		{"POST", 301, Case{}, Resend, NotDone},
		{"DELETE", 308, Case{}, Resend, NotDone},
		{"POST", 303, Case{}, Fetch, Unknown},
		{"POST", 302, Case{}, NoRedirect, Unknown},
		{"DELETE", 302, Case{}, NoRedirect, Unknown},
		{"POST", 302, Case{When: found, Outcome: OK}, Fetch, Unknown},
		{"POST", 302, Case{When: found, Effect: new(NotDone)}, Resend, NotDone},
		{"GET", 302, Case{When: found, Fault: new(Credentials)}, NoRedirect, NotDone},
	} {
		rules := Rules{Cases: []Case{c.rule}}
		v := rules.Read(Response{Status: c.status, MayFollow: true, Request: Request{Method: c.method}}, now)
		if v.Redirect != c.want || v.Effect != c.effect || (v.Outcome == OK) != (c.want != NoRedirect) {
			t.Errorf("%s, %d, %+v: %+v", c.method, c.status, c.rule, v)
		}
	}
}

func TestStreams(t *testing.T) {
	for stream, want := range map[string]meaning{
		"data: {\"text\": \"event: error\"}\n\ndata: [DONE]\n\n":        done,
		"data: {\"error\": null}\n\n":                                   done,
		"data: {\"error\": \"a row's own\"}\n\ndata: {\"rows\": 2}\n\n": lost,
		"":                             lost,
		": event: error\ndata: {}\n\n": done,
		"data: {}\n\nevent: error\ndata: overloaded\n\nevent: done\n\n":         lost,
		"data: {}\r\n\r\nevent:error\r\ndata:{}":                                lost,
		"data: {}\n\ndata: {\"error\":\ndata: {\"code\": 5}}\n\ndata: [DONE]\n": lost,
		"data: {}\n\n{\n  \"error\": {\"code\": 503}\n}\n":                      lost,
	} {
		resp := respond(200, "Content-Type: Text/Event-Stream; charset=utf-8")
		resp.Body = []byte(stream)
		if v := new(Rules).Read(resp, now); meaningOf(v) != want {
			t.Errorf("%q: %+v", stream, v)
		}
	}
}

func TestWhatAStreamIsAboutIsNoFailure(t *testing.T) {
	for _, c := range []struct {
		method, contentType, body string
		want                      Outcome
	}{
		{"GET", "text/event-stream", "data: {\"error\": \"a row's own\"}\n\ndata: {}\n\n", OK},
		{"GET", "text/event-stream", "data: {}\n\ndata: {\"error\": \"broke off\"}\n\n", Retry},
		{"GET", "application/x-ndjson", "{}\n{\"error\": \"a row's own\"}\n", OK},
		{"POST", "text/event-stream", "event: tool_result\ndata: {\"error\": \"no file\"}\n\nevent: done\ndata: {}\n\n", OK},
		{"POST", "text/event-stream", "event: failed\ndata: {\"error\": \"no\"}\n\nevent: done\ndata: {}\n\n", Retry},
		{"POST", "application/x-ndjson", "{}\n{\"id\": 2, \"error\": \"a row's own\"}\n", OK},
		{"POST", "application/x-ndjson", "{}\n{\"error\": \"broke off\"}\n", Retry},
	} {
		resp := respond(200, "Content-Type: "+c.contentType)
		resp.Body = []byte(c.body)
		resp.Request.Method = c.method
		if v := new(Rules).Read(resp, now); v.Outcome != c.want {
			t.Errorf("%+v: %+v", c, v)
		}
	}
}

func TestErrorsInA201FailOnlyAKnownMutation(t *testing.T) {
	for request, want := range map[string]meaning{`{"query": "mutation { a }"}`: refused, `{"name": "Ann"}`: done} {
		created := respond(http.StatusCreated)
		created.Request = Request{Method: http.MethodPost, Body: []byte(request)}
		created.Body = []byte(`{"errors": [{"message": "bad"}]}`)
		if v := new(Rules).Read(created, now); meaningOf(v) != want {
			t.Errorf("%s: %+v", request, v)
		}
	}
}

func TestAStreamThatIsOnlyAcceptedMayBeEmpty(t *testing.T) {
	for _, status := range []int{http.StatusAccepted, http.StatusNoContent} {
		if v := read(status, "Content-Type: text/event-stream"); meaningOf(v) != done {
			t.Errorf("%d: %+v", status, v)
		}
	}
	failed := respond(http.StatusCreated, "Content-Type: text/event-stream")
	failed.Body = []byte("event: error\n\n")
	if v := new(Rules).Read(failed, now); meaningOf(v) != lost {
		t.Errorf("one that is not, and ends in an error: %+v", v)
	}
}

func TestA403ForAQuotaIsNotTheJobsFault(t *testing.T) {
	if v := read(403, "Retry-After: 30"); meaningOf(v) != throttled || v.Wait != 30*time.Second {
		t.Errorf("with a wait: %+v", v)
	}
	if v := read(403, "X-RateLimit-Remaining: 0", "X-RateLimit-Reset: 30"); meaningOf(v) != noCredit || v.Wait != 30*time.Second || v.Scope != Key {
		t.Errorf("with nothing left: %+v", v)
	}
	if v := read(403, "X-RateLimit-Remaining: 9", "Retry-After: 0"); meaningOf(v) != refused {
		t.Errorf("with some left: %+v", v)
	}
}

func TestReadError(t *testing.T) {
	wrap := func(err error) error {
		return &url.Error{Op: "Get", URL: "https://api.example.com/?key=hunter2", Err: err}
	}
	for _, c := range []struct {
		err    error
		sent   bool
		want   meaning
		reason string
	}{
		{wrap(errors.New("connection refused")), false, unavailable, "the request was not sent: connection refused"},
		{wrap(wrap(io.EOF)), true, lost, "no reply after the request was sent: EOF"},
		{wrap(context.DeadlineExceeded), true, lost, "no reply after the request was sent: timed out"},
		{fmt.Errorf("cannot get a token: %w", context.DeadlineExceeded), false, unavailable, "the request was not sent: cannot get a token: timed out"},
		{ErrBlocked, false, blocked, "the request was not sent: the proxy refused"},
		{ErrUnprocessed, true, unavailable, "the server did not take up the request"},
		{ErrLocal, true, meaning{outcome: Retry, effect: Unknown, fault: Local}, "no reply after the request was sent: this machine's fault"},
	} {
		if v := ReadError(c.err, c.sent); meaningOf(v) != c.want || v.Reason != c.reason {
			t.Errorf("%v: got %+v, want %+v and %q", c.err, v, c.want, c.reason)
		}
	}
}

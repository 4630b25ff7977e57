package sim

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"io"
	"net/http"
	"net/url"
	"path"
	"strings"
	"sync"
	"time"

	"github.com/sluice/sluice/internal/job"
	"github.com/sluice/sluice/internal/testkit/fault"
	"github.com/sluice/sluice/internal/upstream"
)

// maxTransit bounds a request's way to the API, and a reply's way back.
const maxTransit = 20 * time.Millisecond

var errReset = errors.New("connection reset by peer")

// A Call is one request for a job, as the API saw it.
type Call struct {
	job.Ref
	Method string
	URL    *url.URL
	Header http.Header
	// Try counts the job's calls from 1, and Dice is this call's own luck.
	Try  int
	Dice fault.Dice
	// At is when it arrived. The API worked on it until End.
	At, End time.Time
	// Costs are the declared ones, and Actual those that the answer states.
	Costs, Actual map[string]int64
	Status        int
	// Made says that the API did what the job asked, whatever it then answered.
	Made bool
	// Streamed says that the answer was a stream of events.
	Streamed bool
	// Unanswered says that the caller never got the answer.
	Unanswered bool

	caller *fault.Process
	// state is the job's, in the table, when the call arrived.
	state job.State
}

// An Answer is what the API does with a call.
type Answer struct {
	// Status is 200 and Latency 300 ms, unless set.
	Status  int
	Latency time.Duration
	Header  map[string]string
	Body    string
	// Drop closes the connection instead of answering.
	Drop bool
	// The API does what a job asks if it answers 2xx, unless it is Declined, and
	// with any other status only if it is MadeAnyway.
	Declined, MadeAnyway bool
}

// An API is the world outside AWS: the API itself, its token endpoint at any
// path that ends in /token, and a webhook at any that ends in /hook.
type API struct {
	Tokens *Tokens
	stack  *Stack

	mu        sync.Mutex
	answer    func(*Call) Answer
	handshake time.Duration
	down      span
	hookDown  span
	calls     []*Call
	byJob     map[string][]*Call
	// refusedConnections have no job that the API could know of.
	refusedConnections int
	announced          map[string][]string
}

func newAPI(s *Stack) *API {
	return &API{
		stack: s, Tokens: newTokens(), byJob: map[string][]*Call{}, announced: map[string][]string{},
		answer: func(*Call) Answer { return Answer{} },
	}
}

func (a *API) set(change func()) {
	a.mu.Lock()
	defer a.mu.Unlock()
	change()
}

// Answer sets how calls are answered. It is asked about one call at a time, as it arrives.
func (a *API) Answer(answer func(*Call) Answer) { a.set(func() { a.answer = answer }) }

// Handshake sets the longest that connecting takes.
func (a *API) Handshake(d time.Duration) { a.set(func() { a.handshake = d }) }

// Outage refuses connections for a while.
func (a *API) Outage(d time.Duration) { a.set(func() { a.down = span{time.Now(), time.Now().Add(d)} }) }

// HookOutage makes the webhook fail for a while.
func (a *API) HookOutage(d time.Duration) {
	a.set(func() { a.hookDown = span{time.Now(), time.Now().Add(d)} })
}

func (s span) holds(t time.Time) bool { return !t.Before(s.from) && t.Before(s.until) }

// Calls returns the calls so far, in order of arrival.
func (a *API) Calls() (calls []Call) {
	a.set(func() { calls = copies(a.calls) })
	return calls
}

// CallsFor returns one job's calls.
func (a *API) CallsFor(id string) (calls []Call) {
	a.set(func() { calls = copies(a.byJob[id]) })
	return calls
}

func copies(calls []*Call) []Call {
	all := make([]Call, len(calls))
	for i, c := range calls {
		all[i] = *c
	}
	return all
}

// secret stands in for SSM, in which every parameter exists.
func (a *API) secret(_ context.Context, name string) (string, error) {
	return planted + strings.ReplaceAll(name, "/", "-"), nil
}

func (a *API) connector(p *fault.Process) func(context.Context, *url.URL) (upstream.Conn, error) {
	return func(ctx context.Context, _ *url.URL) (upstream.Conn, error) {
		var handshake time.Duration
		var down bool
		a.set(func() {
			handshake = a.handshake
			down = a.down.holds(time.Now())
			if down {
				a.refusedConnections++
			}
		})
		if down {
			return nil, errors.New("connection refused")
		}
		if handshake > 0 {
			_ = p.Sleep(ctx, a.luck(p).Between("handshake", 0, handshake)) // reported below
		}
		return connection{a, p}, p.Err(ctx)
	}
}

func (a *API) luck(p *fault.Process) fault.Dice {
	return a.stack.World.Dice(p.Name()).WithInt(time.Now().UnixNano())
}

type connection struct {
	api    *API
	caller *fault.Process
}

func (connection) Close() error { return nil }

// RoundTrip carries a request. Once written, it arrives whatever becomes of its caller.
func (c connection) RoundTrip(req *http.Request) (*http.Response, error) {
	if err := c.caller.Err(req.Context()); err != nil {
		return nil, errors.Join(upstream.ErrNotSent, err)
	}
	var body []byte
	if req.Body != nil {
		body, _ = io.ReadAll(req.Body) // it is in memory
	}
	dice := c.api.luck(c.caller).With(req.URL.Path)
	time.Sleep(dice.Between("there", time.Millisecond, maxTransit))
	answer, call := c.api.arrive(c.caller, req, body)
	err := c.caller.Sleep(req.Context(), answer.Latency+dice.Between("back", time.Millisecond, maxTransit))
	if err == nil && answer.Drop {
		err = errReset
	}
	if err != nil {
		c.api.set(func() { call.Unanswered = true })
		return nil, err
	}
	resp := &http.Response{
		StatusCode: answer.Status, Header: http.Header{"Content-Type": {"application/json"}}, Request: req,
		Body: io.NopCloser(strings.NewReader(answer.Body)), ContentLength: int64(len(answer.Body)),
	}
	for name, value := range answer.Header {
		resp.Header.Set(name, value)
	}
	return resp, nil
}

func (a *API) arrive(p *fault.Process, req *http.Request, body []byte) (Answer, *Call) {
	id := path.Base(req.URL.Path)
	c := &Call{Ref: job.Ref{ID: id}, Method: req.Method, URL: req.URL, Header: req.Header, At: time.Now(), caller: p}
	switch id {
	case "token":
		return a.Tokens.grant(p, body), c
	case "hook":
		return a.hear(body), c
	}
	j := a.stack.submission(id)
	api := a.stack.Config().APIs[j.API]
	c.Ref = j.Ref()
	c.state = a.stack.record(j).State
	a.mu.Lock()
	defer a.mu.Unlock()
	c.Try = len(a.byJob[id]) + 1
	c.Dice = a.stack.World.Dice(id).WithInt(int64(c.Try))
	answer := Answer{Status: http.StatusUnauthorized, Latency: 10 * time.Millisecond}
	if api != nil {
		c.Costs = api.Costs(&j.Job)
	}
	if a.Tokens.admits(req.Header.Get("Authorization")) {
		answer = a.answer(c)
	}
	answer.Status, answer.Latency = cmp.Or(answer.Status, http.StatusOK), cmp.Or(answer.Latency, 300*time.Millisecond)
	answer.Body = cmp.Or(answer.Body, `{"number":42}`)
	c.Status, c.End = answer.Status, c.At.Add(answer.Latency)
	if api != nil && c.Costs != nil {
		c.Actual = api.Actual([]byte(answer.Body))
	}
	c.Streamed = answer.Header["Content-Type"] == "text/event-stream"
	c.Made = req.Method == j.Method && (answer.MadeAnyway || (answer.Status/100 == 2 && !answer.Declined))
	a.calls = append(a.calls, c)
	a.byJob[id] = append(a.byJob[id], c)
	return answer, c
}

func (a *API) hear(body []byte) Answer {
	a.mu.Lock()
	defer a.mu.Unlock()
	var result job.Result
	if a.hookDown.holds(time.Now()) || json.Unmarshal(body, &result) != nil {
		return Answer{Status: http.StatusServiceUnavailable}
	}
	a.announced[result.ID] = append(a.announced[result.ID], string(body))
	return Answer{Status: http.StatusNoContent}
}

// Package apitest runs the HTTP API on a real engine, for the tests of whatever
// uses it. Until [Site.Listen] it opens no socket, so it works in virtual time.
package apitest

import (
	"cmp"
	"context"
	"errors"
	"net/http"
	"net/http/httptest"
	"net/url"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/sluice/sluice/internal/cli/datadir"
	"github.com/sluice/sluice/internal/cli/strictapi"
	"github.com/sluice/sluice/internal/config"
	"github.com/sluice/sluice/internal/embedded"
	"github.com/sluice/sluice/internal/engine"
	"github.com/sluice/sluice/internal/httpapi"
	"github.com/sluice/sluice/internal/job"
	"github.com/sluice/sluice/internal/queue"
	"github.com/sluice/sluice/internal/upstream"
)

// Roomy is a configuration whose limit no test reaches.
const Roomy = "apis:\n  books: {url: 'https://books.test', limits: [10000/second]}\n"

// Options describe a site. All are optional.
type Options struct {
	// Config is the text of sluice.yaml. Every API's calls go to the Provider.
	Config   string
	Provider strictapi.Options
	Token    string
	// Bucket keeps large bodies, and offers links to them.
	Bucket *Bucket
	// Adjust may change the engine's options, after all the others have been set.
	Adjust func(*engine.Options)
}

// A Site is an engine, its HTTP API and the provider that it calls.
type Site struct {
	http.Handler
	Engine   *engine.Engine
	Provider *strictapi.API
	// QueueFails, if set, says which messages the queue fails to take.
	QueueFails atomic.Pointer[func(message string) bool]

	t         testing.TB
	mu        sync.Mutex
	announced []Announcement
}

// An Announcement is a result, and the targets or the task that it went to.
type Announcement struct {
	Targets   []string
	TaskToken string
	Result    job.Result
}

// New returns a site whose jobs stay queued until [Site.Run].
func New(t testing.TB, o Options) *Site {
	t.Helper()
	must := func(err error) {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
	}
	c, err := config.Parse("sluice.yaml", []byte(cmp.Or(o.Config, Roomy)))
	must(err)
	store, err := embedded.Open(t.Context(), t.TempDir(), func() {})
	must(err)
	t.Cleanup(func() { must(store.Close()) })
	opts, err := datadir.Options(store, datadir.Served)
	must(err)

	s := &Site{t: t, Provider: strictapi.New(o.Provider)}
	opts.Config = c
	opts.Announcer = (*announcer)(s)
	opts.Queue = failingQueue{opts.Queue, s}
	opts.DLQ = failingQueue{opts.DLQ, s}
	opts.Upstream = upstream.New(upstream.Options{
		Connect: func(context.Context, *url.URL) (upstream.Conn, error) { return handlerConn{s.Provider}, nil },
	})
	t.Cleanup(func() { opts.Upstream.Close() })
	api := httpapi.Options{Token: o.Token}
	if o.Bucket != nil {
		opts.Blobs = o.Bucket
		api.Links = o.Bucket
	}

	if o.Adjust != nil {
		o.Adjust(&opts)
	}
	s.Engine, err = engine.New(opts)
	must(err)
	s.Handler = httpapi.New(s.Engine, api)
	return s
}

// Run makes the calls of queued jobs until the test ends.
func (s *Site) Run() *Site {
	var running sync.WaitGroup
	running.Go(func() { s.Engine.Run(s.t.Context()) })
	s.t.Cleanup(running.Wait)
	return s
}

// Listen serves the API on loopback, and returns its URL.
func (s *Site) Listen() string {
	server := httptest.NewServer(s)
	s.t.Cleanup(server.Close)
	return server.URL
}

// Do makes a request. headers are names and values in turn.
func (s *Site) Do(method, target, body string, headers ...string) *httptest.ResponseRecorder {
	r := httptest.NewRequest(method, target, strings.NewReader(body))
	w := httptest.NewRecorder()
	for pair := range slices.Chunk(headers, 2) {
		r.Header.Set(pair[0], pair[1])
	}
	s.ServeHTTP(w, r)
	return w
}

// Drain empties a queue, and returns what was in it.
func (s *Site) Drain(q queue.Queue) []queue.Message {
	s.t.Helper()
	messages, err := q.Receive(s.t.Context(), 1<<16, time.Hour, 0)
	if err != nil {
		s.t.Fatal(err)
	}
	return messages
}

// Announced returns the announcements so far.
func (s *Site) Announced() []Announcement {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.Clone(s.announced)
}

type announcer Site

func (a *announcer) Announce(_ context.Context, targets []string, token string, result job.Result, _, _ string) error {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.announced = append(a.announced, Announcement{Targets: targets, TaskToken: token, Result: result})
	return nil
}

// ErrQueueDown is what a failing queue says, and no caller should see.
var ErrQueueDown = errors.New("the queue at 10.1.2.3 is down")

type failingQueue struct {
	queue.Queue
	site *Site
}

func (q failingQueue) Send(ctx context.Context, messages []queue.Outgoing) error {
	fails := q.site.QueueFails.Load()
	for _, m := range messages {
		if fails != nil && (*fails)(string(m.Body)) {
			return ErrQueueDown
		}
	}
	return q.Queue.Send(ctx, messages)
}

// A handlerConn is a connection to a handler in this process.
type handlerConn struct{ http.Handler }

func (c handlerConn) RoundTrip(r *http.Request) (*http.Response, error) {
	r = r.Clone(r.Context())
	w := httptest.NewRecorder()
	if r.Body == nil {
		r.Body = http.NoBody
	}
	c.ServeHTTP(w, r)
	return w.Result(), nil
}

func (handlerConn) Close() error { return nil }

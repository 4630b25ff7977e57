// Package upstream makes exactly one HTTP request for each permit.
//
// An [http.Client] follows redirects, and its Transport silently sends a
// request again when a reused connection fails. Either would be a second call
// on one permit, so this package holds its connections itself.
package upstream

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"sync"
	"time"

	lru "github.com/hashicorp/golang-lru/v2"
	"golang.org/x/sync/semaphore"

	"github.com/sluice/sluice/internal/config"
	"github.com/sluice/sluice/internal/job"
	"github.com/sluice/sluice/internal/secret"
	"github.com/sluice/sluice/internal/upstream/credential"
)

var (
	// ErrCredentials matches a missing secret or a refused token request.
	ErrCredentials = credential.ErrRefused
	// ErrUnavailable matches an outage of Sluice's own stores, or a refresh in
	// progress elsewhere. The job just waits.
	ErrUnavailable = credential.ErrUnavailable
	// ErrBadJob matches a job that no request can be made of, now or later.
	ErrBadJob = errors.New("the job cannot be sent")
	// ErrNotSent matches the error of a [Conn] that wrote nothing.
	ErrNotSent = errors.New("the connection closed before the request was sent")
)

// A Conn is a connection that is ready for one request. Close is called once,
// whether or not RoundTrip was.
type Conn interface {
	http.RoundTripper
	io.Closer
}

// Options are what a Client works with. Each has a default.
type Options struct {
	// Secrets defaults to a resolver of the environment alone.
	Secrets *secret.Resolver
	// Values defaults to memory.
	Values credential.ValueStore
	Now    func() time.Time
	// Connect opens connections to APIs and token endpoints. It is given only a
	// scheme and a host. Nil means the network.
	Connect func(ctx context.Context, u *url.URL) (Conn, error)
}

// A Client makes calls. It is safe for concurrent use.
type Client struct {
	credentials *credential.Provider
	pool        *pool
	connect     connector
	now         func() time.Time
	// loaded counts the bytes of the large replies that are in memory.
	loaded *semaphore.Weighted
	// renewals counts the free tries of jobs that were answered 401.
	renewals *lru.Cache[job.Ref, int]
}

// New returns a Client, which must be closed.
func New(o Options) *Client {
	if o.Now == nil {
		o.Now = time.Now
	}
	if o.Secrets == nil {
		o.Secrets = secret.NewResolver(nil, o.Now)
	}
	if o.Values == nil {
		o.Values = new(credential.MemoryValues)
	}
	c := &Client{pool: newPool(o.Now), connect: o.Connect, now: o.Now, loaded: semaphore.NewWeighted(maxLoaded)}
	if c.connect == nil {
		c.connect = c.pool.connect
	}
	c.credentials = credential.New(credential.Options{Secrets: o.Secrets, Values: o.Values, Now: o.Now, Transport: c.connect})
	c.renewals, _ = lru.New[job.Ref, int](maxRenewedJobs) // fails only for a size below 1
	return c
}

// Close waits for token refreshes under way, and closes idle connections. Call
// it after the last Prepare and Send have returned.
func (c *Client) Close() {
	c.credentials.Close()
	c.pool.close()
}

// A Hop is a redirect to follow. It holds no secret, so it may be stored.
type Hop struct {
	Method, URL string
	KeepBody    bool
}

// A Call is one request to make for a job.
type Call struct {
	API            *config.API
	Job            *job.Job
	IdempotencyKey string
	// Hop, unless nil, replaces the job's method and URL.
	Hop         *Hop
	Traceparent string
	// MaybeDelivered says that an earlier call for the job has an unknown outcome.
	MaybeDelivered bool
}

// Prepare does the slow work that must not eat into a permit's life: it gets
// credentials and a connection, within the API's timeout. If it fails, nothing
// was sent. Its error matches [ErrCredentials], [ErrUnavailable] or
// [ErrBadJob], or else says that the API or its token endpoint is out of reach.
//
// The caller must Send or Abandon the exchange.
func (c *Client) Prepare(ctx context.Context, call Call) (*Exchange, error) {
	req, err := newRequest(call)
	if err != nil {
		return nil, fmt.Errorf("%w: %w", ErrBadJob, err)
	}
	due := c.newDeadline(call.API.Timeout)
	ctx, cancel := context.WithTimeout(ctx, call.API.Timeout)
	defer cancel()
	asked := c.now()
	get := c.credentials.Get
	if c.renewals.Contains(call.Job.Ref()) {
		get = c.credentials.GetAfterRefusal
	}
	set, err := get(ctx, call.API, call.Job.Key)
	credentialWait := c.now().Sub(asked)
	if errors.Is(err, secret.ErrKey) {
		return nil, fmt.Errorf("%w: %w", ErrBadJob, err)
	} else if err != nil {
		return nil, err
	}
	if err := applyHeaders(req, call, set); err != nil {
		c.credentials.Release(context.WithoutCancel(ctx), set)
		return nil, fmt.Errorf("%w: %w", ErrBadJob, err)
	}
	conn, err := c.connect.to(ctx, req.URL)
	if err != nil {
		if due.overslept() {
			err = errSuspended
		}
		c.credentials.Release(context.WithoutCancel(ctx), set)
		return nil, set.Secrets.Error(blameLocal(err))
	}
	return &Exchange{CredentialWait: credentialWait, client: c, call: call, set: set, req: req, conn: withSpellings(conn, req, call)}, nil
}

type connector func(ctx context.Context, u *url.URL) (Conn, error)

func (connect connector) to(ctx context.Context, u *url.URL) (Conn, error) {
	conn, err := connect(ctx, &url.URL{Scheme: u.Scheme, Host: u.Host})
	if err != nil {
		return nil, fmt.Errorf("cannot connect to %s: %w", u.Host, err)
	}
	return conn, nil
}

// RoundTrip makes a token request, which must not be repeated either.
func (connect connector) RoundTrip(req *http.Request) (*http.Response, error) {
	conn, err := connect.to(req.Context(), req.URL)
	if err != nil {
		return nil, err
	}
	req = req.Clone(req.Context())
	setDefault(req.Header, "User-Agent", userAgent)
	req.Header.Set("Accept", "application/json")
	resp, err := conn.RoundTrip(req)
	if err != nil {
		conn.Close()
		return nil, err
	}
	if resp.Body == nil {
		resp.Body = http.NoBody
	}
	body := resp.Body
	resp.Body = closer{body, sync.OnceValue(func() error { return errors.Join(body.Close(), conn.Close()) })}
	return resp, nil
}

type closer struct {
	io.Reader
	close func() error
}

func (c closer) Close() error { return c.close() }

// Package client submits jobs to Sluice and reads their results. It works with a
// deployed stack's Function URL and with "sluice serve".
//
// A request that fails for a passing reason is repeated for about ten seconds,
// which never makes a second job. Large jobs and results arrive whole.
package client

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"

	"github.com/aws/aws-sdk-go-v2/aws"

	"github.com/sluice/sluice/internal/remote"
)

// Options say how a [Client] makes its requests. The zero value suits a server
// on this machine.
type Options struct {
	// Token is the bearer token of "sluice serve".
	Token string
	// Credentials sign requests to a Function URL. Their role needs the stack's
	// sender policy.
	Credentials aws.CredentialsProvider
	// Region is needed only to sign for a URL that does not name it.
	Region string
	// HTTPClient defaults to one that uses [http.DefaultTransport].
	HTTPClient *http.Client
}

// A Client is safe for concurrent use.
type Client struct{ remote *remote.Client }

// New returns a client of the API at url. It makes no request.
func New(url string, o Options) (*Client, error) {
	r, err := remote.New(url, remote.Options{
		Token:       o.Token,
		Credentials: o.Credentials,
		Region:      o.Region,
		HTTP:        o.HTTPClient,
	})
	if err != nil {
		return nil, publicError(err)
	}
	return &Client{remote: r}, nil
}

// An Error is a refusal by the server. Status is 400 for a bad job, 404 for an
// unknown one, 409 for a conflict and 413 for what is too large.
type Error struct {
	Status int
	// Field names what is at fault, if one thing is: "[2].path" is the path of
	// the third job.
	Field   string
	Message string
}

func (e *Error) Error() string {
	return fmt.Sprintf("sluice: %d %s: %s", e.Status, http.StatusText(e.Status), e.Message)
}

// publicError turns a refusal into an [*Error]. A refusal that is wrapped is left so,
// because it came with the context's error, which the caller must be able to match.
func publicError(err error) error {
	if refusal, ok := err.(*remote.Refusal); ok { //nolint:errorlint // see above
		return &Error{Status: refusal.Status, Field: refusal.Field, Message: refusal.Detail}
	}
	return fmt.Errorf("sluice: %w", err)
}

// Submit queues up to 1,000 jobs, and returns their references in order. If one
// job is refused, none is queued.
//
// After any other error, some of the jobs may have been queued. Submitting a job again
// is safe only if it has an ID, so give one to each job that you might submit again.
func (c *Client) Submit(ctx context.Context, jobs ...Job) ([]Ref, error) {
	batch, err := encodeJobs(jobs)
	if err != nil {
		return nil, publicError(err)
	}
	answer, err := c.remote.Submit(ctx, batch, nil)
	if err != nil {
		return nil, publicError(err)
	}
	var refs []Ref
	err = json.Unmarshal(answer, &refs)
	if err != nil || len(refs) != len(jobs) {
		return nil, publicError(errors.New("the server's answer does not list the jobs"))
	}
	return refs, nil
}

// Get returns what is known of a job so far.
func (c *Client) Get(ctx context.Context, ref Ref) (*Result, error) {
	return decodeResult(c.remote.Get(ctx, remote.Ref(ref)))
}

// Wait polls until a job has finished or ctx ends. A dead or cancelled job is a
// result, and not an error.
func (c *Client) Wait(ctx context.Context, ref Ref) (*Result, error) {
	return decodeResult(c.remote.Wait(ctx, remote.Ref(ref), nil))
}

// Cancel ends a queued job. It is a conflict if the job is running, or has
// finished in another way.
func (c *Client) Cancel(ctx context.Context, ref Ref) (*Result, error) {
	return decodeResult(c.remote.Cancel(ctx, remote.Ref(ref)))
}

func decodeResult(answer []byte, err error) (*Result, error) {
	if err != nil {
		return nil, publicError(err)
	}
	var result Result
	if err := json.Unmarshal(answer, &result); err != nil {
		return nil, publicError(err)
	}
	return &result, nil
}

// Package remote speaks to Sluice's HTTP API, for package client and the command.
// Jobs and results pass through as JSON, byte for byte.
package remote

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"regexp"
	"strings"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
)

const (
	// maxDirect is the largest body that fits a Lambda's 6 MB once it is escaped.
	maxDirect = 2 << 20
	// A job is polled often at first, and then as rarely as its wait allows.
	firstPoll, usualPoll, rarestPoll = 50 * time.Millisecond, 2 * time.Second, 30 * time.Second
)

// Options say how requests are made and authenticated.
type Options struct {
	Token       string
	Credentials aws.CredentialsProvider
	// Region defaults to the one in a Function URL's host.
	Region string
	HTTP   *http.Client
}

// A Client is safe for concurrent use.
type Client struct {
	base string
	o    Options
}

// A Ref identifies a job.
type Ref struct{ API, Key, ID string }

// A Refusal is an answer other than success.
type Refusal struct {
	Status        int
	Detail, Field string
}

func (r *Refusal) Error() string {
	return fmt.Sprintf("%d %s: %s", r.Status, http.StatusText(r.Status), r.Detail)
}

var regionInHost = regexp.MustCompile(`\.(?:lambda-url|execute-api)\.([a-z0-9-]+)\.`)

// New returns a client of the API at a URL.
func New(base string, o Options) (*Client, error) {
	u, err := url.Parse(base)
	if err != nil || u.Host == "" || (u.Scheme != "http" && u.Scheme != "https") || u.RawQuery != "" || u.Fragment != "" {
		return nil, errors.New("the server's address must be a URL such as http://127.0.0.1:8080")
	}
	m := regionInHost.FindStringSubmatch(u.Host)
	if m != nil && o.Region == "" {
		o.Region = m[1]
	}
	if o.Credentials != nil && o.Token != "" {
		return nil, errors.New("give a token or AWS credentials, not both")
	} else if o.Credentials != nil && o.Region == "" {
		return nil, errors.New("a region is needed to sign requests, and the URL names none")
	}
	var transport http.Client
	if o.HTTP != nil {
		transport = *o.HTTP
	}
	// Go would pass the credentials on to another port or subdomain, and turn a POST into a GET.
	transport.CheckRedirect = func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse }
	o.HTTP = &transport
	return &Client{base: strings.TrimRight(base, "/"), o: o}, nil
}

// Submit posts a job or an array of them. Each must have an id, since the
// request may be repeated.
func (c *Client) Submit(ctx context.Context, jobs []byte, query url.Values) ([]byte, error) {
	params := url.Values{}
	for name := range query {
		params.Set(name, query.Get(name))
	}
	if len(jobs) > maxDirect {
		id, err := c.upload(ctx, jobs)
		if err != nil {
			return nil, err
		}
		if id != "" {
			params.Set("upload", id)
			jobs = nil
		}
	}
	return c.api(ctx, http.MethodPost, "/v1/jobs", params, jobs)
}

// ContentTypes returns what decides the Content-Type of each API's calls.
func (c *Client) ContentTypes(ctx context.Context) ([]byte, error) {
	return c.api(ctx, http.MethodGet, "/v1/content-types", nil, nil)
}

// upload returns no id if the server takes bodies of any size itself.
func (c *Client) upload(ctx context.Context, data []byte) (id string, err error) {
	answer, err := c.api(ctx, http.MethodPost, "/v1/uploads", nil, fmt.Appendf(nil, `{"size":%d}`, len(data)))
	refusal, ok := errors.AsType[*Refusal](err)
	if ok && refusal.Status == http.StatusNotFound {
		return "", nil
	} else if err != nil {
		return "", err
	}
	var place struct{ ID, URL string }
	if err := decode(answer, &place); err != nil {
		return "", err
	}
	_, err = c.persist(ctx, request{method: http.MethodPut, url: place.URL, body: data, presigned: true})
	return place.ID, err
}

// Get returns a job's result so far, whole.
func (c *Client) Get(ctx context.Context, ref Ref) ([]byte, error) {
	return c.job(ctx, http.MethodGet, ref)
}

// Cancel ends a queued job, and returns its result.
func (c *Client) Cancel(ctx context.Context, ref Ref) ([]byte, error) {
	return c.job(ctx, http.MethodDelete, ref)
}

var plainID = regexp.MustCompile(`^[\w-]+$`)

func (c *Client) job(ctx context.Context, method string, ref Ref) ([]byte, error) {
	if ref.ID == "" {
		return nil, errors.New("the job's id is empty")
	}
	segment := ref.ID
	query := url.Values{}
	if !plainID.MatchString(ref.ID) { // gateways differ in how they read an escaped path
		segment = "-"
		query.Set("id", ref.ID)
	}
	for name, value := range map[string]string{"api": ref.API, "key": ref.Key} {
		if value != "" {
			query.Set(name, value)
		}
	}
	return c.api(ctx, method, "/v1/jobs/"+segment, query, nil)
}

// Wait returns a job's result once it has finished. Until then it tells waiting,
// if that is set, what the job waits for.
func (c *Client) Wait(ctx context.Context, ref Ref, waiting func(reason string)) ([]byte, error) {
	for pause := firstPoll; ; pause = min(2*pause, usualPoll) {
		answer, err := c.Get(ctx, ref)
		var result struct {
			State   string
			Waiting struct {
				Reason string
				Until  time.Time
			}
		}
		if err == nil {
			err = decode(answer, &result)
		}
		if err != nil || (result.State != "queued" && result.State != "running") {
			return answer, err
		}
		if waiting != nil {
			waiting(result.Waiting.Reason)
		}
		if err := sleep(ctx, min(max(pause, time.Until(result.Waiting.Until)), rarestPoll)); err != nil {
			return nil, err
		}
	}
}

func (c *Client) api(ctx context.Context, method, path string, query url.Values, body []byte) ([]byte, error) {
	target := strings.TrimSuffix(c.base+path+"?"+strings.ReplaceAll(query.Encode(), "+", "%20"), "?")
	a, err := c.persist(ctx, request{method: method, url: target, body: body})
	if err == nil && a.status == http.StatusSeeOther {
		a, err = c.persist(ctx, request{method: http.MethodGet, url: a.header.Get("Location"), presigned: true})
	}
	return bytes.TrimSpace(a.body), err
}

func decode(answer []byte, v any) error {
	if err := json.Unmarshal(answer, v); err != nil {
		return fmt.Errorf("the server's answer is not Sluice's: %w", err)
	}
	return nil
}

// Package remote is the HTTP client of Sluice's own API, shared by package client and
// the command. Jobs and results pass through as JSON, byte for byte.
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
	// The pause between polls of a job doubles from firstPoll to steadyPoll. If the job is
	// known to wait longer than that, the pause is as long, up to maxPoll.
	firstPoll  = 50 * time.Millisecond
	steadyPoll = 2 * time.Second
	maxPoll    = 30 * time.Second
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
	opts Options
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
	if err != nil || !isBaseURL(u) {
		return nil, errors.New("the server's address must be a URL such as http://127.0.0.1:8080")
	}
	match := regionInHost.FindStringSubmatch(u.Host)
	if match != nil && o.Region == "" {
		o.Region = match[1]
	}
	if o.Credentials != nil && o.Token != "" {
		return nil, errors.New("give a token or AWS credentials, not both")
	}
	if o.Credentials != nil && o.Region == "" {
		return nil, errors.New("a region is needed to sign requests, and the URL names none")
	}

	var httpClient http.Client
	if o.HTTP != nil {
		httpClient = *o.HTTP
	}
	// In following a redirect, net/http would pass the credentials on to another port
	// or subdomain, and turn a POST into a GET.
	httpClient.CheckRedirect = func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse }
	o.HTTP = &httpClient
	return &Client{base: strings.TrimRight(base, "/"), opts: o}, nil
}

func isBaseURL(u *url.URL) bool {
	isHTTP := u.Scheme == "http" || u.Scheme == "https"
	return isHTTP && u.Host != "" && u.RawQuery == "" && u.Fragment == ""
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
	return c.callAPI(ctx, http.MethodPost, "/v1/jobs", params, jobs)
}

// ContentTypes returns what decides the Content-Type of each API's calls.
func (c *Client) ContentTypes(ctx context.Context) ([]byte, error) {
	return c.callAPI(ctx, http.MethodGet, "/v1/content-types", nil, nil)
}

// upload puts data in the stack's bucket, and returns the id by which to submit it.
// It returns no id if the server accepts bodies of any size itself.
func (c *Client) upload(ctx context.Context, data []byte) (id string, err error) {
	size := fmt.Appendf(nil, `{"size":%d}`, len(data))
	answer, err := c.callAPI(ctx, http.MethodPost, "/v1/uploads", nil, size)
	refusal, ok := errors.AsType[*Refusal](err)
	if ok && refusal.Status == http.StatusNotFound {
		return "", nil
	}
	if err != nil {
		return "", err
	}

	var upload struct{ ID, URL string }
	if err := decode(answer, &upload); err != nil {
		return "", err
	}
	_, err = c.doWithRetries(ctx, request{
		method:    http.MethodPut,
		url:       upload.URL,
		body:      data,
		presigned: true,
	})
	return upload.ID, err
}

// Get returns a job's result so far, whole.
func (c *Client) Get(ctx context.Context, ref Ref) ([]byte, error) {
	return c.callJob(ctx, http.MethodGet, ref)
}

// Cancel ends a queued job, and returns its result.
func (c *Client) Cancel(ctx context.Context, ref Ref) ([]byte, error) {
	return c.callJob(ctx, http.MethodDelete, ref)
}

var plainID = regexp.MustCompile(`^[\w-]+$`)

func (c *Client) callJob(ctx context.Context, method string, ref Ref) ([]byte, error) {
	if ref.ID == "" {
		return nil, errors.New("the job's id is empty")
	}
	segment := ref.ID
	query := url.Values{}
	if !plainID.MatchString(ref.ID) { // gateways differ in how they read an escaped path
		segment = "-"
		query.Set("id", ref.ID)
	}
	if ref.API != "" {
		query.Set("api", ref.API)
	}
	if ref.Key != "" {
		query.Set("key", ref.Key)
	}
	return c.callAPI(ctx, method, "/v1/jobs/"+segment, query, nil)
}

// Wait returns a job's result once it has finished. After each poll until then it
// calls waiting, if that is set, with what the job waits for.
func (c *Client) Wait(ctx context.Context, ref Ref, waiting func(reason string)) ([]byte, error) {
	backoff := firstPoll
	for {
		answer, err := c.Get(ctx, ref)
		if err != nil {
			return answer, err
		}
		var result struct {
			State   string
			Waiting struct {
				Reason string
				Until  time.Time
			}
		}
		if err := decode(answer, &result); err != nil {
			return answer, err
		}
		if result.State != "queued" && result.State != "running" {
			return answer, nil
		}

		if waiting != nil {
			waiting(result.Waiting.Reason)
		}
		pause := max(backoff, time.Until(result.Waiting.Until))
		if err := sleep(ctx, min(pause, maxPoll)); err != nil {
			return nil, err
		}
		backoff = min(2*backoff, steadyPoll)
	}
}

// callAPI makes a request to the API and returns the body of its response. A stack
// answers 303 for a result that is too large for Lambda, and the body is then fetched
// from its bucket.
func (c *Client) callAPI(ctx context.Context, method, path string, query url.Values, body []byte) ([]byte, error) {
	target := c.base + path + "?" + strings.ReplaceAll(query.Encode(), "+", "%20")
	target = strings.TrimSuffix(target, "?")
	resp, err := c.doWithRetries(ctx, request{method: method, url: target, body: body})
	if err == nil && resp.status == http.StatusSeeOther {
		link := resp.header.Get("Location")
		resp, err = c.doWithRetries(ctx, request{method: http.MethodGet, url: link, presigned: true})
	}
	return bytes.TrimSpace(resp.body), err
}

func decode(answer []byte, v any) error {
	if err := json.Unmarshal(answer, v); err != nil {
		return fmt.Errorf("the server's answer is not Sluice's: %w", err)
	}
	return nil
}

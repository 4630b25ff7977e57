package admin

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"strings"
	"time"

	"github.com/sluice/sluice/internal/job"
)

const (
	// maxResponse has room for the largest result or listing.
	maxResponse = 128 << 20
	// requestTimeout applies to the actions whose work is bounded. The others take
	// longer the more jobs there are, so they have no timeout.
	requestTimeout = time.Minute
)

// A Client is an [Operator] on a "sluice serve".
type Client struct {
	// URL is the server's address, and Token its token, if it has one.
	URL, Token string
	HTTP       *http.Client
}

// Status implements [Operator].
func (c *Client) Status(ctx context.Context, s Scope) (Status, error) {
	return postWithTimeout[Status](ctx, c, "status", s)
}

// History implements [Operator].
func (c *Client) History(ctx context.Context, s Scope) ([]Sample, error) {
	return postWithTimeout[[]Sample](ctx, c, "history", s)
}

// Plan implements [Operator].
func (c *Client) Plan(ctx context.Context, w Workload) (Plan, error) {
	return postWithTimeout[Plan](ctx, c, "plan", w)
}

// Get implements [Operator].
func (c *Client) Get(ctx context.Context, ref Ref) (job.Result, error) {
	return postWithTimeout[job.Result](ctx, c, "get", ref)
}

// Cancel implements [Operator].
func (c *Client) Cancel(ctx context.Context, ref Ref) (job.Result, error) {
	return postWithTimeout[job.Result](ctx, c, "cancel", ref)
}

// CancelAll implements [Operator].
func (c *Client) CancelAll(ctx context.Context, s CancelAllRequest) (CancelAllResult, error) {
	return post[CancelAllResult](ctx, c, "cancel-all", s)
}

// Pause implements [Operator].
func (c *Client) Pause(ctx context.Context, s Scope) (Changed, error) {
	return postWithTimeout[Changed](ctx, c, "pause", s)
}

// Resume implements [Operator].
func (c *Client) Resume(ctx context.Context, r ResumeRequest) (Changed, error) {
	return post[Changed](ctx, c, "resume", r)
}

// Limits implements [Operator].
func (c *Client) Limits(ctx context.Context, change LimitChange) (Limits, error) {
	return post[Limits](ctx, c, "limits", change)
}

// DeadLetters implements [Operator].
func (c *Client) DeadLetters(ctx context.Context, s DLQFilter) (DeadLetters, error) {
	return post[DeadLetters](ctx, c, "letters", s)
}

// Redrive implements [Operator].
func (c *Client) Redrive(ctx context.Context, s DLQFilter) (Removed, error) {
	return post[Removed](ctx, c, "redrive", s)
}

// Purge implements [Operator].
func (c *Client) Purge(ctx context.Context, s DLQFilter) (Removed, error) {
	return post[Removed](ctx, c, "purge", s)
}

func postWithTimeout[Out any](ctx context.Context, c *Client, action string, in any) (Out, error) {
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	return post[Out](ctx, c, action, in)
}

func post[Out any](ctx context.Context, c *Client, action string, in any) (out Out, err error) {
	body, _ := json.Marshal(in) // plain data
	url := strings.TrimRight(c.URL, "/") + pathPrefix + action
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, url, bytes.NewReader(body))
	if err != nil {
		return out, err
	}
	request.Header.Set("Content-Type", "application/json")
	if c.Token != "" {
		request.Header.Set("Authorization", "Bearer "+c.Token)
	}

	response, err := c.HTTP.Do(request)
	if err != nil {
		return out, fmt.Errorf("%w\nis 'sluice serve' running at that address?", err)
	}
	defer response.Body.Close()

	decoder := json.NewDecoder(io.LimitReader(response.Body, maxResponse))
	if response.StatusCode != http.StatusOK {
		return out, errorOf(response, decoder)
	}
	if err := decoder.Decode(&out); err != nil {
		return out, fmt.Errorf("the answer from %s is not Sluice's: %w", request.URL.Host, err)
	}
	return out, nil
}

// errorOf turns a response that is not a 200 back into an error.
func errorOf(response *http.Response, body *json.Decoder) error {
	var problem struct{ Detail string }
	host := response.Request.URL.Host
	switch {
	case response.StatusCode == http.StatusUnauthorized:
		return fmt.Errorf("%s wants its token: give that with --token or SLUICE_TOKEN", host)
	case body.Decode(&problem) != nil || problem.Detail == "":
		return fmt.Errorf("%s answered %s: --server takes the address that 'sluice serve' prints", host, response.Status)
	case refusalKinds[response.StatusCode] != nil:
		return refuse(refusalKinds[response.StatusCode], "%s", problem.Detail)
	default:
		return fmt.Errorf("%s answered %s: %s", host, response.Status, problem.Detail)
	}
}

package remote

import (
	"bytes"
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"net/http"
	"net/url"
	"strconv"
	"strings"
	"time"

	v4 "github.com/aws/aws-sdk-go-v2/aws/signer/v4"
)

const (
	// A request is tried for about ten seconds, or longer if the server sends Retry-After.
	maxTries     = 6
	firstBackoff = 250 * time.Millisecond
	maxBackoff   = time.Minute
	// tryTimeout is long enough for the largest body on a slow connection.
	tryTimeout = 5 * time.Minute
	// maxResponse has room for the largest body with every byte escaped.
	maxResponse = 80 << 20
)

type request struct {
	method, url string
	body        []byte
	// presigned says that the URL carries its own signature, and must not get our credentials.
	presigned bool
}

type response struct {
	status int
	header http.Header
	body   []byte
}

// doWithRetries makes a request until it gets a response that trying again would not
// change. Each try is signed afresh. The loop is written out because a retrying client
// would be one more dependency for every user of package client.
func (c *Client) doWithRetries(ctx context.Context, r request) (response, error) {
	for try := 0; ; try++ {
		req, err := c.newHTTPRequest(ctx, r)
		if err != nil {
			return response{}, err
		}
		resp, err := c.send(req)
		if err == nil {
			err = resp.refusal(r)
		}
		if err == nil || !resp.retryable() || try == maxTries-1 {
			return resp, err
		}

		seconds, _ := strconv.ParseUint(resp.header.Get("Retry-After"), 10, 31)
		retryAfter := time.Duration(seconds) * time.Second
		pause := min(max(firstBackoff<<try, retryAfter), maxBackoff)
		jitter := rand.N(pause / 4)
		interrupted := sleep(ctx, pause+jitter)
		if interrupted != nil {
			return resp, errors.Join(interrupted, err)
		}
	}
}

// retryable reports whether the failure may go away.
func (resp *response) retryable() bool {
	switch resp.status {
	case 0, http.StatusTooManyRequests, http.StatusRequestTimeout: // 0 means that nothing came back
		return true
	}
	return resp.status >= 500
}

// refusal returns a [*Refusal], or nil if the response to r is a success.
func (resp *response) refusal(r request) error {
	linksToResult := resp.status == http.StatusSeeOther && r.method == http.MethodGet && !r.presigned
	if resp.status/100 == 2 || linksToResult {
		return nil
	}
	var problem struct{ Detail, Field, Message string } // AWS's own refusals have a message
	_ = json.Unmarshal(resp.body, &problem)
	detail := cmp.Or(problem.Detail, problem.Message, "the answer is not Sluice's; check the address")
	if r.presigned {
		detail = "the stack's bucket refused a link"
	}
	return &Refusal{Status: resp.status, Detail: detail, Field: problem.Field}
}

func (c *Client) newHTTPRequest(ctx context.Context, r request) (*http.Request, error) {
	req, err := http.NewRequestWithContext(ctx, r.method, r.url, bytes.NewReader(r.body))
	if err != nil || r.presigned {
		return req, withoutURL(err)
	}
	if r.body != nil {
		req.Header.Set("Content-Type", "application/json")
	}
	if c.opts.Token != "" {
		req.Header.Set("Authorization", "Bearer "+c.opts.Token)
	}
	if c.opts.Credentials == nil {
		return req, nil
	}

	credentials, err := c.opts.Credentials.Retrieve(ctx)
	if err != nil {
		return nil, fmt.Errorf("getting AWS credentials: %w", err)
	}
	service := "lambda"
	if strings.Contains(req.URL.Host, ".execute-api.") {
		service = "execute-api"
	}
	sum := sha256.Sum256(r.body)
	bodyHash := hex.EncodeToString(sum[:])
	err = v4.NewSigner().SignHTTP(ctx, credentials, req, bodyHash, service, c.opts.Region, time.Now())
	return req, err
}

func (c *Client) send(req *http.Request) (response, error) {
	ctx, cancel := context.WithTimeout(req.Context(), tryTimeout)
	defer cancel()
	resp, err := c.opts.HTTP.Do(req.WithContext(ctx))
	if err != nil {
		return response{}, fmt.Errorf("%s: %w", req.URL.Host, withoutURL(err))
	}
	defer resp.Body.Close()
	body, err := io.ReadAll(io.LimitReader(resp.Body, maxResponse))
	if err != nil {
		return response{}, fmt.Errorf("%s: %w", req.URL.Host, err)
	}
	return response{status: resp.StatusCode, header: resp.Header, body: body}, nil
}

// withoutURL keeps a presigned link out of logs.
func withoutURL(err error) error {
	if e, ok := errors.AsType[*url.Error](err); ok {
		return e.Err
	}
	return err
}

func sleep(ctx context.Context, d time.Duration) error {
	timer := time.NewTimer(d)
	defer timer.Stop()
	select {
	case <-timer.C:
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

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
	// A request is tried for about ten seconds, or as the server's waits add up.
	maxTries                 = 6
	firstBackoff, maxBackoff = 250 * time.Millisecond, time.Minute
	// tryTimeout outlasts the largest body on a slow line.
	tryTimeout = 5 * time.Minute
	// maxAnswer has room for the largest body with every byte escaped.
	maxAnswer = 80 << 20
)

type request struct {
	method, url string
	body        []byte
	// presigned says that the URL carries its own authority, and gets none of ours.
	presigned bool
}

type answer struct {
	status int
	header http.Header
	body   []byte
}

// persist makes a request until it gets an answer that trying again would not change.
func (c *Client) persist(ctx context.Context, r request) (answer, error) {
	for try := 0; ; try++ {
		req, err := c.prepare(ctx, r)
		if err != nil {
			return answer{}, err
		}
		a, err := c.send(req)
		if err == nil {
			err = a.refusal(r)
		}
		if err == nil || !a.passing() || try == maxTries-1 {
			return a, err
		}
		seconds, _ := strconv.ParseUint(a.header.Get("Retry-After"), 10, 31)
		pause := min(max(firstBackoff<<try, time.Duration(seconds)*time.Second), maxBackoff)
		interrupted := sleep(ctx, pause+rand.N(pause/4))
		if interrupted != nil {
			return a, errors.Join(interrupted, err)
		}
	}
}

// passing reports whether the failure may go away. No status means no answer.
func (a *answer) passing() bool {
	return a.status == 0 || a.status == http.StatusTooManyRequests || a.status == http.StatusRequestTimeout || a.status >= 500
}

func (a *answer) refusal(r request) error {
	if a.status/100 == 2 || (a.status == http.StatusSeeOther && r.method == http.MethodGet && !r.presigned) {
		return nil
	}
	var problem struct{ Detail, Field, Message string } // AWS's own refusals have a message
	_ = json.Unmarshal(a.body, &problem)
	detail := cmp.Or(problem.Detail, problem.Message, "the answer is not Sluice's; check the address")
	if r.presigned {
		detail = "the stack's bucket refused a link"
	}
	return &Refusal{Status: a.status, Detail: detail, Field: problem.Field}
}

func (c *Client) prepare(ctx context.Context, r request) (*http.Request, error) {
	req, err := http.NewRequestWithContext(ctx, r.method, r.url, bytes.NewReader(r.body))
	if err != nil || r.presigned {
		return req, withoutURL(err)
	}
	if r.body != nil {
		req.Header.Set("Content-Type", "application/json")
	}
	if c.o.Token != "" {
		req.Header.Set("Authorization", "Bearer "+c.o.Token)
	}
	if c.o.Credentials == nil {
		return req, nil
	}
	credentials, err := c.o.Credentials.Retrieve(ctx)
	if err != nil {
		return nil, fmt.Errorf("getting AWS credentials: %w", err)
	}
	service := "lambda"
	if strings.Contains(req.URL.Host, ".execute-api.") {
		service = "execute-api"
	}
	sum := sha256.Sum256(r.body)
	return req, v4.NewSigner().SignHTTP(ctx, credentials, req, hex.EncodeToString(sum[:]), service, c.o.Region, time.Now())
}

func (c *Client) send(req *http.Request) (answer, error) {
	ctx, cancel := context.WithTimeout(req.Context(), tryTimeout)
	defer cancel()
	resp, err := c.o.HTTP.Do(req.WithContext(ctx))
	if err != nil {
		return answer{}, fmt.Errorf("%s: %w", req.URL.Host, withoutURL(err))
	}
	defer resp.Body.Close()
	body, err := io.ReadAll(io.LimitReader(resp.Body, maxAnswer))
	if err != nil {
		return answer{}, fmt.Errorf("%s: %w", req.URL.Host, err)
	}
	return answer{status: resp.StatusCode, header: resp.Header, body: body}, nil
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

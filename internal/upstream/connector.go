package upstream

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"sync"
)

// A connector opens connections. It is also the [http.RoundTripper] for requests
// to token endpoints.
type connector func(ctx context.Context, u *url.URL) (Conn, error)

func (connect connector) dial(ctx context.Context, u *url.URL) (Conn, error) {
	conn, err := connect(ctx, &url.URL{Scheme: u.Scheme, Host: u.Host})
	if err != nil {
		return nil, fmt.Errorf("cannot connect to %s: %w", u.Host, err)
	}
	return conn, nil
}

// RoundTrip makes a token request. Like a call to an API it is never sent twice,
// since a refresh token may be good for only one use.
func (connect connector) RoundTrip(req *http.Request) (*http.Response, error) {
	conn, err := connect.dial(req.Context(), req.URL)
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

	// The connection is in use until the caller has closed the body.
	if resp.Body == nil {
		resp.Body = http.NoBody
	}
	body := resp.Body
	closeBoth := sync.OnceValue(func() error {
		return errors.Join(body.Close(), conn.Close())
	})
	resp.Body = bodyCloser{Reader: body, close: closeBoth}
	return resp, nil
}

type bodyCloser struct {
	io.Reader
	close func() error
}

func (c bodyCloser) Close() error { return c.close() }

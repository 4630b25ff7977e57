package upstream

import (
	"cmp"
	"context"
	"crypto/tls"
	"fmt"
	"net"
	"net/http"
	"net/url"
	"slices"
	"sync"
	"time"

	"github.com/sluice/sluice/internal/reply"
)

const (
	// maxIdle leaves most of a Lambda's 1,024 file descriptors to calls.
	maxIdle = 256
	// maxHeaderBytes is far above any API's headers, and keeps results storable.
	maxHeaderBytes = 128 << 10
)

// A pool keeps connections between calls. Each carries one request at a time,
// in HTTP/2 too, so no request waits behind another once it has its permit.
//
// The pool inside [http.Transport] will not do, for three reasons:
//
//   - A Transport silently sends a request again when a reused connection fails,
//     and a Client follows redirects. Either would be a second call on one permit.
//     This pool never resends, and a redirect gets a permit of its own.
//   - A Transport connects as part of sending, so a slow handshake would make the
//     request leave after its permit has expired. This pool connects first, and the
//     permit is checked for the last time after that.
//   - A Transport's error does not say whether any of the request was written. A
//     connection from this pool returns [ErrNotSent] when none was, so the job is
//     known to be safe to repeat.
type pool struct {
	now   func() time.Time
	proxy func(*http.Request) (*url.URL, error)
	tls   *tls.Config
	// onlyHTTP1 has the origins that offer HTTP/2 and then refuse requests in it.
	onlyHTTP1 sync.Map

	mu     sync.Mutex
	idle   []*netConn // longest idle first
	closed bool
}

type origin struct{ scheme, host string }

func newPool(now func() time.Time) *pool {
	return &pool{
		// In a frozen Lambda no timer fires and only the wall clock is sure to
		// advance, so Round(0) drops the monotonic reading.
		now:   func() time.Time { return now().Round(0) },
		proxy: http.ProxyFromEnvironment,
		tls:   &tls.Config{ClientSessionCache: tls.NewLRUClientSessionCache(0)},
	}
}

// connect returns an idle connection to u's origin, or opens a new one.
func (p *pool) connect(ctx context.Context, u *url.URL) (Conn, error) {
	to := origin{u.Scheme, u.Host}
	for {
		idle := p.removeIdle(to)
		if idle == nil {
			break
		}
		if idle.conn.Available() > 0 {
			return idle, nil
		}
		idle.conn.Close()
	}

	var protocols http.Protocols
	protocols.SetHTTP1(true)
	_, onlyHTTP1 := p.onlyHTTP1.Load(to)
	protocols.SetHTTP2(!onlyHTTP1)
	transport := &http.Transport{
		// NewClientConn would look the proxy up without the port, which NO_PROXY may name.
		Proxy:                  func(*http.Request) (*url.URL, error) { return p.proxy(&http.Request{URL: u}) },
		TLSClientConfig:        p.tls.Clone(),
		Protocols:              &protocols,
		OnProxyConnectResponse: checkTunnel,
		DisableCompression:     true,
		MaxResponseHeaderBytes: maxHeaderBytes,
	}

	port := "443"
	if u.Scheme == "http" {
		port = "80"
	}
	address := net.JoinHostPort(u.Hostname(), cmp.Or(u.Port(), port))
	conn, err := transport.NewClientConn(ctx, u.Scheme, address)
	if err != nil {
		return nil, err
	}
	return &netConn{
		pool:      p,
		origin:    to,
		conn:      conn,
		idleSince: p.now(),
		keepFor:   maxIdleTime,
	}, nil
}

// checkTunnel returns [reply.ErrBlocked] if a proxy refuses to open a tunnel, as
// opposed to failing to reach the API.
func checkTunnel(_ context.Context, _ *url.URL, _ *http.Request, resp *http.Response) error {
	if resp.StatusCode/100 == 4 || resp.StatusCode == http.StatusNetworkAuthenticationRequired {
		return fmt.Errorf("%w with %d %s", reply.ErrBlocked, resp.StatusCode, http.StatusText(resp.StatusCode))
	}
	return nil
}

// removeIdle removes and returns the most recently used connection to an origin, or
// nil if there is none. It also closes every connection that has idled for too long.
func (p *pool) removeIdle(to origin) *netConn {
	now := p.now()
	p.mu.Lock()
	var found *netConn
	var stale []*netConn
	p.idle = slices.DeleteFunc(p.idle, func(c *netConn) bool {
		old := c.stale(now)
		if old {
			stale = append(stale, c)
		}
		return old
	})
	for i, c := range slices.Backward(p.idle) {
		if c.origin == to {
			found = c
			p.idle = slices.Delete(p.idle, i, i+1)
			break
		}
	}
	p.mu.Unlock()
	closeAll(stale)
	return found
}

// addIdle keeps c for another call if it can be used again, and otherwise closes it.
// A full pool closes the connection that has idled longest.
func (p *pool) addIdle(c *netConn) {
	var drop []*netConn
	usable := c.keepFor > 0 && c.conn.Available() > 0
	p.mu.Lock()
	switch {
	case p.closed || !usable:
		drop = append(drop, c)
	case len(p.idle) == maxIdle:
		drop = append(drop, p.idle[0])
		p.idle = append(slices.Delete(p.idle, 0, 1), c)
	default:
		p.idle = append(p.idle, c)
	}
	p.mu.Unlock()
	closeAll(drop)
}

func (p *pool) close() {
	p.mu.Lock()
	idle := p.idle
	p.idle = nil
	p.closed = true
	p.mu.Unlock()
	closeAll(idle)
}

func closeAll(conns []*netConn) {
	for _, c := range conns {
		c.conn.Close()
	}
}

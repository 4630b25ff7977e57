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
// in HTTP/2 too, so none waits behind another once it has its permit.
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
		// Only the wall clock is sure to run, and no timer does, in a frozen Lambda.
		now:   func() time.Time { return now().Round(0) },
		proxy: http.ProxyFromEnvironment,
		tls:   &tls.Config{ClientSessionCache: tls.NewLRUClientSessionCache(0)},
	}
}

func (p *pool) connect(ctx context.Context, u *url.URL) (Conn, error) {
	to := origin{u.Scheme, u.Host}
	for c := p.take(to); c != nil; c = p.take(to) {
		if c.cc.Available() > 0 {
			return c, nil
		}
		c.cc.Close()
	}

	var protocols http.Protocols
	protocols.SetHTTP1(true)
	_, onlyHTTP1 := p.onlyHTTP1.Load(to)
	protocols.SetHTTP2(!onlyHTTP1)
	transport := &http.Transport{
		// NewClientConn would ask without the port, which NO_PROXY may name.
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
	cc, err := transport.NewClientConn(ctx, u.Scheme, net.JoinHostPort(u.Hostname(), cmp.Or(u.Port(), port)))
	if err != nil {
		return nil, err
	}
	return &netConn{pool: p, to: to, cc: cc, used: p.now(), keepFor: maxIdleTime}, nil
}

// checkTunnel tells a proxy that will not connect us from one that cannot.
func checkTunnel(_ context.Context, _ *url.URL, _ *http.Request, resp *http.Response) error {
	if resp.StatusCode/100 == 4 || resp.StatusCode == http.StatusNetworkAuthenticationRequired {
		return fmt.Errorf("%w with %d %s", reply.ErrBlocked, resp.StatusCode, http.StatusText(resp.StatusCode))
	}
	return nil
}

// take removes the most recently used connection to an origin, if there is one.
func (p *pool) take(to origin) *netConn {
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
		if c.to == to {
			found = c
			p.idle = slices.Delete(p.idle, i, i+1)
			break
		}
	}
	p.mu.Unlock()
	closeAll(stale)
	return found
}

func (p *pool) put(c *netConn) {
	var drop []*netConn
	usable := c.keepFor > 0 && c.cc.Available() > 0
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
		c.cc.Close()
	}
}

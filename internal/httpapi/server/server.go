// Package server is the front door of "sluice serve": where it may listen, whom
// it lets in, how long it waits for a slow client, and how it stops.
package server

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net"
	"net/http"
	"time"
)

const (
	// A client has patience to send its headers. A body, either way, may take
	// that long and a second more for each slowestRate bytes.
	patience    = 5 * time.Second
	slowestRate = 64 << 10
	// idleTimeout outlasts the 60 seconds for which nginx and load balancers keep
	// a connection, so that they never reuse one that is being closed.
	idleTimeout = 75 * time.Second
	// maxHeader is what nginx accepts by default.
	maxHeader = 32 << 10
)

// ErrNeedsToken refuses an address that other machines could reach.
var ErrNeedsToken = errors.New("not a loopback address")

// Listen opens a TCP address. Without a token it must be on loopback.
func Listen(address string, hasToken bool) (*net.TCPListener, error) {
	at, err := net.ResolveTCPAddr("tcp", address)
	if err != nil {
		return nil, err
	}
	if !hasToken && !at.IP.IsLoopback() {
		return nil, ErrNeedsToken
	}
	return net.ListenTCP("tcp", at)
}

// Serve answers requests until ctx ends, and then gives those under way up to
// grace to finish. It closes the listener.
func Serve(ctx context.Context, l *net.TCPListener, h http.Handler, grace time.Duration, log *slog.Logger) error {
	return serve(ctx, pacedListener{l}, h, grace, log)
}

func serve(ctx context.Context, l net.Listener, h http.Handler, grace time.Duration, log *slog.Logger) error {
	s := &http.Server{
		Handler:     paceBodies(h),
		ReadTimeout: patience, ReadHeaderTimeout: patience, IdleTimeout: idleTimeout, MaxHeaderBytes: maxHeader,
		ErrorLog: slog.NewLogLogger(log.Handler(), slog.LevelWarn),
	}
	failed := make(chan error, 1)
	go func() { failed <- s.Serve(l) }()
	select {
	case err := <-failed:
		return fmt.Errorf("serving on %s: %w", l.Addr(), err)
	case <-ctx.Done():
	}
	log.Info("stopping once the requests and calls under way have ended")
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), grace)
	defer cancel()
	if s.Shutdown(ctx) != nil {
		log.Warn("some requests did not end in time, and are cut off")
		_ = s.Close() // its only error is the listener's, which is closed already
	}
	return nil
}

// allowance is how long it may take to move n bytes.
func allowance(n int64) time.Duration {
	return patience + time.Duration(n/slowestRate)*time.Second
}

// paceBodies lets a large body take as long as it needs, while it keeps coming.
func paceBodies(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.ContentLength != 0 {
			paced := *r // net/http looks at the original body to see what was left unread
			paced.Body = &pacedBody{ReadCloser: r.Body, conn: http.NewResponseController(w), began: time.Now()}
			r = &paced
		}
		next.ServeHTTP(w, r)
	})
}

type pacedBody struct {
	io.ReadCloser
	conn  *http.ResponseController
	began time.Time
	read  int64
	// Once the body has ended, a deadline would cancel the request's context.
	ended bool
}

func (b *pacedBody) Read(p []byte) (int, error) {
	if !b.ended {
		_ = b.conn.SetReadDeadline(b.began.Add(allowance(b.read))) // a broken connection shows in Read
	}
	n, err := b.ReadCloser.Read(p)
	b.read = b.read + int64(n)
	b.ended = err != nil
	return n, err
}

// A pacedListener times each write, where [http.Server.WriteTimeout] would also
// count the minutes that a call to a slow API can take.
type pacedListener struct{ *net.TCPListener }

func (l pacedListener) Accept() (net.Conn, error) {
	conn, err := l.AcceptTCP()
	if err != nil {
		return nil, err
	}
	return pacedConn{conn}, nil
}

type pacedConn struct{ *net.TCPConn }

func (c pacedConn) Write(p []byte) (int, error) {
	_ = c.SetWriteDeadline(time.Now().Add(allowance(int64(len(p))))) // a broken connection shows in Write
	return c.TCPConn.Write(p)
}

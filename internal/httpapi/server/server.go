// Package server is the HTTP server of "sluice serve". server.go says where it may
// listen and how it stops, routes.go whom it lets in, and deadlines.go how long it
// waits for a slow client.
package server

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"time"
)

const (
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
	tcpAddress, err := net.ResolveTCPAddr("tcp", address)
	if err != nil {
		return nil, err
	}
	if !hasToken && !tcpAddress.IP.IsLoopback() {
		return nil, ErrNeedsToken
	}
	return net.ListenTCP("tcp", tcpAddress)
}

// Serve answers requests until ctx ends, and then gives those under way up to
// grace to finish. It closes the listener.
func Serve(ctx context.Context, l *net.TCPListener, h http.Handler, grace time.Duration, log *slog.Logger) error {
	return serve(ctx, pacedListener{l}, h, grace, log)
}

func serve(ctx context.Context, l net.Listener, h http.Handler, grace time.Duration, log *slog.Logger) error {
	s := &http.Server{
		Handler:           paceBodies(h),
		ReadTimeout:       baseTimeout,
		ReadHeaderTimeout: baseTimeout,
		IdleTimeout:       idleTimeout,
		MaxHeaderBytes:    maxHeader,
		ErrorLog:          slog.NewLogLogger(log.Handler(), slog.LevelWarn),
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
	if err := s.Shutdown(ctx); err != nil {
		log.Warn("some requests did not end in time, and are cut off")
		_ = s.Close() // its only error is the listener's, which is closed already
	}
	return nil
}

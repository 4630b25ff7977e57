// Heartbeat is a small service that knows which devices are online. It shows the
// limiter library on Valkey; see README.md.
package main

import (
	"context"
	"flag"
	"fmt"
	"io"
	"log/slog"
	"net"
	"net/http"
	"os"
	"os/signal"
	"syscall"
	"time"
)

const (
	// minSecret keeps the secret from being guessed by someone who has one token.
	minSecret = 16
	// clientTimeout ends a slow request, and bounds a shutdown.
	clientTimeout = 5 * time.Second
)

func main() {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	err := run(ctx, os.Args[1:], os.Stdout)
	stop()
	if err != nil {
		fmt.Fprintln(os.Stderr, "heartbeat:", err)
		os.Exit(1)
	}
}

func run(ctx context.Context, args []string, out io.Writer) error {
	flags := flag.NewFlagSet("heartbeat", flag.ExitOnError)
	listen := flags.String("listen", "127.0.0.1:8080", "the address to serve on")
	url := flags.String("valkey", "redis://127.0.0.1:6379", "the server's URL; VALKEY_PASSWORD may hold its password")
	tokenFor := flags.String("token", "", "print the token of this device, or of "+reader+", and exit")
	_ = flags.Parse(args) // it exits on a mistake

	key := secret(os.Getenv("HEARTBEAT_SECRET"))
	if len(key) < minSecret {
		return fmt.Errorf("set HEARTBEAT_SECRET to at least %d random characters", minSecret)
	}
	if *tokenFor != "" {
		_, err := fmt.Fprintln(out, key.token(*tokenFor))
		return err
	}

	options, err := clientOptions(*url)
	if err != nil {
		return err
	}
	routes, err := newApp(ctx, key, options, slog.Default())
	if err != nil {
		return err
	}
	return serve(ctx, *listen, routes, out)
}

func serve(ctx context.Context, address string, routes http.Handler, out io.Writer) error {
	listener, err := net.Listen("tcp", address)
	if err != nil {
		return err
	}
	fmt.Fprintf(out, "listening on http://%s\n", listener.Addr())
	server := &http.Server{
		Handler:        routes,
		MaxHeaderBytes: 8 << 10,
		ReadTimeout:    clientTimeout,
		WriteTimeout:   2 * clientTimeout,
		IdleTimeout:    time.Minute,
	}

	failed := make(chan error, 1)
	go func() { failed <- server.Serve(listener) }()
	select {
	case err := <-failed:
		return err
	case <-ctx.Done():
	}
	ctx, cancel := context.WithTimeout(context.Background(), clientTimeout)
	defer cancel()
	return server.Shutdown(ctx)
}

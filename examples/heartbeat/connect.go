package main

import (
	"context"
	"errors"
	"log/slog"
	"net/http"
	"os"
	"sync/atomic"
	"time"

	"github.com/valkey-io/valkey-go"

	"github.com/sluice/sluice/limiter/redisstore"
)

// connectEvery spaces the tries to reach a Valkey that was down at the start.
const connectEvery = time.Second

var errNotConnected = errors.New("there is no connection to Valkey yet")

func clientOptions(url string) (valkey.ClientOption, error) {
	options, err := valkey.ParseURL(url)
	if err != nil {
		return options, errors.New("-valkey must be a URL such as redis://127.0.0.1:6379") // err may quote a password
	}
	password := os.Getenv("VALKEY_PASSWORD")
	if password != "" {
		options.Password = password
	}
	options.DisableCache = true
	options.DisableRetry = true
	return options, nil
}

// An app is the service on Valkey. A Valkey client reconnects by itself, but cannot
// be made while the server is down. Until it can, the app answers as in any outage.
type app struct {
	routes atomic.Pointer[http.Handler]
}

// newApp tries to connect once, and then goes on trying until ctx ends.
func newApp(ctx context.Context, key secret, options valkey.ClientOption, log *slog.Logger) (*app, error) {
	offline, err := newService(key, nil, noDevices{}, log)
	if err != nil {
		return nil, err
	}
	a := new(app)
	a.routes.Store(&offline)

	var try func()
	try = func() {
		err := a.connect(key, options, log)
		if err != nil && ctx.Err() == nil {
			log.Warn("cannot connect to Valkey; trying again", "error", err)
			time.AfterFunc(connectEvery, try)
		}
	}
	try()
	return a, nil
}

// connect makes a client that lasts as long as the process.
func (a *app) connect(key secret, options valkey.ClientOption, log *slog.Logger) error {
	client, err := valkey.NewClient(options)
	if err != nil {
		return err
	}
	routes, err := newService(key, redisstore.New(client), valkeyDevices{client}, log)
	if err != nil {
		client.Close()
		return err
	}
	a.routes.Store(&routes)
	return nil
}

func (a *app) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	(*a.routes.Load()).ServeHTTP(w, r)
}

// noDevices fails every call.
type noDevices struct{}

func (noDevices) record(context.Context, string, time.Time) error { return errNotConnected }

func (noDevices) lastSeen(context.Context, string) (time.Time, error) {
	return time.Time{}, errNotConnected
}

func (noDevices) page(context.Context, time.Time, string, int) ([]sighting, string, error) {
	return nil, "", errNotConnected
}

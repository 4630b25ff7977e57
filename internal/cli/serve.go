package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"net"
	"os"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/sluice/sluice/internal/config"
	"github.com/sluice/sluice/internal/embedded"
	"github.com/sluice/sluice/internal/engine"
	"github.com/sluice/sluice/internal/gate"
	"github.com/sluice/sluice/internal/httpapi"
	"github.com/sluice/sluice/internal/rules"
	"github.com/sluice/sluice/internal/server"
)

// shutdownGrace outlasts the longest wait for a permit. A call in flight gets
// its API's timeout on top.
const shutdownGrace = 25 * time.Second

type serveFlags struct {
	process              processFlags
	listen, token, rules string
	failClosed           bool
}

func serveCommand() *cobra.Command {
	var f serveFlags
	cmd := &cobra.Command{
		Use:   "serve",
		Short: "Take jobs over HTTP, and make their calls from this process",
		Long: `Serve the HTTP API, a status page at /, Prometheus metrics at /metrics, and
/healthz. With --rules, also answer GET /v1/check for a reverse proxy; then no
sluice.yaml is needed.

The address goes to standard output, and logs to standard error as JSON. Ctrl-C
or SIGTERM stops it once the calls in flight have ended; queued jobs go on at
the next start.`,
		Example: `  sluice serve --listen 127.0.0.1:8080
  SLUICE_TOKEN=$(cat token) sluice serve --listen :8080
  sluice serve --rules rules.yaml --store redis://localhost:6379 --listen 127.0.0.1:8081`,
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			err := f.serve(cmd)
			if errors.Is(err, context.Canceled) {
				return nil // stopped while it was starting
			}
			return err
		},
	}
	f.process.add(cmd)
	flags := cmd.Flags()
	flags.StringVar(&f.listen, "listen", "127.0.0.1:8080", "`address` to listen on; port 0 takes any that is free")
	flags.StringVar(&f.token, "token", "", "bearer `token` that requests must carry, needed off loopback (default $SLUICE_TOKEN)")
	flags.StringVar(&f.rules, "rules", "", "`path` of a file or folder of inbound rules, in Envoy's format")
	flags.BoolVar(&f.failClosed, "fail-closed", false, "answer 503 to what --rules cannot decide while --store is down, instead of allowing it")
	return cmd
}

func (f *serveFlags) serve(cmd *cobra.Command) (err error) {
	ctx, log := cmd.Context(), slog.New(slog.NewJSONHandler(cmd.ErrOrStderr(), nil))
	c, set, err := f.load(cmd)
	if err != nil {
		return err
	}
	routes := &server.Routes{Token: strings.TrimSpace(cmp.Or(f.token, os.Getenv("SLUICE_TOKEN")))}
	listener, err := listen(f.listen, routes.Token != "")
	if err != nil {
		return err
	}
	defer listener.Close()

	p, err := f.open(ctx, c, log, engine.Events{})
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, p.Close()) }()
	grace := shutdownGrace
	if c != nil {
		routes.API = httpapi.New(p.Engine, httpapi.Options{Token: routes.Token, Log: log})
		for _, api := range c.APIs {
			grace = max(grace, shutdownGrace+api.Timeout)
		}
	}
	if set != nil {
		service, err := f.enforce(ctx, set, p.shared, routes, log)
		if err != nil {
			return err
		}
		_ = service
	}
	if c != nil {
		defer p.start(ctx)()
	}
	fmt.Fprintf(cmd.OutOrStdout(), "listening on http://%s\n", listener.Addr())
	log.Info("listening", "address", "http://"+listener.Addr().String(), "version", version())
	return server.Serve(ctx, listener, routes, grace, log)
}

// load reads the configuration and the rules. One of the two may be nil.
func (f *serveFlags) load(cmd *cobra.Command) (c *config.Config, set *rules.Set, err error) {
	if f.rules != "" {
		if set, err = rules.Load(f.rules); err != nil {
			return nil, nil, usageError(err)
		}
		if _, err := os.Stat(f.process.config); errors.Is(err, fs.ErrNotExist) && !cmd.Flags().Changed("config") {
			return nil, set, nil
		}
	}
	c, err = loadConfig(f.process.config)
	return c, set, err
}

// open sets up the engine or, with no configuration, only the shared store: then
// there is no data folder to lock.
func (f *serveFlags) open(ctx context.Context, c *config.Config, log *slog.Logger, events engine.Events) (*process, error) {
	if c != nil {
		return f.process.open(ctx, c, embedded.Served, log, events)
	}
	stores, err := openStores(ctx, f.process.stores, log)
	if err != nil {
		return nil, usageError(err)
	}
	return &process{shared: stores.gates, closers: []func() error{stores.close}}, nil
}

// enforce puts the rules in force on routes, and follows their files until ctx ends.
func (f *serveFlags) enforce(ctx context.Context, set *rules.Set, store gate.Store, routes *server.Routes, log *slog.Logger) (*rules.Service, error) {
	service, err := rules.New(set, rules.Options{Store: store, FailClosed: f.failClosed, Log: log})
	if err != nil {
		return nil, usageError(err)
	}
	if routes.Check = service; routes.API != nil {
		routes.API = service.LimitSenders(routes.API, nil)
	}
	go service.Watch(ctx)
	return service, nil
}

func listen(address string, hasToken bool) (*net.TCPListener, error) {
	listener, err := server.Listen(address, hasToken)
	switch {
	case errors.Is(err, server.ErrNeedsToken):
		err = fmt.Errorf("--listen %s would let other machines in: set a token with --token or SLUICE_TOKEN, or listen on 127.0.0.1", address)
	case err != nil:
		err = fmt.Errorf("--listen %s: %w; give a free HOST:PORT, such as 127.0.0.1:8080 or 127.0.0.1:0", address, err)
	}
	return listener, usageError(err)
}

package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"path/filepath"
	"slices"
	"time"

	"github.com/spf13/cobra"

	"github.com/sluice/sluice/internal/cli/datadir"
	"github.com/sluice/sluice/internal/config"
	"github.com/sluice/sluice/internal/embedded"
	"github.com/sluice/sluice/internal/engine"
	"github.com/sluice/sluice/internal/gate"
	"github.com/sluice/sluice/internal/notify"
	"github.com/sluice/sluice/internal/notify/awsnotify"
	"github.com/sluice/sluice/internal/secret"
	"github.com/sluice/sluice/internal/secret/awssecret"
	"github.com/sluice/sluice/internal/upstream"
)

const defaultParallel = 64

// processFlags say how run and serve set up the engine in this process.
type processFlags struct {
	config, data  string
	stores        []string
	replaceLimits bool
	parallel      int
}

func (f *processFlags) add(cmd *cobra.Command) {
	addConfigFlag(cmd, &f.config)
	flags := cmd.Flags()
	flags.StringVar(&f.data, "data", "", "`folder` for the queue, the jobs' records and what was spent (default .sluice, beside the configuration)")
	flags.StringArrayVar(&f.stores, "store", nil, "share the limits through this `url`: dynamodb://TABLE or redis://HOST:PORT; give both for Valkey in front of DynamoDB")
	flags.BoolVar(&f.replaceLimits, "replace-limits", false, "put this configuration's limits in place of those that --store holds")
	flags.IntVar(&f.parallel, "parallel", defaultParallel, "most calls open at once, where no concurrency is configured")
	_ = cmd.MarkFlagDirname("data") // fails only for an unknown flag
}

func (f *processFlags) dataDir() string {
	return cmp.Or(f.data, filepath.Join(filepath.Dir(f.config), ".sluice"))
}

// A process is an engine and all that it has open.
type process struct {
	*engine.Engine
	options engine.Options
	store   *embedded.Store
	secrets *secret.Resolver
	// shared is what --store names, or nil.
	shared  gate.Store
	closers []func() error
}

// tokenGrace outlasts a token request and the saving of its answer.
const tokenGrace = 35 * time.Second

// open sets up an engine on the embedded store. It makes no call until it is Run.
func (f *processFlags) open(ctx context.Context, c *config.Config, backlog datadir.Backlog, log *slog.Logger, events engine.Events) (*process, error) {
	p := &process{}
	if err := p.open(ctx, f, c, backlog, log, events); err != nil {
		if ctx.Err() == nil {
			err = usageError(err)
		}
		return nil, errors.Join(err, p.Close())
	}
	return p, nil
}

func (p *process) open(ctx context.Context, f *processFlags, c *config.Config, backlog datadir.Backlog, log *slog.Logger, events engine.Events) error {
	if f.parallel < 1 {
		return fmt.Errorf("--parallel must be at least 1, not %d", f.parallel)
	}
	shared, err := openStores(ctx, f.stores, log)
	if err != nil {
		return err
	}
	p.closers = append(p.closers, shared.close)

	store, err := embedded.Open(ctx, f.dataDir(), func() {
		log.Warn("another sluice process is using " + f.dataDir() + "; waiting for it to finish")
	})
	if err != nil {
		return fmt.Errorf("the data folder (--data): %w", err)
	}
	p.store = store
	p.closers = append(p.closers, store.Close)
	o, err := datadir.Options(store, backlog)
	if err != nil {
		return err
	}
	p.shared = shared.gates
	if shared.gates != nil {
		o.Gates = shared.gates
		o.LimitsVersion = 0
		if f.replaceLimits {
			o.LimitsVersion = gate.At(time.Now())
		}
	}
	if shared.notes != nil {
		o.Store.Values = shared.notes // so that rotating tokens are shared too
	}

	p.secrets = secret.NewResolver(awssecret.Sources(loadAWS), time.Now)
	o.Config = c
	o.Log = log
	o.Events = events
	o.Parallel = f.parallel
	o.Announcer = notify.New(c.Targets, notify.Options{Secrets: p.secrets, AWS: awsnotify.New(loadAWS)})
	o.Upstream = upstream.New(upstream.Options{Secrets: p.secrets, Values: o.Store})
	p.closers = append(p.closers, func() error {
		defer o.Upstream.Close()
		flushCtx, cancel := context.WithTimeout(context.Background(), tokenGrace)
		defer cancel()
		return o.Upstream.Flush(flushCtx)
	})
	p.options = o
	p.Engine, err = engine.New(o)
	return err
}

// start runs the engine until the returned function is called or ctx ends. That
// function waits for the calls in flight.
func (p *process) start(ctx context.Context) (stop func()) {
	ctx, cancel := context.WithCancel(ctx)
	stopped := make(chan struct{})
	go func() {
		defer close(stopped)
		p.Run(ctx)
	}()
	return func() {
		cancel()
		<-stopped
	}
}

// Close closes all that is open, last first.
func (p *process) Close() error {
	var errs []error
	for _, closer := range slices.Backward(p.closers) {
		errs = append(errs, closer())
	}
	return errors.Join(errs...)
}

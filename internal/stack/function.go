package stack

import (
	"context"
	"log/slog"
	"math"
	"os"
	"runtime/debug"
	"time"

	"github.com/aws/aws-lambda-go/events"
	"github.com/aws/aws-lambda-go/lambdacontext"

	"github.com/sluice/sluice/internal/config"
	"github.com/sluice/sluice/internal/engine"
	"github.com/sluice/sluice/internal/gate"
	"github.com/sluice/sluice/internal/metrics/emf"
	"github.com/sluice/sluice/internal/queue/sqsqueue"
	"github.com/sluice/sluice/internal/stack/intake"
)

// A Function is the engine inside one Lambda process.
type Function struct {
	engine  *engine.Engine
	parts   *Parts
	metrics *emf.Recorder
	// source is the text of the configuration.
	source []byte
}

// Start builds the engine from the environment and the files beside the binary.
// It makes the default logger write JSON.
func Start(ctx context.Context) (*Function, error) {
	started := time.Now()
	slog.SetDefault(slog.New(slog.NewJSONHandler(os.Stdout, nil)))
	limitMemory()
	settings, err := FromEnv(os.Getenv)
	if err != nil {
		return nil, err
	}
	f := &Function{}
	f.source, err = os.ReadFile(ConfigFile)
	if err != nil {
		return nil, err
	}
	c, err := config.Parse(ConfigFile, f.source)
	if err != nil {
		return nil, err
	}
	for _, warning := range TimeoutWarnings(c, settings.FunctionTimeout) {
		slog.Warn(warning)
	}
	cloud, err := LoadAWS(ctx)
	if err != nil {
		return nil, err
	}
	f.parts, err = settings.Open(ctx, cloud, c)
	if err != nil {
		return nil, err
	}
	f.metrics = emf.New(os.Stdout, settings.Name, len(c.APIs) > 1)

	o := &f.parts.Options
	// After a deploy, only the new code starts processes, so its limits are the newest.
	o.LimitsVersion = gate.At(started)
	o.Log = slog.Default()
	o.Events = f.metrics.Events()
	o.Adopt = intake.Adopt(c, o.Announcer)
	f.engine, err = engine.New(*o)
	return f, err
}

// limitMemory has garbage collected before Lambda would end the process for it.
// Large replies leave a great deal behind.
func limitMemory() {
	megabytes := int64(lambdacontext.MemoryLimitInMB)
	unlimited := debug.SetMemoryLimit(-1) == math.MaxInt64 // GOMEMLIMIT has set none
	if megabytes > 0 && unlimited {
		debug.SetMemoryLimit(megabytes << 20 * 6 / 10) // the binary and Lambda's own agent need the rest
	}
}

// Consume is the consumer's handler.
func (f *Function) Consume(ctx context.Context, batch events.SQSEvent) (events.SQSEventResponse, error) {
	ctx, beforeFreeze := f.begin(ctx)
	defer beforeFreeze()
	return sqsqueue.Handler(f.engine.Consumer.Consume)(ctx, batch)
}

// begin starts an invocation. Every handler works under the returned context, and
// ends with beforeFreeze, which does what cannot wait: Lambda may never thaw the
// process again.
func (f *Function) begin(ctx context.Context) (_ context.Context, beforeFreeze func()) {
	ctx, finishRefreshes := f.parts.Upstream.BeginInvocation(ctx)
	return ctx, func() {
		f.returnQuota()
		_ = f.metrics.Flush(time.Now()) // if standard output fails, there is nowhere to say so
		// This comes last, since it may take all the time that is left.
		if err := finishRefreshes(); err != nil {
			slog.Error("the invocation ends with a token at risk", "error", err)
		}
	}
}

func (f *Function) returnQuota() {
	if f.parts.tiers == nil {
		return
	}
	if err := f.parts.tiers.Close(); err != nil { // it stays usable
		slog.Warn("could not give back quota that was drawn ahead", "error", err)
	}
}

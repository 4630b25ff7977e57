package stack

import (
	"context"
	"log/slog"
	"os"
	"time"

	"github.com/aws/aws-lambda-go/events"

	"github.com/sluice/sluice/internal/config"
	"github.com/sluice/sluice/internal/emf"
	"github.com/sluice/sluice/internal/engine"
	"github.com/sluice/sluice/internal/gate"
	"github.com/sluice/sluice/internal/intake"
	"github.com/sluice/sluice/internal/queue/sqsqueue"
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
	settings, err := FromEnv(os.Getenv)
	if err != nil {
		return nil, err
	}
	f := &Function{}
	if f.source, err = os.ReadFile(ConfigFile); err != nil {
		return nil, err
	}
	c, err := config.Parse(ConfigFile, f.source)
	if err != nil {
		return nil, err
	}
	cloud, err := LoadAWS(ctx)
	if err != nil {
		return nil, err
	}
	if f.parts, err = settings.Open(ctx, cloud, c); err != nil {
		return nil, err
	}
	f.metrics = emf.New(os.Stdout, settings.Name, len(c.APIs) > 1)

	o := &f.parts.Options
	// After a deploy, only the new code starts processes, so its limits are the newest.
	o.Stamp, o.Log, o.Events = gate.At(started), slog.Default(), f.metrics.Events()
	o.Adopt = intake.Adopt(c, o.Announcer)
	f.engine, err = engine.New(*o)
	return f, err
}

// Consume is the consumer's handler.
func (f *Function) Consume(ctx context.Context, batch events.SQSEvent) (events.SQSEventResponse, error) {
	defer f.beforeFreeze()
	return sqsqueue.Handler(f.engine.Consume)(ctx, batch)
}

// beforeFreeze does what cannot wait until Lambda next thaws the process.
func (f *Function) beforeFreeze() {
	if tiers := f.parts.tiers; tiers != nil {
		if err := tiers.Close(); err != nil { // it stays usable
			slog.Warn("could not give back quota that was drawn ahead", "error", err)
		}
	}
	_ = f.metrics.Flush(time.Now()) // if standard output fails, there is nowhere to say so
}

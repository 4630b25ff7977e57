// Package engine takes jobs in, makes their calls as the gate allows, and sees
// each through to its end. The Lambda functions, the command and the simulator
// all run it; they differ in the queue, the stores and the clock that they give it.
//
// Start with execute in executor.go: it is the life of one message, from its
// delivery to its acknowledgement. Around it:
//
//   - [Producer] accepts jobs and sends their messages.
//   - [Consumer] receives messages, and has the [Executor] run each.
//   - [Lanes] holds the jobs that wait in this process, and the dispatcher gets
//     them their permits.
//   - A [Waiter] decides where a job waits when there is no permit for it, and
//     [Lines] moves its message there.
//   - [Pump] sends parked jobs back to the queue when their turn is near.
//
// Wherever two stores are written, the order is such that a crash in between
// repeats work and never drops it.
package engine

import (
	"crypto/rand"
	"log/slog"
	"strings"

	"github.com/sluice/sluice/internal/jobstore"
	"github.com/sluice/sluice/internal/permit"
)

// An Engine is the parts below, wired together. Each is safe for concurrent use.
type Engine struct {
	// Options are those given to [New], with their defaults filled in.
	Options

	Producer  *Producer
	Consumer  *Consumer
	Pump      *Pump
	Jobs      *Jobs
	Permits   *Permits
	Limits    *Limits
	Lines     *Lines
	Lanes     *Lanes
	Estimator *Estimator
}

// New returns an engine. It makes no request and starts no goroutine.
func New(o Options) (*Engine, error) {
	if err := CheckLimits(o.Config, o.Gates); err != nil {
		return nil, err
	}
	e := &Engine{Options: withDefaults(o)}
	opts := &e.Options

	bodies := jobstore.NewBodies(opts.Blobs, opts.Host.MaxStored)
	results := jobstore.NewResults(jobstore.ResultOptions{
		Blobs:     opts.Blobs,
		Store:     opts.Results,
		MaxStored: opts.Host.MaxStored,
		Retention: opts.Config.Retention,
		Log:       opts.Log,
	})
	publisher := &publisher{opts: opts, results: results}

	e.Lanes = newLanes()
	e.Lines = &Lines{opts: opts, lanes: e.Lanes}
	manager := permit.New(permit.Options{
		Store:           opts.Gates,
		Now:             opts.Store.Now,
		Log:             opts.Log,
		Name:            opts.NewID()[:8],
		LimitsVersion:   opts.LimitsVersion,
		OutlivesDeploys: opts.Host.OutlivesDeploys,
		BusyKeys:        e.Lines.busyKeys,
	})
	e.Limits = newLimits(opts, manager)

	waiter := opts.Host.newWaiter(opts, e.Limits, e.Lanes)
	dispatcher := newDispatcher(opts, e.Limits, e.Lanes, e.Lines, waiter)
	e.Lines.waiter = waiter
	e.Lanes.serve = dispatcher.serve

	e.Producer = &Producer{opts: opts, bodies: bodies, publisher: publisher}
	executor := &Executor{
		opts:      opts,
		producer:  e.Producer,
		limits:    e.Limits,
		lines:     e.Lines,
		bodies:    bodies,
		results:   results,
		publisher: publisher,
	}
	e.Consumer = &Consumer{
		opts:       opts,
		executor:   executor,
		dispatcher: dispatcher,
		producer:   e.Producer,
		limits:     e.Limits,
		lanes:      e.Lanes,
		lines:      e.Lines,
	}
	e.Pump = &Pump{opts: opts, executor: executor, limits: e.Limits, lines: e.Lines, waiter: waiter}
	e.Estimator = &Estimator{opts: opts, limits: e.Limits}
	e.Jobs = &Jobs{opts: opts, results: results, publisher: publisher, estimator: e.Estimator, lanes: e.Lanes, lines: e.Lines}
	e.Permits = &Permits{opts: opts, limits: e.Limits, lanes: e.Lanes, lines: e.Lines}
	return e, nil
}

func withDefaults(o Options) Options {
	if o.Log == nil {
		o.Log = slog.New(slog.DiscardHandler)
	}
	if o.NewID == nil {
		o.NewID = func() string { return strings.ToLower(rand.Text()) }
	}
	if o.Host.newWaiter == nil {
		o.Host.newWaiter = newLambdaWaiter
	}
	if o.Adopt == nil {
		o.Adopt = parseJobs
	}
	return o
}

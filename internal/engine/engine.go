// Package engine takes jobs in, makes their calls as the gate allows, and sees
// each through to its end. The Lambda functions, the command and the simulator
// all run it; they differ in the queue, the stores and the clock that they give it.
//
// Wherever two stores are written, the order is such that a crash in between
// repeats work and never drops it.
package engine

import (
	"cmp"
	"context"
	"crypto/rand"
	"fmt"
	"log/slog"
	"maps"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/sluice/sluice/internal/config"
	"github.com/sluice/sluice/internal/gate"
	"github.com/sluice/sluice/internal/job"
	"github.com/sluice/sluice/internal/jobstore"
	"github.com/sluice/sluice/internal/permit"
	"github.com/sluice/sluice/internal/queue"
	"github.com/sluice/sluice/internal/reply"
	"github.com/sluice/sluice/internal/upstream"
	"golang.org/x/sync/semaphore"
)

// Options are what an engine works with. A host may leave out what it never
// uses: one that only submits needs no Upstream, for one.
type Options struct {
	Config *config.Config
	Store  *jobstore.Store
	Gates  gate.Store
	// Queue carries jobs, and DLQ keeps the dead. Stranded, if set, is where the
	// queue itself moves a message that was received too often.
	Queue, DLQ, Stranded queue.Queue
	Upstream             *upstream.Client
	Announcer            Announcer
	// Blobs, if set, takes the bodies that are large.
	Blobs Blobs
	// Results, if set, takes the results that are large where there are no Blobs.
	Results ResultStore
	Host    Host

	// Adopt turns a message that Sluice did not write into jobs. By default the
	// message must be a job, or an array of them.
	Adopt func(m queue.Message) ([]job.Job, error)
	// LimitsVersion dates the configuration; see [permit.Options]. Zero makes a guest.
	LimitsVersion gate.Instant
	// FunctionTimeout, if set, is the consumer's: a job whose call could not fit
	// in it is refused.
	FunctionTimeout time.Duration
	// Parallel, if set, bounds this process's open calls where no concurrency does.
	Parallel int

	Events Events
	Log    *slog.Logger
	// NewID returns at least 8 random letters and digits.
	NewID func() string
}

// An Announcer tells targets that a job has finished.
type Announcer interface {
	Announce(ctx context.Context, targets []string, taskToken string, result job.Result, id, link string) error
}

// Events are optional hooks. They are called from many goroutines and must not block.
type Events struct {
	Called  func(Call)
	Refused func(*permit.Request, *permit.Refusal)
	// Finished reports a job whose end is recorded, and may report it twice.
	Finished func(job.Result)
	// WholeResults has Finished get even a body that is stored apart from its
	// record. It may then take its time, and holds up other large results.
	WholeResults bool
}

// A Call is one request that was made, or failed to be.
type Call struct {
	job.Ref
	Permit  *permit.Permit
	Verdict reply.Verdict
	Status  int
	Latency time.Duration
	// Renewed says that a token had expired, and the job goes again at no cost.
	Renewed bool
	// Waited is the time from the job's acceptance to the call.
	Waited time.Duration
}

// An Engine is safe for concurrent use.
type Engine struct {
	o      Options
	keeper *permit.Manager
	ticks  jobstore.Ticks
	// open and heavy bound the open calls, and the large bodies in memory.
	open, heavy chan struct{}
	// loadedResults counts the bytes of the stored results that are in memory.
	loadedResults *semaphore.Weighted
	// hungry is signalled when a pump run would give an idle lane something to do.
	hungry chan struct{}

	mu         sync.Mutex
	lanes      map[laneID]*lane
	waiting    int // places taken in all lanes
	turnstiles map[laneID]chan struct{}
	overrides  map[string]cachedOrders
}

// New returns an engine. It makes no request and starts no goroutine.
func New(o Options) (*Engine, error) {
	if err := CheckLimits(o.Config, o.Gates); err != nil {
		return nil, err
	}
	o.Log = cmp.Or(o.Log, slog.New(slog.DiscardHandler))
	if o.NewID == nil {
		o.NewID = func() string { return strings.ToLower(rand.Text()) }
	}
	if o.Blobs != nil {
		o.Results = blobResults{o.Blobs}
	}
	if o.Adopt == nil {
		o.Adopt = adoptJobs
	}
	e := &Engine{
		o:     o,
		heavy: make(chan struct{}, maxHeavy), hungry: make(chan struct{}, 1),
		loadedResults: semaphore.NewWeighted(maxLoadedResults),
		lanes:         map[laneID]*lane{}, turnstiles: map[laneID]chan struct{}{}, overrides: map[string]cachedOrders{},
	}
	e.keeper = permit.New(permit.Options{
		Store: o.Gates, Now: o.Store.Now, Log: o.Log, Name: o.NewID()[:8],
		LimitsVersion: o.LimitsVersion, Resident: o.Host.Resident, BusyKeys: e.busyKeys,
	})
	if o.Parallel > 0 {
		e.open = make(chan struct{}, o.Parallel)
	}
	return e, nil
}

// CheckLimits says which of a configuration's limits a store cannot hold.
func CheckLimits(c *config.Config, store gate.Store) error {
	for _, name := range slices.Sorted(maps.Keys(c.APIs)) {
		api := c.APIs[name]
		for _, q := range append(slices.Collect(maps.Values(api.Keys)), api.PerKey, config.Quota{Limits: api.Shared}) {
			if err := store.Check(q.Limits, q.Concurrency); err != nil {
				return fmt.Errorf("apis.%s: %w", name, err)
			}
		}
	}
	return nil
}

// Config returns the configuration.
func (e *Engine) Config() *config.Config { return e.o.Config }

func (e *Engine) now() gate.Instant { return gate.At(e.o.Store.Now()) }

// sleep waits for d, or for a signal if there is a channel for one. It reports
// whether ctx is still alive.
func sleep(ctx context.Context, d time.Duration, signal <-chan struct{}) bool {
	timer := time.NewTimer(d)
	defer timer.Stop()
	select {
	case <-timer.C:
	case <-signal:
	case <-ctx.Done():
	}
	return ctx.Err() == nil
}

func signal(c chan<- struct{}) {
	select {
	case c <- struct{}{}:
	default:
	}
}

// insist repeats a write whose loss would cost a second call to the API.
func insist(ctx context.Context, write func() error) error {
	const firstPause, tries = 50 * time.Millisecond, 8
	err := write()
	for i := 0; err != nil && i < tries-1 && sleep(ctx, firstPause<<i, nil); i++ {
		err = write()
	}
	return err
}

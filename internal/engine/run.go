package engine

import (
	"context"
	"sync"
	"time"

	"golang.org/x/sync/semaphore"

	"github.com/sluice/sluice/internal/queue"
)

const (
	// A resident process holds at most maxHeldBytes of messages, each counting as
	// at least minHeldBytes, which is about what its task takes.
	maxHeldBytes = 64 << 20
	minHeldBytes = 8 << 10
	receiveBatch = 256
	// A resident process lets go of each message itself, so none need time out.
	heldFor = 12 * time.Hour
	// pumpEvery is the time between runs of the pump, if no lane asks sooner.
	pumpEvery = 250 * time.Millisecond
	// errorPause keeps a broken store from becoming a busy loop.
	errorPause = time.Second
)

// Run is the consumer and the pump of a resident process. When ctx ends it
// starts no more calls, and returns once those in flight are recorded.
func (e *Engine) Run(ctx context.Context) {
	var running sync.WaitGroup
	defer running.Wait()
	running.Go(func() {
		for everyLine := true; ctx.Err() == nil; everyLine = false {
			pause := pumpEvery
			if err := e.Pump(ctx, everyLine); err != nil && ctx.Err() == nil {
				e.o.Log.Warn("the pump will try again", "error", err)
				pause = errorPause
			}
			sleep(ctx, pause, e.hungry)
		}
	})

	work, held := context.WithoutCancel(ctx), semaphore.NewWeighted(maxHeldBytes)
	for ctx.Err() == nil {
		messages, err := e.o.Queue.Receive(ctx, receiveBatch, heldFor, time.Minute)
		if err != nil && ctx.Err() == nil {
			e.o.Log.Warn("could not read the queue", "error", err)
			sleep(ctx, errorPause, nil)
		}
		var total int64
		for _, m := range messages {
			total += weight(m, len(messages))
		}
		if len(messages) == 0 || held.Acquire(ctx, total) != nil {
			continue
		}
		running.Add(len(messages))
		e.start(ctx, work, messages, func(i int, acknowledge bool) {
			defer running.Done()
			defer held.Release(weight(messages[i], len(messages)))
			if !acknowledge {
				return
			}
			if err := e.o.Queue.Delete(work, []string{messages[i].Receipt}); err != nil {
				e.o.Log.Warn("could not delete a message", "error", err)
			}
		})
	}
}

// weight is m's share of the memory bound, such that a batch of n always fits.
func weight(m queue.Message, n int) int64 {
	return int64(min(max(len(m.Body), minHeldBytes), maxHeldBytes/n))
}

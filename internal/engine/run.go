package engine

import (
	"context"
	"sync"
	"time"

	"golang.org/x/sync/semaphore"

	"github.com/sluice/sluice/internal/queue"
)

const (
	// A resident process keeps at most maxReceivedBytes of messages in memory, each
	// counting as at least minMessageBytes, which also bounds their number.
	maxReceivedBytes = 64 << 20
	minMessageBytes  = 8 << 10
	receiveBatch     = 256
	// A resident process lets go of each message itself, so none need time out.
	visibilityTimeout = 12 * time.Hour
	// pumpEvery is the time between runs of the pump, if no lane asks sooner.
	pumpEvery = 250 * time.Millisecond
	// errorPause keeps a broken store from becoming a busy loop.
	errorPause = time.Second
)

// Run is the consumer and the pump of a resident process. When ctx ends it starts
// no more calls, and returns once those in flight are recorded.
func (e *Engine) Run(ctx context.Context) {
	var running sync.WaitGroup
	running.Go(func() { e.Pump.keepRunning(ctx, e.Lanes.refill) })
	running.Go(func() { e.Consumer.keepReceiving(ctx) })
	running.Wait()
}

// keepRunning runs the pump until ctx ends, and sooner than usual at a signal on refill.
func (p *Pump) keepRunning(ctx context.Context, refill <-chan struct{}) {
	everyLine := true // the configuration may have changed since the last process
	for ctx.Err() == nil {
		pause := pumpEvery
		err := p.Run(ctx, everyLine)
		if err != nil && ctx.Err() == nil {
			p.opts.Log.Warn("the pump will try again", "error", err)
			pause = errorPause
		}
		everyLine = false
		sleep(ctx, pause, refill)
	}
}

// keepReceiving does for a resident process what Lambda does for the consumer: it
// receives messages, and deletes those that are acknowledged.
func (c *Consumer) keepReceiving(ctx context.Context) {
	var executing sync.WaitGroup
	defer executing.Wait()
	workCtx := context.WithoutCancel(ctx)
	memory := semaphore.NewWeighted(maxReceivedBytes)

	for ctx.Err() == nil {
		messages, err := c.opts.Queue.Receive(ctx, receiveBatch, visibilityTimeout, time.Minute)
		if err != nil && ctx.Err() == nil {
			c.opts.Log.Warn("could not read the queue", "error", err)
			sleep(ctx, errorPause, nil)
		}
		if len(messages) == 0 {
			continue
		}
		var total int64
		for _, m := range messages {
			total += weight(m, len(messages))
		}
		if err := memory.Acquire(ctx, total); err != nil {
			return
		}

		executing.Add(len(messages))
		c.start(ctx, workCtx, messages, func(i int, result disposition) {
			defer executing.Done()
			defer memory.Release(weight(messages[i], len(messages)))
			if result != acknowledge {
				return
			}
			if err := c.opts.Queue.Delete(workCtx, []string{messages[i].Receipt}); err != nil {
				c.opts.Log.Warn("could not delete a message", "error", err)
			}
		})
	}
}

// weight is m's share of the memory bound, such that a batch of n always fits.
func weight(m queue.Message, n int) int64 {
	size := max(len(m.Body), minMessageBytes)
	return int64(min(size, maxReceivedBytes/n))
}

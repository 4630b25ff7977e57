package engine

import (
	"context"
	"errors"
	"math"

	"github.com/sluice/sluice/internal/config"
	"github.com/sluice/sluice/internal/permit"
	"github.com/sluice/sluice/internal/queue"
	"github.com/sluice/sluice/internal/schedule"
)

// maxCensus bounds the wake-up entries that a census reads for scheduled jobs.
const maxCensus = 20_000

// A QueueStats says where jobs wait, as far as can be told without opening the queue.
type QueueStats struct {
	// Lines have jobs parked, or waiting in this process.
	Lines map[schedule.ID]bool
	// Later counts the jobs that are parked until a time of their own, and Calls
	// those that this process has in flight.
	Later, Calls map[Tenant]int
	Queue, DLQ   queue.Depth
	// Partial says that Later counts only some of the jobs. Lines is always whole.
	Partial bool
}

// QueueStats looks at every API.
func (e *Engine) QueueStats(ctx context.Context) (*QueueStats, error) {
	c := &QueueStats{Lines: map[schedule.ID]bool{}, Later: map[Tenant]int{}, Calls: map[Tenant]int{}}
	e.countLanes(c)
	read := 0
	for due, err := range e.o.Store.Due(ctx, math.MaxInt64) {
		if err != nil {
			return nil, err
		}
		if read++; read > maxCensus {
			c.Partial = true
			break
		}
		if due.IsLine {
			c.Lines[due.Line] = true
		} else if ref, later := due.Later(); later {
			c.Later[Tenant{ref.API, ref.Key}]++
		}
	}
	if c.Partial {
		lines, err := e.parkedLines(ctx)
		if err != nil {
			return nil, err
		}
		for _, id := range lines {
			c.Lines[id] = true
		}
	}
	var queueErr, dlqErr error
	c.Queue, queueErr = e.o.Queue.Depth(ctx)
	c.DLQ, dlqErr = e.o.DLQ.Depth(ctx)
	return c, errors.Join(queueErr, dlqErr)
}

func (e *Engine) countLanes(c *QueueStats) {
	e.mu.Lock()
	defer e.mu.Unlock()
	for id, l := range e.lanes {
		c.Calls[Tenant{id.api, id.key}] += l.calls
		for _, t := range l.tasks {
			c.Lines[t.record.Line()] = true
		}
	}
}

// IsResident reports whether the queue and the ledger are this process's own, and
// so cost next to nothing to read.
func (e *Engine) IsResident() bool { return e.o.Host.Resident }

// Preview returns a call like the first that is parked in a line, and a fresh
// copy of its gates on which to try it out.
func (e *Engine) Preview(ctx context.Context, api *config.API, id schedule.ID) (*permit.Request, *permit.Forecast, error) {
	a, err := e.FirstCall(ctx, api, id)
	if err != nil {
		return nil, nil, err
	}
	forecast, err := e.keeper.Forecast(ctx, a, 0, nil)
	return a, forecast, err
}

// FirstCall returns a call like the first that is parked in a line.
func (e *Engine) FirstCall(ctx context.Context, api *config.API, id schedule.ID) (*permit.Request, error) {
	a, _, err := e.askFor(ctx, api, id.Key)
	if err != nil {
		return nil, err
	}
	if a.Urgent, a.Endpoint = id.Urgent, id.Endpoint; a.CostVaries() {
		first, err := e.o.Store.ParkedIn(ctx, id, nil, 1)
		if err != nil {
			return nil, err
		}
		for _, p := range first {
			if env, err := openEnvelope(p.Value); err == nil {
				a.Method, a.Path, a.Costs = env.Job.Method, env.Job.Path, env.costs(api)
			}
		}
	}
	return a, nil
}

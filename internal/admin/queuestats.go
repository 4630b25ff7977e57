package admin

import (
	"context"
	"errors"
	"math"

	"github.com/sluice/sluice/internal/config"
	"github.com/sluice/sluice/internal/permit"
	"github.com/sluice/sluice/internal/queue"
	"github.com/sluice/sluice/internal/schedule"
)

// maxWakeEntries bounds the wake-up entries that are read to count scheduled jobs.
const maxWakeEntries = 20_000

// queueStats says where jobs wait, as far as can be told without opening the queue.
type queueStats struct {
	// Lines have jobs parked, or waiting in this process.
	Lines map[schedule.ID]bool
	// Later counts the jobs that are parked until a time of their own, and Calls
	// those that this process has in flight.
	Later, Calls map[schedule.Tenant]int
	Queue, DLQ   queue.Depth
	// Partial says that Later counts only some of the jobs. Lines is always whole.
	Partial bool
}

// readQueueStats looks at every API.
func (d *Direct) readQueueStats(ctx context.Context) (*queueStats, error) {
	stats := &queueStats{Later: map[schedule.Tenant]int{}}
	stats.Lines, stats.Calls = d.engine.Lanes.Activity()

	read := 0
	for due, err := range d.engine.Store.Due(ctx, math.MaxInt64) {
		if err != nil {
			return nil, err
		}
		read++
		if read > maxWakeEntries {
			stats.Partial = true
			break
		}
		if due.IsLine {
			stats.Lines[due.Line] = true
		} else if ref, ok := due.Snoozed(); ok {
			stats.Later[schedule.Tenant{API: ref.API, Key: ref.Key}]++
		}
	}
	if stats.Partial {
		lines, err := d.engine.Lines.WithParkedJobs(ctx)
		if err != nil {
			return nil, err
		}
		for _, id := range lines {
			stats.Lines[id] = true
		}
	}

	var queueErr, dlqErr error
	stats.Queue, queueErr = d.engine.Queue.Depth(ctx)
	stats.DLQ, dlqErr = d.engine.DLQ.Depth(ctx)
	return stats, errors.Join(queueErr, dlqErr)
}

// preview returns a call like the first that is parked in a line, and a fresh copy
// of its gates on which to try it out.
func (d *Direct) preview(ctx context.Context, api *config.API, id schedule.ID) (*permit.Request, *permit.Forecast, error) {
	request, err := d.firstCall(ctx, api, id)
	if err != nil {
		return nil, nil, err
	}
	forecast, err := d.engine.Limits.Forecast(ctx, request, 0)
	return request, forecast, err
}

// firstCall returns a call like the first that is parked in a line.
func (d *Direct) firstCall(ctx context.Context, api *config.API, id schedule.ID) (*permit.Request, error) {
	request, _, err := d.engine.Limits.Request(ctx, api, id.Key)
	if err != nil {
		return nil, err
	}
	request.Urgent = id.Urgent
	request.Endpoint = id.Endpoint
	if !request.CostVaries() {
		return request, nil
	}
	first, err := d.engine.Store.FirstParked(ctx, id)
	if err != nil {
		return nil, err
	}
	if first != nil {
		request.Method = first.Job.Method
		request.Path = first.Job.Path
		request.Costs = first.Costs(api)
	}
	return request, nil
}

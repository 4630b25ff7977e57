package sim

import (
	"context"
	"encoding/json"
	"fmt"
	"net/http"
	"time"

	"github.com/sluice/sluice/internal/queue"
	"github.com/sluice/sluice/internal/queue/sqsqueue"
	"github.com/sluice/sluice/internal/table"
	"github.com/sluice/sluice/internal/testkit/fault"
	"github.com/sluice/sluice/internal/testkit/mapping"
)

// A Baseline is the common recipe, for comparison: a fixed-window counter for
// each limit and one for open calls, read and then written, and exponential
// backoff with jitter for a message that finds one full. It keeps no records.
type Baseline struct {
	MaxBackoff time.Duration
}

// Handler is for [Setup.Handler].
func (b Baseline) Handler(s *Stack, p *fault.Process, _ mapping.Handler) mapping.Handler {
	w := &baselineWorker{
		stack:    s,
		process:  p,
		counters: table.Table{Client: s.Table.Client(p), Name: tableName},
		queue:    sqsqueue.Queue{Client: s.queues.Client(p), URL: s.Jobs.Config().URL},
	}
	return sqsqueue.Handler(func(ctx context.Context, messages []queue.Message) (keep []string) {
		var changes []queue.VisibilityChange
		for _, m := range messages {
			if w.handle(ctx, m) {
				continue
			}
			backoff := min(time.Second<<min(m.Receives, 20), b.MaxBackoff)
			wait := s.World.Dice(m.ID).WithInt(int64(m.Receives)).Between("backoff", backoff/2, backoff)
			keep = append(keep, m.ID)
			changes = append(changes, queue.VisibilityChange{Receipt: m.Receipt, For: wait})
		}
		_ = w.queue.Hide(ctx, changes) // else the queue's visibility timeout applies
		return keep
	})
}

// A baselineWorker is the [Baseline] in one consumer.
type baselineWorker struct {
	stack    *Stack
	process  *fault.Process
	counters table.Table
	queue    sqsqueue.Queue
}

// handle makes the message's call if every counter has room.
func (w *baselineWorker) handle(ctx context.Context, m queue.Message) (succeeded bool) {
	var wire struct {
		Job struct{ API, Method, Path string }
	}
	if err := json.Unmarshal(m.Body, &wire); err != nil {
		return false
	}
	api := w.stack.Config().APIs[wire.Job.API]
	deadline, _ := ctx.Deadline()
	if time.Until(deadline) < api.Timeout+time.Second {
		return false
	}

	const open = "open"
	var names []string
	for i, limit := range api.PerKey.Limits {
		name := fmt.Sprint(i, "/", w.process.Now().Truncate(limit.Period).Unix())
		names = append(names, name)
		if !w.isBelow(ctx, name, limit.Amount) {
			return false
		}
	}
	if !w.isBelow(ctx, open, int64(api.PerKey.Concurrency)) {
		return false
	}
	for _, name := range append(names, open) {
		w.add(ctx, name, 1)
	}
	defer w.add(ctx, open, -1)

	req, err := http.NewRequestWithContext(ctx, wire.Job.Method, api.URL.String()+wire.Job.Path, nil)
	if err != nil {
		return false
	}
	resp, err := connection{w.stack.API, w.process}.RoundTrip(req)
	if err != nil {
		return false
	}
	defer resp.Body.Close()
	return resp.StatusCode == http.StatusOK
}

func (w *baselineWorker) isBelow(ctx context.Context, counter string, limit int64) bool {
	item, err := w.counters.Get(ctx, table.Key("gate#"+counter, "-"))
	return err == nil && table.Int(item["n"]) < limit
}

func (w *baselineWorker) add(ctx context.Context, counter string, n int64) {
	var update table.Update
	update.Add(update.Path("n"), n)
	_, _, _ = w.counters.Update(ctx, table.Key("gate#"+counter, "-"), &update) // the baseline meets no faults
}

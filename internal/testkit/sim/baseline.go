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
	w := &recipe{
		stack: s, process: p, counters: table.Table{Client: s.Table.Client(p), Name: tableName},
		queue: sqsqueue.Queue{Client: s.queues.Client(p), URL: s.Jobs.Config().URL},
	}
	return sqsqueue.Handler(func(ctx context.Context, messages []queue.Message) (keep []string) {
		var hidings []queue.Hiding
		for _, m := range messages {
			if w.handle(ctx, m) {
				continue
			}
			most := min(time.Second<<min(m.Receives, 20), b.MaxBackoff)
			wait := s.World.Dice(m.ID).WithInt(int64(m.Receives)).Between("backoff", most/2, most)
			keep = append(keep, m.ID)
			hidings = append(hidings, queue.Hiding{Receipt: m.Receipt, For: wait})
		}
		_ = w.queue.Hide(ctx, hidings) // else the queue's visibility timeout applies
		return keep
	})
}

type recipe struct {
	stack    *Stack
	process  *fault.Process
	counters table.Table
	queue    sqsqueue.Queue
}

// handle reports whether it made the message's call.
func (r *recipe) handle(ctx context.Context, m queue.Message) bool {
	var wire struct {
		Job struct{ API, Method, Path string }
	}
	if json.Unmarshal(m.Body, &wire) != nil {
		return false
	}
	api := r.stack.Config().APIs[wire.Job.API]
	deadline, _ := ctx.Deadline()
	if time.Until(deadline) < api.Timeout+time.Second {
		return false
	}
	const open = "open"
	var names []string
	for i, l := range api.PerKey.Limits {
		name := fmt.Sprint(i, "/", r.process.Now().Truncate(l.Period).Unix())
		names = append(names, name)
		if !r.under(ctx, name, l.Amount) {
			return false
		}
	}
	if !r.under(ctx, open, int64(api.PerKey.Concurrency)) {
		return false
	}
	for _, name := range append(names, open) {
		r.add(ctx, name, 1)
	}
	defer r.add(ctx, open, -1)
	req, err := http.NewRequestWithContext(ctx, wire.Job.Method, api.URL.String()+wire.Job.Path, nil)
	if err != nil {
		return false
	}
	resp, err := connection{r.stack.API, r.process}.RoundTrip(req)
	return err == nil && resp.Body.Close() == nil && resp.StatusCode == http.StatusOK
}

func (r *recipe) under(ctx context.Context, counter string, most int64) bool {
	it, err := r.counters.Get(ctx, table.Key("gate#"+counter, "-"))
	return err == nil && table.Int(it["n"]) < most
}

func (r *recipe) add(ctx context.Context, counter string, n int64) {
	var u table.Update
	u.Add(u.Path("n"), n)
	_, _, _ = r.counters.Update(ctx, table.Key("gate#"+counter, "-"), &u) // the baseline meets no faults
}

package engine

import (
	"context"
	"errors"
	"iter"
	"maps"
	"slices"
	"time"

	"github.com/sluice/sluice/internal/config"
	"github.com/sluice/sluice/internal/gate"
	"github.com/sluice/sluice/internal/job"
	"github.com/sluice/sluice/internal/jobstore"
	"github.com/sluice/sluice/internal/parallel"
	"github.com/sluice/sluice/internal/permit/control"
	"github.com/sluice/sluice/internal/schedule"
)

// Overrides returns what operators have said about an API, as it stands now.
func (e *Engine) Overrides(ctx context.Context, api string) (*jobstore.Overrides, error) {
	e.mu.Lock()
	delete(e.overrides, api)
	e.mu.Unlock()
	return e.currentOrders(ctx, api)
}

// ChangeOverrides stores a change to an API's orders, which may be applied more
// than once. Follow it with [Engine.Rouse] if it lets more calls through.
func (e *Engine) ChangeOverrides(ctx context.Context, api string, change func(*jobstore.Overrides)) error {
	defer e.forgetOrders()
	return e.o.Store.ChangeOverrides(ctx, api, change)
}

// WakeLines has an API's waiting jobs ask the gate again: at once in a resident
// process, and otherwise on the pump's first run after every consumer has seen
// the orders. Any sooner, a consumer could park them again in a line that the
// pump, having booked their turns, has put back to sleep.
func (e *Engine) WakeLines(ctx context.Context, api string) error {
	if e.o.Host.Resident {
		for _, l := range e.lanesOf(api) {
			signal(l.news)
		}
		return e.wakeLines(ctx, api)
	}
	lines, err := e.parkedLines(ctx)
	lines = slices.DeleteFunc(lines, func(id schedule.ID) bool { return id.API != api })
	at := e.now().Add(ordersMaxAge)
	return errors.Join(err, parallel.Each(len(lines), func(i int) error { return e.wakeAt(ctx, lines[i], at) }))
}

func (e *Engine) wakeAt(ctx context.Context, id schedule.ID, at gate.Instant) error {
	l, err := e.o.Store.Line(ctx, id)
	for range maxRounds {
		if err != nil || !l.Parked() || l.Wake == at {
			return err
		}
		l.Wake = at
		l, _, err = e.o.Store.SaveLine(ctx, l)
	}
	return errContended
}

func (e *Engine) lanesOf(api string) []*lane {
	e.mu.Lock()
	defer e.mu.Unlock()
	return slices.DeleteFunc(slices.Collect(maps.Values(e.lanes)), func(l *lane) bool { return l.id.api != api })
}

// Holds says why the store of limits cannot hold these terms, if it cannot.
func (e *Engine) Holds(t control.Terms) error { return e.o.Gates.Check(t.Limits, t.Concurrency) }

// IsFollower reports whether the engine keeps a shared store's limits beside its own.
func (e *Engine) IsFollower() bool { return e.o.LimitsVersion == 0 }

// Reopen closes the breakers that stop a key's calls. With force it also forgets
// the pauses that the API asked for, and the counts that it gave.
func (e *Engine) Reopen(ctx context.Context, api *config.API, key string, force bool) error {
	a, _, err := e.askFor(ctx, api, key)
	if err != nil {
		return err
	}
	if force {
		return e.keeper.Reopen(ctx, a)
	}
	return e.keeper.CloseBreakers(ctx, a)
}

// Records yields every record of an API. It reads all that the ledger holds.
func (e *Engine) Records(ctx context.Context, api string) iter.Seq2[*jobstore.Record, error] {
	return e.o.Store.AllRecords(ctx, api)
}

// CancelMany cancels jobs of one API as [Engine.Cancel] does, and returns each
// one's record, or nil after a store's error. Their messages leave the line at
// once, so that they take no turn and count in no backlog.
func (e *Engine) CancelMany(ctx context.Context, records []*jobstore.Record) ([]*jobstore.Record, error) {
	after := make([]*jobstore.Record, len(records))
	err := parallel.Each(len(records), func(i int) (err error) {
		if after[i], err = e.Cancel(ctx, records[i]); err != nil || !after[i].HasPendingDelivery() {
			return err
		}
		// If this process could not announce the end, a consumer will.
		parked, err := e.o.Store.ParkedOf(ctx, after[i])
		if err != nil {
			return err
		}
		return e.release(ctx, parked, func(int) (string, time.Duration) { return group(after[i].Ref), 0 })
	})
	cancelled := map[job.Ref]bool{}
	for _, r := range after {
		if r != nil && r.State == job.Cancelled {
			cancelled[r.Ref] = true
		}
	}
	if len(records) > 0 {
		for _, l := range e.lanesOf(records[0].API) {
			// Delivered again, each is read afresh and found to have ended.
			e.hide(e.leave(l, func(t *task) bool { return cancelled[t.record.Ref] }), func(int) time.Duration { return 0 })
		}
	}
	return after, err
}

package engine

import (
	"context"
	"time"

	"github.com/sluice/sluice/internal/config"
	"github.com/sluice/sluice/internal/gate"
	"github.com/sluice/sluice/internal/jobstore"
	"github.com/sluice/sluice/internal/permit"
	"github.com/sluice/sluice/internal/permit/control"
)

// ordersMaxAge is how long an operator's order can go unseen.
const ordersMaxAge = 10 * time.Second

type cachedOrders struct {
	*jobstore.Overrides
	read gate.Instant
}

func (e *Engine) currentOrders(ctx context.Context, api string) (*jobstore.Overrides, error) {
	now := e.now()
	e.mu.Lock()
	cached := e.overrides[api]
	e.mu.Unlock()
	if cached.Overrides != nil && cached.read <= now && now.Sub(cached.read) < ordersMaxAge {
		return cached.Overrides, nil
	}
	overrides, err := e.o.Store.Overrides(ctx, api)
	if err == nil {
		e.mu.Lock()
		defer e.mu.Unlock()
		e.overrides[api] = cachedOrders{overrides, now}
	}
	return overrides, err
}

func (e *Engine) forgetOrders() {
	e.mu.Lock()
	defer e.mu.Unlock()
	clear(e.overrides)
}

// askFor describes a call of key's under the configuration and the operators'
// orders. It also returns a refusal if they have paused the key.
func (e *Engine) askFor(ctx context.Context, api *config.API, key string) (*permit.Request, *permit.Refusal, error) {
	overrides, err := e.currentOrders(ctx, api.Name)
	if err != nil {
		return nil, nil, err
	}
	quota, override := api.Quota(key), overrides.For(key)
	a := &permit.Request{
		API: api, Key: key, Hold: api.Timeout, Changed: overrides.Changed,
		Own: control.Terms{Limits: quota.Limits, Concurrency: quota.Concurrency}, Shared: control.Terms{Limits: api.Shared},
	}
	if override.Terms != nil {
		a.Own = *override.Terms
	}
	if overrides.Shared != nil {
		a.Shared = *overrides.Shared
	}
	a.Own.Margin, a.Shared.Margin = api.Margin, api.Margin
	if override.Paused {
		return a, &permit.Refusal{Cause: permit.OperatorPaused, Reason: "an operator to resume it", Until: e.now().Add(e.o.Host.Recheck)}, nil
	}
	return a, nil, nil
}

// describe fills in what is particular to t's call.
func (t *task) describe(a permit.Request) *permit.Request {
	j := &t.env.Job
	a.Method, a.Path, a.Costs = j.Method, j.Path, t.costs
	a.Urgent, a.Endpoint, a.Caller = t.record.Urgent, t.record.Endpoint, permit.Fingerprint(j.ID)
	if to := t.record.Redirect; to != nil {
		a.Method, a.Path = to.Method, pathUnder(t.api.URL, to.URL)
	}
	return &a
}

// take asks for a permit for t's call.
func (e *Engine) take(t *task) (*permit.Permit, *permit.Refusal, error) {
	a, held, err := e.askFor(t.work, t.api, t.record.Key)
	if held != nil || err != nil {
		return nil, held, err
	}
	return e.takeFor(t.work, t.describe(*a))
}

func (e *Engine) takeFor(ctx context.Context, a *permit.Request) (*permit.Permit, *permit.Refusal, error) {
	p, no, err := e.keeper.Acquire(ctx, a)
	e.refused(a, no)
	return p, no, err
}

func (e *Engine) refused(a *permit.Request, no *permit.Refusal) {
	if no != nil && e.o.Events.Refused != nil {
		e.o.Events.Refused(a, no)
	}
}

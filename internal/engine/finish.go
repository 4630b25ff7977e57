package engine

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"time"

	"github.com/sluice/sluice/internal/gate"
	"github.com/sluice/sluice/internal/keeper"
	"github.com/sluice/sluice/internal/line"
)

// maxEstimated is how many of the largest backlogs an expected finish looks at.
const maxEstimated = 8

// A Tenant is one key of one API.
type Tenant struct{ API, Key string }

// ExpectedFinish says when the last of these numbers of jobs could start, going
// by the limits on calls. It is zero if an operator has paused any of the largest.
func (e *Engine) ExpectedFinish(ctx context.Context, backlog map[Tenant]int) (time.Time, error) {
	totals := map[string]int{}
	for tenant, n := range backlog {
		totals[tenant.API] += n
	}
	largest := slices.SortedFunc(maps.Keys(backlog), func(a, b Tenant) int {
		return cmp.Or(cmp.Compare(backlog[b], backlog[a]), cmp.Compare(a.API, b.API), cmp.Compare(a.Key, b.Key))
	})
	finish := e.now()
	later := func(at gate.Instant, _ *keeper.Refusal) { finish = max(finish, at) }
	for _, tenant := range largest[:min(len(largest), maxEstimated)] {
		api := e.o.Config.APIs[tenant.API]
		if api == nil {
			continue
		}
		a, held, err := e.askFor(ctx, api, tenant.Key)
		if held != nil || err != nil {
			return time.Time{}, err
		}
		// The keeper's own view is fresh enough while calls go, and costs no read.
		forecast, err := e.keeper.Forecast(ctx, a, e.o.Host.Recheck, nil)
		if err != nil {
			return time.Time{}, err
		}
		if total := totals[api.Name]; total > backlog[tenant] && len(a.Shared.Limits) > 0 {
			later(line.Estimate(forecast.AllKeys(), a, total, 0, e.now()))
			delete(totals, api.Name)
		}
		later(line.Estimate(forecast, a, backlog[tenant], forecast.Pace(a), e.now()))
	}
	return finish.Time(), nil
}

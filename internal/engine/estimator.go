package engine

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/sluice/sluice/internal/gate"
	"github.com/sluice/sluice/internal/job"
	"github.com/sluice/sluice/internal/schedule"
)

const (
	// maxEstimated is how many of the largest workloads an expected finish looks at.
	// Each may cost a read.
	maxEstimated = 100
	// itsTurn is what a job waits for when no limit or pause holds it up.
	itsTurn = "its turn"
)

// An Estimator says when jobs will run. It reads the gates, and package schedule
// does the arithmetic.
type Estimator struct {
	opts   *Options
	limits *Limits
}

// Estimate says when the last of n more jobs in a line could start, and what holds
// it up longest. Until is zero while an operator has paused the key.
func (e *Estimator) Estimate(ctx context.Context, id schedule.ID, n int) (job.Waiting, error) {
	api := e.opts.Config.APIs[id.API]
	if api == nil {
		return job.Waiting{}, fmt.Errorf("no api is named %q", id.API)
	}
	request, paused, err := e.limits.Request(ctx, api, id.Key)
	if err != nil {
		return job.Waiting{}, err
	}
	if paused != nil {
		return job.Waiting{Reason: paused.Reason}, nil
	}
	request.Urgent = id.Urgent
	request.Endpoint = id.Endpoint
	forecast, err := e.limits.Forecast(ctx, request, ForecastMaxAge)
	if err != nil {
		return job.Waiting{}, err
	}
	at, refusal := schedule.Estimate(forecast, request, n, forecast.Pace(request), e.opts.now())
	if refusal == nil {
		return job.Waiting{Reason: itsTurn, Until: at.Time()}, nil
	}
	return job.Waiting{Reason: refusal.Reason, Until: at.Time()}, nil
}

// A Finish is when the last of some jobs could start. If it is Partial, some were
// not looked at, and may take longer.
type Finish struct {
	At      time.Time
	Partial bool
}

// ExpectedFinish estimates the workloads' finish. It is zero if an operator has
// paused any of those that it looks at.
func (e *Estimator) ExpectedFinish(ctx context.Context, workloads []schedule.Workload) (Finish, error) {
	pools := e.pools(workloads)
	finish := e.opts.now()
	for _, pool := range pools[:min(len(pools), maxEstimated)] {
		at, paused, err := e.finishOf(ctx, pool)
		if paused || err != nil {
			return Finish{}, err
		}
		finish = max(finish, at)
	}
	return Finish{At: finish.Time(), Partial: len(pools) > maxEstimated}, nil
}

// SharedFinishes gives the part of [Estimator.ExpectedFinish] that does not depend
// on any key's own limits, for workloads of one API. It leaves none out.
func (e *Estimator) SharedFinishes(ctx context.Context, workloads []schedule.Workload) ([]schedule.SharedFinish, error) {
	var finishes []schedule.SharedFinish
	for _, pool := range e.pools(workloads) {
		if !pool.AllKeys {
			continue
		}
		at, paused, err := e.finishOf(ctx, pool)
		if paused || err != nil {
			return nil, err
		}
		finishes = append(finishes, pool.SharedFinish(at))
	}
	return finishes, nil
}

// pools leaves out the workloads whose API is no longer configured.
func (e *Estimator) pools(workloads []schedule.Workload) []*schedule.Pool {
	configured := slices.DeleteFunc(slices.Clone(workloads), func(w schedule.Workload) bool {
		return e.opts.Config.APIs[w.API] == nil
	})
	return schedule.Pools(configured)
}

func (e *Estimator) finishOf(ctx context.Context, pool *schedule.Pool) (at gate.Instant, paused bool, err error) {
	forKey, refusal, err := e.limits.Request(ctx, e.opts.Config.APIs[pool.API], pool.Key)
	if refusal != nil || err != nil {
		return 0, refusal != nil, err
	}
	// The permit manager's own snapshot is fresh enough while calls go, and costs no read.
	forecast, err := e.limits.Forecast(ctx, forKey, e.opts.Host.Recheck)
	if err != nil {
		return 0, false, err
	}
	return pool.Finish(forecast, forKey, e.opts.now()), false, nil
}

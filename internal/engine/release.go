package engine

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"sync/atomic"
	"time"

	"github.com/sluice/sluice/internal/gate"
	"github.com/sluice/sluice/internal/job"
	"github.com/sluice/sluice/internal/jobstore"
	"github.com/sluice/sluice/internal/parallel"
	"github.com/sluice/sluice/internal/permit"
	"github.com/sluice/sluice/internal/schedule"
)

// releaseLines sends back the jobs of these lines whose turns are within the
// horizon. It reads each line, books turns, and then saves and sends.
func (p *Pump) releaseLines(ctx context.Context, ids []schedule.ID) error {
	slices.SortFunc(ids, func(a, b schedule.ID) int {
		return cmp.Or(cmp.Compare(a.API, b.API), cmp.Compare(a.Key, b.Key), cmp.Compare(a.Endpoint, b.Endpoint))
	})
	plans := make([]*releasePlan, len(ids))
	bytesRead := new(atomic.Int64)
	readErr := parallel.Each(len(ids), func(i int) (err error) {
		plans[i], err = p.openPlan(ctx, ids[i], bytesRead)
		return err
	})
	plans = slices.DeleteFunc(plans, func(plan *releasePlan) bool { return plan == nil })

	groups := groupByGate(plans)
	busyAhead := make([]int, len(groups))
	busy := 0
	for i, group := range groups {
		busyAhead[i] = busy
		if !group[0].readAll {
			busy++
		}
	}
	_ = parallel.Each(len(groups), func(i int) error {
		p.bookTurns(ctx, groups[i], busyAhead[i])
		return nil
	})

	sendErr := parallel.Each(len(plans), func(i int) error {
		return p.carryOut(ctx, plans[i])
	})
	return errors.Join(readErr, sendErr)
}

// openPlan reads a line and its first jobs. It returns nil if there is nothing to do.
func (p *Pump) openPlan(ctx context.Context, id schedule.ID, bytesRead *atomic.Int64) (*releasePlan, error) {
	room := p.waiter.releaseRoom(id)
	if room == 0 {
		return nil, nil
	}
	line, err := p.opts.Store.Line(ctx, id)
	if err != nil || !line.Parked() {
		return nil, err
	}
	plan := &releasePlan{
		store:     p.opts.Store,
		line:      line,
		api:       p.opts.Config.APIs[id.API],
		maxJobs:   maxReleased,
		room:      room,
		bytesRead: bytesRead,
	}
	plan.waitlist = schedule.Waitlist{
		Line: line.Line,
		Job:  func(i int) *permit.Request { return plan.request(ctx, i) },
	}
	if plan.api != nil {
		plan.forKey, plan.paused, err = p.limits.Request(ctx, plan.api, id.Key)
		if err != nil {
			return nil, err
		}
	}
	plan.readPage(ctx)
	if plan.err != nil {
		return nil, plan.err
	}
	return plan, nil
}

// groupByGate groups the plans that need turns, which come sorted by API and key.
// Lines that wait for the same gate are planned together, so that they share it fairly.
func groupByGate(plans []*releasePlan) [][]*releasePlan {
	var groups [][]*releasePlan
	for _, plan := range plans {
		if plan.api == nil || plan.paused != nil || len(plan.jobs) == 0 {
			continue
		}
		last := len(groups) - 1
		if last >= 0 && plan.competesWith(groups[last][0]) {
			groups[last] = append(groups[last], plan)
		} else {
			groups = append(groups, []*releasePlan{plan})
		}
	}
	return groups
}

// bookTurns books turns for one group of lines.
func (p *Pump) bookTurns(ctx context.Context, plans []*releasePlan, busyAhead int) {
	var waitlists []*schedule.Waitlist
	for i, forecast := range p.forecasts(ctx, plans) {
		if forecast == nil {
			continue
		}
		plans[i].waitlist.Gates = forecast
		p.waiter.paceRelease(plans[i], forecast, busyAhead)
		waitlists = append(waitlists, &plans[i].waitlist)
	}
	now := p.opts.now()
	schedule.Plan(waitlists, now, now.Add(p.opts.Host.Horizon))
}

// forecasts reads the gates of each plan in a group. Lines of one key get the same
// forecast, and all spend one copy of the API's gate. Where a read fails, the
// forecast is nil and the plan has the error.
func (p *Pump) forecasts(ctx context.Context, plans []*releasePlan) []*permit.Forecast {
	sameKeyAsLast := func(i int) bool { return plans[i].line.ID.Key == plans[i-1].line.ID.Key }
	forecasts := make([]*permit.Forecast, len(plans))
	forecasts[0], plans[0].err = p.limits.manager.Forecast(ctx, plans[0].forKey, 0, nil)
	_ = parallel.Each(len(plans)-1, func(n int) error {
		i := n + 1
		if !sameKeyAsLast(i) {
			forecasts[i], plans[i].err = p.limits.manager.Forecast(ctx, plans[i].forKey, 0, forecasts[0])
		}
		return nil
	})
	for i := 1; i < len(plans); i++ {
		if sameKeyAsLast(i) {
			forecasts[i] = forecasts[i-1]
			plans[i].err = plans[i-1].err
		}
	}
	return forecasts
}

// carryOut saves a line's turns and when it is next due, and then sends its jobs.
func (p *Pump) carryOut(ctx context.Context, plan *releasePlan) error {
	now := p.opts.now()
	turns := plan.waitlist.Turns
	if plan.api == nil {
		// The API is no longer configured. The consumer will say so of each job.
		turns = slices.Repeat([]gate.Instant{now}, len(plan.jobs))
	}
	if len(turns) == 0 {
		p.limits.reportRefusal(plan.forKey, cmp.Or(plan.paused, plan.waitlist.Refusal))
	}

	line := plan.line
	wake := plan.nextWake(len(turns), &p.opts.Host, now)
	if len(turns) > 0 || wake != line.Wake {
		next := *line
		next.Line = plan.waitlist.Line
		next.Wake = wake
		next.Closing = false
		current, saved, err := p.opts.Store.SaveLine(ctx, &next)
		if !saved {
			return err // with no error, another pump has these jobs in hand
		}
		line = current
	}

	group := jobstore.MessageGroup(job.Ref{API: line.ID.API, Key: line.ID.Key})
	err := p.lines.unpark(ctx, plan.jobs[:len(turns)], func(i int) (string, time.Duration) {
		return group, p.waiter.releaseDelay(turns[i])
	})
	if err == nil && plan.readAll && len(turns) == len(plan.jobs) {
		err = p.opts.Store.CloseLine(ctx, line)
	}
	return errors.Join(plan.err, err)
}

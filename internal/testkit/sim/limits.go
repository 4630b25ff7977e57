package sim

import (
	"fmt"
	"path"
	"slices"
	"sort"
	"time"

	"github.com/sluice/sluice/internal/config"
	"github.com/sluice/sluice/internal/gate"
)

// This file counts calls against limits, with arithmetic of its own.

// judgeLimits holds each call to the configuration in force when it arrived.
// Just after a deploy, while old invocations finish, either one will do.
func (s *Stack) judgeLimits(f Findings, calls []Call) {
	excesses := make([]map[int]string, len(s.deploys))
	for i, d := range s.deploys {
		var settled time.Time
		var earlier *config.Config
		if i > 0 {
			settled = d.at.Add(s.setup.Timeout)
			earlier = s.deploys[i-1].config
		}
		excesses[i] = s.excess(calls, d.config, earlier, settled)
	}
	for i, c := range calls {
		now := sort.Search(len(s.deploys), func(d int) bool { return s.deploys[d].at.After(c.At) }) - 1
		why := excesses[now][i]
		if now > 0 && c.At.Sub(s.deploys[now].at) < s.setup.Timeout && excesses[now-1][i] == "" {
			continue
		}
		if why != "" {
			f.add(NeverOver, "%s of key %q at %s: %s", c.ID, c.Key, clock(c.At), why)
		}
	}
}

// excess says, by index, which calls c does not allow. A window that the
// earlier configuration also had counts every call; any other limit counts
// those since the deploy settled.
func (s *Stack) excess(calls []Call, c, earlier *config.Config, settled time.Time) map[int]string {
	type scope struct {
		api, key string
		shared   bool
		limit    int
	}
	over := map[int]string{}
	tallies := map[scope]*tally{}
	open := map[scope][]time.Time{}
	for i := range calls {
		call := &calls[i]
		api := c.APIs[call.API]
		if api == nil {
			continue
		}
		quota := api.Quota(call.Key)
		for n, l := range slices.Concat(quota.Limits, api.Shared) {
			id := scope{api: call.API, key: call.Key, limit: n}
			if n >= len(quota.Limits) {
				id = scope{api: call.API, shared: true, limit: n - len(quota.Limits)}
			}
			if call.At.Before(settled) && !hadWindow(earlier, call, l) {
				continue
			}
			if tallies[id] == nil {
				tallies[id] = &tally{limit: l, jitter: api.Margin + s.lead}
			}
			if used, ok := tallies[id].spend(call); !ok {
				over[i] = fmt.Sprintf("%.1f against %s as a %s", used, l, l.Algorithm)
			}
		}
		id := scope{api: call.API, key: call.Key}
		open[id] = append(slices.DeleteFunc(open[id], func(end time.Time) bool { return !end.After(call.At) }), call.End)
		if quota.Concurrency > 0 && len(open[id]) > quota.Concurrency {
			over[i] = fmt.Sprintf("%d at once, where %d may be", len(open[id]), quota.Concurrency)
		}
	}
	return over
}

func hadWindow(c *config.Config, call *Call, l gate.Limit) bool {
	api := c.APIs[call.API]
	return api != nil && !l.Algorithm.Refills() &&
		slices.ContainsFunc(slices.Concat(api.Quota(call.Key).Limits, api.Shared), func(old gate.Limit) bool { return old.Meter == l.Meter })
}

// A tally is what was spent against one limit.
type tally struct {
	limit gate.Limit
	// jitter is how much calls can bunch up on their way, which shows in a bucket
	// that has too little burst to give up for it.
	jitter time.Duration

	used  float64
	spent []spending
	// A bucket drains from when it was last looked at. It may be off by its
	// largest refund, which the API and the gate make at different instants.
	looked  time.Time
	refunds []spending
	slack   float64
}

type spending struct {
	until  time.Time
	amount float64
}

// costOf is what a call declared against l, and the less of that and its real cost.
func costOf(c *Call, l *gate.Limit) (declared, least float64) {
	switch {
	case !config.Covers(l.Match, c.Method, "/"+path.Base(path.Dir(c.URL.Path))+"/"+c.ID):
		return 0, 0
	case l.Counts == "":
		return 1, 1
	}
	declared = float64(c.Costs[l.Counts])
	if actual, stated := c.Actual[l.Counts]; stated {
		return declared, min(declared, float64(actual))
	}
	return declared, declared
}

// spend counts a call, and reports whether the limit allowed it.
func (t *tally) spend(c *Call) (used float64, ok bool) {
	declared, least := costOf(c, &t.limit)
	if declared == 0 {
		return t.used, true
	}
	if t.limit.Algorithm.Refills() {
		return t.pour(c, declared, declared-least)
	}
	for len(t.spent) > 0 && !t.spent[0].until.After(c.At) {
		t.used = t.used - t.spent[0].amount
		t.spent = t.spent[1:]
	}
	until := c.At.Add(t.limit.Period)
	if t.limit.Algorithm == gate.FixedWindow {
		until = t.limit.WindowEnd(gate.At(c.At)).Time()
	}
	t.used = t.used + least
	t.spent = append(t.spent, spending{until, least})
	return t.used, t.used <= float64(t.limit.Amount)
}

func (t *tally) pour(c *Call, cost, refund float64) (used float64, ok bool) {
	const rounding = 0.01
	rate := float64(t.limit.Amount) / t.limit.Period.Seconds()
	t.refunds = slices.DeleteFunc(t.refunds, func(r spending) bool {
		due := !r.until.After(c.At)
		if due {
			t.used -= r.amount
		}
		return due
	})
	before := max(0, t.used-rate*c.At.Sub(t.looked).Seconds())
	t.used = before + cost
	t.looked = c.At
	if refund > 0 {
		t.refunds = append(t.refunds, spending{c.End, refund})
		t.slack = max(t.slack, refund)
	}
	return t.used, before <= max(float64(t.limit.Burst)-cost, rate*t.jitter.Seconds())+t.slack+rounding
}

// Speed is the time that the best schedule needs for the calls that succeeded,
// over the time that they took. That schedule has one key and every job at hand
// from the start; it needs no margin, and knows each call's real cost.
func (s *Stack) Speed() float64 {
	calls := slices.DeleteFunc(s.API.Calls(), func(c Call) bool { return !c.succeeded() })
	start := s.accepted[0].at
	quota := s.Config().APIs[calls[0].API].Quota(calls[0].Key)
	tallies := make([]tally, len(quota.Limits))
	var open []time.Time
	at := start
	best := start
	took := start
	for _, c := range calls {
		if len(open) == quota.Concurrency && len(open) > 0 {
			at = later(at, open[0])
			open = open[1:]
		}
		for i, l := range quota.Limits {
			tallies[i].limit = l
			at = tallies[i].earliest(&c, at)
		}
		end := at.Add(c.End.Sub(c.At))
		best = later(best, end)
		took = later(took, c.End)
		c.At = at
		c.End = at
		for i := range tallies {
			tallies[i].spend(&c)
		}
		if quota.Concurrency > 0 {
			i, _ := slices.BinarySearchFunc(open, end, time.Time.Compare)
			open = slices.Insert(open, i, end)
		}
	}
	return best.Sub(start).Seconds() / took.Sub(start).Seconds()
}

// earliest is the first instant, not before from, at which the limit has room for c.
func (t *tally) earliest(c *Call, from time.Time) time.Time {
	_, cost := costOf(c, &t.limit)
	used := t.used
	if t.limit.Algorithm.Refills() {
		for _, r := range t.refunds {
			used -= r.amount
		}
		over := used - max(0, float64(t.limit.Burst)-cost)
		return later(from, t.looked.Add(time.Duration(over/float64(t.limit.Amount)*float64(t.limit.Period))))
	}
	for _, s := range t.spent {
		if used+cost <= float64(t.limit.Amount) {
			break
		}
		used = used - s.amount
		from = later(from, s.until)
	}
	return from
}

func later(a, b time.Time) time.Time {
	if b.After(a) {
		return b
	}
	return a
}

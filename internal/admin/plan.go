package admin

import (
	"cmp"
	"context"
	"fmt"
	"log/slog"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/sluice/sluice/internal/config"
	"github.com/sluice/sluice/internal/gate"
	"github.com/sluice/sluice/internal/gate/memgate"
	"github.com/sluice/sluice/internal/permit"
	"github.com/sluice/sluice/internal/permit/control"
	"github.com/sluice/sluice/internal/schedule"
)

const (
	maxPlanned     = 1_000_000_000
	maxLatency     = 24 * time.Hour
	defaultLatency = 300 * time.Millisecond
)

// A Workload is jobs that are yet to be sent.
type Workload struct {
	Scope
	Jobs int `json:"jobs"`
	// Keys share the jobs evenly, each with the limits of the one in Scope.
	Keys int `json:"keys,omitempty"`
	// Latency, in seconds, is as last measured if zero.
	Latency float64 `json:"latency_s,omitempty"`
	// Method, Path and Cost describe each job to the limits that care.
	Method string           `json:"method,omitempty"`
	Path   string           `json:"path,omitempty"`
	Cost   map[string]int64 `json:"cost,omitempty"`
}

// A Plan is what a workload would take, if no call failed.
type Plan struct {
	API  string `json:"api"`
	Jobs int    `json:"jobs"`
	// Ahead is the key's backlog, which goes first.
	Ahead   int       `json:"ahead"`
	Latency float64   `json:"latency_s"`
	At      time.Time `json:"at"`
	Finish  time.Time `json:"finish"`
	Seconds float64   `json:"duration_s"`
	// Binding is what holds the jobs up longest.
	Binding string `json:"binding"`
	// Cost is the sum of Items, in dollars.
	Cost  float64  `json:"cost_usd"`
	Items []Item   `json:"items"`
	Notes []string `json:"notes"`
}

// Plan implements [Operator].
func (d *Direct) Plan(ctx context.Context, w Workload) (Plan, error) {
	api, err := w.check(d.config)
	if err != nil {
		return Plan{}, err
	}
	status, err := d.Status(ctx, Scope{API: api.Name, Key: new(w.key())})
	if err != nil {
		return Plan{}, err
	}
	ask, forecast, err := d.preview(ctx, api, schedule.ID{API: api.Name, Key: w.key()})
	if err != nil {
		return Plan{}, err
	}
	key := status.APIs[0].Keys[0]
	plan, err := w.plan(forecast, ask, key.Backlog)
	if key.Paused {
		plan.Notes = append(plan.Notes, "An operator has paused these calls; the finish is for a resume now.")
	}
	if key.Partial {
		plan.Notes = append(plan.Notes, fmt.Sprintf("Some of the queue's %d messages have yet to reach a line, and are not counted as waiting.", status.Queue))
	}
	if len(ask.Shared.Limits) > 0 {
		plan.Notes = append(plan.Notes, "Other keys' backlogs are not counted against the limits that all keys share.")
	}
	return plan, err
}

// PlanAfresh plans by a configuration alone, with nothing spent.
func PlanAfresh(ctx context.Context, c *config.Config, w Workload) (Plan, error) {
	api, err := w.check(c)
	if err != nil {
		return Plan{}, err
	}
	quota := api.Quota(w.key())
	ask := &permit.Request{
		API: api, Key: w.key(),
		Own:    control.Terms{Limits: quota.Limits, Concurrency: quota.Concurrency, Margin: api.Margin},
		Shared: control.Terms{Limits: api.Shared, Margin: api.Margin},
	}
	k := permit.New(permit.Options{Store: memgate.New(), Now: time.Now, Log: slog.New(slog.DiscardHandler)})
	forecast, err := k.Forecast(ctx, ask, 0, nil)
	if err != nil {
		return Plan{}, err
	}
	return w.plan(forecast, ask, 0)
}

func (w *Workload) check(c *config.Config) (*config.API, error) {
	switch {
	case w.Jobs < 1 || w.Jobs > maxPlanned:
		return nil, refuse(ErrInvalid, "--jobs is from 1 to %d, not %d", maxPlanned, w.Jobs)
	case w.Keys < 0 || w.Keys > w.Jobs:
		return nil, refuse(ErrInvalid, "--keys is from 1 to the number of jobs, not %d", w.Keys)
	case w.Latency < 0 || w.Latency > maxLatency.Seconds():
		return nil, refuse(ErrInvalid, "--latency is from 0 to %s", maxLatency)
	}
	return one(c, w.Scope)
}

func (w *Workload) plan(f *permit.Forecast, a *permit.Request, ahead int) (Plan, error) {
	own, shared := f.Usage()
	a.Method = strings.ToUpper(cmp.Or(w.Method, "GET"))
	a.Path = cmp.Or(w.Path, "/")
	a.Costs = w.Cost
	notes, err := checkCosts(a, slices.Concat(own.Terms.Limits, shared.Terms.Limits))
	if err != nil {
		return Plan{}, err
	}
	latency := cmp.Or(time.Duration(w.Latency*float64(time.Second)), own.State.Latency, defaultLatency)
	var pace time.Duration
	if own.Terms.Concurrency > 0 {
		pace = latency / time.Duration(own.Terms.Concurrency)
	}
	keys := max(1, w.Keys)
	from := now()
	allKeys := f.AllKeys()
	last, refusal := schedule.Estimate(f, a, ahead+(w.Jobs+keys-1)/keys, pace, from)
	if keys > 1 {
		at, sharedRefusal := schedule.Estimate(allKeys, a, ahead+w.Jobs, 0, from)
		if at > last {
			last = at
			refusal = sharedRefusal
		}
	}
	var binding string
	if refusal != nil {
		binding = refusal.Reason
	}
	switch {
	case last.Sub(from) >= schedule.Farthest:
		notes = append(notes, "That is more than a hundred years, where the estimate stops.")
	case binding == "" && pace > 0 && last > from:
		binding = atOnce(own.Terms.Concurrency)
	}
	p := Plan{
		API: a.API.Name, Jobs: w.Jobs, Ahead: ahead, Latency: latency.Seconds(), At: from.Time(), Finish: last.Add(latency).Time(),
		Seconds: (last.Sub(from) + latency).Seconds(), Binding: cmp.Or(binding, "no limit"), Notes: append(notes, billNotes...),
		Items: bill(usage{jobs: w.Jobs, latency: latency, span: last.Sub(from), leased: pace > 0, shared: len(shared.Terms.Limits) > 0}),
	}
	for _, item := range p.Items {
		p.Cost += item.Cost
	}
	return p, nil
}

// checkCosts refuses costs that no job could have, and notes the limits that the
// plan has to leave out.
func checkCosts(a *permit.Request, limits []gate.Limit) (notes []string, err error) {
	for _, name := range slices.Sorted(maps.Keys(a.Costs)) {
		if a.Costs[name] < 0 || !slices.ContainsFunc(limits, func(l gate.Limit) bool { return l.Counts == name }) {
			return nil, refuse(ErrInvalid, "--cost %s=%d: give an amount of something that a limit of %s counts", name, a.Costs[name], a.API.Name)
		}
	}
	for _, l := range limits {
		cost := a.Costs[l.Counts]
		switch {
		case !config.Covers(l.Match, a.Method, a.Path):
			notes = append(notes, fmt.Sprintf("The limit of %s is left out; give a --method and --path that it covers.", l))
		case l.Counts != "" && cost == 0:
			notes = append(notes, fmt.Sprintf("The limit of %s is left out; give --cost %s=N.", l, l.Counts))
		case cost > l.Quota(false):
			return nil, refuse(ErrInvalid, "a cost of %d can never fit the limit of %s", cost, l)
		}
	}
	return notes, nil
}

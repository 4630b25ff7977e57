package engine_test

import (
	"strconv"
	"testing"
	"time"

	"github.com/sluice/sluice/internal/cli/datadir"
	"github.com/sluice/sluice/internal/config"
	"github.com/sluice/sluice/internal/embedded"
	"github.com/sluice/sluice/internal/engine"
	"github.com/sluice/sluice/internal/schedule"
)

func TestTheExpectedFinishCountsEveryLimitOrSaysThatItIsPartial(t *testing.T) {
	of := func(key, path string, jobs int) schedule.Workload {
		return schedule.Workload{Tenant: schedule.Tenant{API: "books", Key: key}, Endpoint: path, Method: "GET", Path: path, Jobs: jobs}
	}
	keys := func(n, jobs int) (all []schedule.Workload) {
		for i := range n {
			all = append(all, of(strconv.Itoa(i), "", jobs))
		}
		return all
	}
	costly := of("", "", 100)
	costly.Costs = map[string]int64{"tokens": 100 * 50}
	for _, c := range []struct {
		fields    string
		workloads []schedule.Workload
		want      time.Duration
		partial   bool
	}{
		{"limits: [500/second, 600000/day]", []schedule.Workload{of("", "", 700_000)}, 24 * time.Hour, false},
		{"limits: [500/second, {rate: 10/hour, match: /x}]", []schedule.Workload{of("", "", 900), of("", "/x", 25)}, 2 * time.Hour, false},
		{"limits: [30/hour, {rate: 99/hour, match: /x}]", []schedule.Workload{of("", "", 20), of("", "/x", 20)}, time.Hour, false},
		{"limits: [{rate: 1000/hour, counts: tokens}]", []schedule.Workload{costly}, 4 * time.Hour, false},
		{"limits: [500/second], keys: {slow: {limits: [1/hour]}}", append(keys(30, 50), of("slow", "", 4)), 3 * time.Hour, false},
		{"limits: [{rate: 100/hour, scope: api}]", keys(500, 1), 4 * time.Hour, true},
	} {
		store, err := embedded.Open(t.Context(), t.TempDir(), nil)
		if err != nil {
			t.Fatal(err)
		}
		defer store.Close()
		o, err := datadir.Options(store, datadir.Scratch)
		if err != nil {
			t.Fatal(err)
		}
		now := time.Now()
		o.Store.Now = func() time.Time { return now }
		o.Config, err = config.Parse("", []byte("apis: {books: {url: https://api.invalid, "+c.fields+"}}"))
		if err != nil {
			t.Fatal(err)
		}
		e, err := engine.New(o)
		if err != nil {
			t.Fatal(err)
		}
		finish, err := e.Estimator.ExpectedFinish(t.Context(), c.workloads)
		if got := finish.At.Sub(now); err != nil || got < c.want || got > c.want+c.want/20 || finish.Partial != c.partial {
			t.Errorf("%s: in %v, partial %t, %v; want %v", c.fields, got, finish.Partial, err, c.want)
		}
	}
}

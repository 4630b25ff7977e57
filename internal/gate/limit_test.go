package gate_test

import (
	"strings"
	"testing"
	"time"

	"github.com/sluice/sluice/internal/gate"
)

type fataler interface{ Fatal(...any) }

func prepare(t fataler, limits ...gate.Limit) []gate.Limit {
	ready, err := gate.Prepare(limits...)
	if err != nil {
		t.Fatal(err)
	}
	return ready
}

func TestParseAlgorithm(t *testing.T) {
	for a := range gate.LeakyBucket + 1 {
		for _, name := range []string{a.String(), " " + strings.ToUpper(strings.ReplaceAll(a.String(), "-", "_"))} {
			if got, err := gate.ParseAlgorithm(name); err != nil || got != a {
				t.Errorf("%q: got %v, %v", name, got, err)
			}
		}
	}
	if _, err := gate.ParseAlgorithm("gcra"); err == nil || !strings.Contains(err.Error(), "token-bucket") {
		t.Errorf("got %v, want an error that lists the algorithms", err)
	}
}

func TestPrepareNamesTheMistake(t *testing.T) {
	for want, l := range map[string]gate.Limit{
		"unknown algorithm":     {Algorithm: 9},
		"only a token-bucket":   {Burst: 5},
		"the burst must be":     {Algorithm: gate.TokenBucket, Burst: -1},
		"10 years to refill":    {Algorithm: gate.TokenBucket, Burst: gate.MaxAmount},
		"only a fixed-window":   {Zone: time.UTC},
		"must divide a day":     {Algorithm: gate.FixedWindow, Zone: time.UTC},
		"can reserve none":      {Algorithm: gate.LeakyBucket, Reserve: 1},
		"must leave some":       {Reserve: 10},
		"leave some of the lim": {Algorithm: gate.TokenBucket, Burst: 3, Reserve: 3},
	} {
		l.Amount = 10
		l.Period = 7 * time.Minute
		if _, err := gate.Prepare(l); err == nil || !strings.Contains(err.Error(), want) || !strings.HasPrefix(err.Error(), "10/7m: ") {
			t.Errorf("got %v, want the limit's name and %q", err, want)
		}
	}
}

func TestMeterFollowsTheShapeAndNotTheAmount(t *testing.T) {
	meter := func(l gate.Limit) gate.MeterID { return prepare(t, l)[0].Meter }
	plain := gate.Limit{Amount: 60, Period: time.Minute}
	if meter(plain) != meter(gate.Limit{Amount: 90, Period: time.Minute, Reserve: 5}) {
		t.Error("a raised limit has another meter")
	}
	seen := map[gate.MeterID]gate.Limit{}
	for _, l := range []gate.Limit{
		plain,
		{Amount: 60, Period: time.Hour},
		{Amount: 60, Period: time.Minute, Counts: "tokens"},
		{Amount: 60, Period: time.Minute, Match: "tokens"},
		{Amount: 60, Period: time.Minute, Algorithm: gate.FixedWindow},
		{Amount: 60, Period: time.Minute, Algorithm: gate.FixedWindow, Zone: zone(t, "Asia/Kolkata")},
	} {
		if other, taken := seen[meter(l)]; taken {
			t.Errorf("%+v shares a meter with %+v", l, other)
		}
		seen[meter(l)] = l
	}
	if twins := prepare(t, plain, plain); twins[0].Meter == twins[1].Meter {
		t.Error("two limits of one key share a meter, so each call would count twice")
	}
}

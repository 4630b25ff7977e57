package admin

import (
	"errors"
	"strings"
	"testing"

	"github.com/sluice/sluice/internal/gate"
)

// inForce gives each key's limits, then those of "small", then the shared ones.
func (d *deployment) inForce() string {
	var all []string
	for _, q := range must(d.Limits(d.ctx, LimitChange{})).Quotas {
		all = append(all, q.InForce)
	}
	return strings.Join(all, " | ")
}

func TestOverridesChangeOnlyWhatTheyName(t *testing.T) {
	small := Scope{Key: new("small")}
	simulate(t, "limits: [60/minute, 5000/day], keys: {small: {limits: [10/minute, 100/day]}}", func(d *deployment) {
		for _, step := range []struct {
			LimitChange
			want string
		}{
			{LimitChange{Limits: []string{"5/min"}}, "5/minute, 5000/day | 5/minute, 100/day"},
			{LimitChange{Scope: small, Limits: []string{"1/second"}, Concurrency: new(2)}, "5/minute, 5000/day | 5/minute, 100/day, 1/second, 2 at once"},
			{LimitChange{Scope: small, Limits: []string{"9/hour"}, Only: true}, "5/minute, 5000/day | 9/hour, 2 at once"},
			{LimitChange{Limits: []string{"{rate: 70/minute, scope: api}"}}, "5/minute, 5000/day | 9/hour, 2 at once | 70/minute"},
			{LimitChange{Shared: true, Clear: true}, "5/minute, 5000/day | 9/hour, 2 at once"},
			{LimitChange{Scope: small, Clear: true}, "5/minute, 5000/day | 5/minute, 100/day"},
			{LimitChange{Clear: true}, "60/minute, 5000/day | 10/minute, 100/day"},
		} {
			must(d.Limits(d.ctx, step.LimitChange))
			if d.inForce() != step.want {
				t.Errorf("after %+v: got %s, want %s", step.LimitChange, d.inForce(), step.want)
			}
		}
	})
}

func TestARefusedOverrideChangesNothing(t *testing.T) {
	simulate(t, "concurrency: 3", func(d *deployment) {
		for why, change := range map[string]LimitChange{
			"rate":      {Limits: []string{"5/minute", "fast"}},
			"log":       {Limits: []string{"{rate: 1000000/day, algorithm: sliding-log}"}},
			"tokens":    {Limits: []string{"{rate: 5/minute, counts: tokens}"}},
			"--key":     {Limits: []string{"5/minute"}, Shared: true, Scope: Scope{Key: new("a")}},
			"any limit": {Concurrency: new(0)},
			"at least":  {Concurrency: new(-1)},
		} {
			if _, err := d.Limits(d.ctx, change); !errors.Is(err, ErrInvalid) || !strings.Contains(err.Error(), why) || d.inForce() != "3 at once" {
				t.Errorf("%s: got %v, and %s in force", why, err, d.inForce())
			}
		}
	})
}

func TestABareRateKeepsTheLimitsShape(t *testing.T) {
	bucket := gate.Limit{Amount: 100, Algorithm: gate.TokenBucket, Burst: 20, Reserve: 10}
	for amount, want := range map[int64][2]int64{50: {10, 5}, 1000: {20, 19}, 1: {1, 0}} {
		if l := resized(bucket, amount); l.Algorithm != gate.TokenBucket || [2]int64{l.Burst, l.Reserve} != want {
			t.Errorf("at %d: got a burst of %d and a reserve of %d, want %v", amount, l.Burst, l.Reserve, want)
		}
	}
}

package httplimit_test

import (
	"context"
	"net/http"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/sluice/sluice/internal/gate"
	"github.com/sluice/sluice/internal/gate/gateclient"
	"github.com/sluice/sluice/internal/testkit/gateclienttest"
	"github.com/sluice/sluice/limiter"
	"github.com/sluice/sluice/limiter/httplimit"
)

// A distant store takes a millisecond to decide.
type distant struct{ *gateclienttest.Store }

func (d distant) Acquire(ctx context.Context, key string, r gate.Request, now gate.Instant) (gate.Decision, error) {
	defer time.Sleep(time.Millisecond)
	return d.Store.Acquire(ctx, key, r, now)
}

func TestAFloodThatALaterRuleRefusesCostsTheEarlierOnesNothing(t *testing.T) {
	for name, client := range map[string]httplimit.Rule{
		"plain":     {},
		"soft":      {SoftPercent: 10},
		"penalized": {Penalty: &httplimit.Penalty{After: 1, Within: time.Hour, For: time.Hour, Limits: limiter.MustParse("1/day")}},
	} {
		synctest.Test(t, func(t *testing.T) {
			client.Name = "client"
			client.Key = []httplimit.KeyPart{httplimit.Header("User")}
			client.Limits = limiter.MustParse("1/hour")
			everyone := httplimit.Rule{Name: "everyone", Limits: []limiter.Limit{{Amount: 1000, Period: time.Second, Algorithm: limiter.TokenBucket, Burst: 10}}}
			store := gateclienttest.New()
			s := newSite(t, httplimit.Config{
				Rules: []httplimit.Rule{everyone, client},
				Name:  "shop", Store: (*limiter.Store)(gateclient.NewStore(distant{store}, nil)),
			})
			s.expect(get("/", "User", "flood"), 200, 429, 429)
			before := store.Calls.Load()
			s.expect(get("/", "User", "flood"), slices.Repeat([]int{http.StatusTooManyRequests}, 100)...)
			if calls := store.Calls.Load() - before; calls != 0 {
				t.Errorf("%s: the flood made %d calls to the store", name, calls)
			}
			s.expect(get("/", "User", "other"), 200)
			s.counted("everyone", httplimit.Counts{Allowed: 2})
		})
	}
}

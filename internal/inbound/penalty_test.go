package inbound

import (
	"os"
	"testing"
	"testing/synctest"
	"time"

	"github.com/sluice/sluice/internal/gate"
	"github.com/sluice/sluice/internal/gate/gateclient"
	"github.com/sluice/sluice/internal/gate/memgate"
	"github.com/sluice/sluice/internal/testkit/gateclienttest"
)

func TestAStoredPenaltyIsRead(t *testing.T) {
	sample, err := os.ReadFile("testdata/penalty-v1.txt")
	if err != nil {
		t.Fatal(err)
	}
	rule, err := NewRule("login", Policy{
		Limits:  []gate.Limit{{Amount: 5, Period: time.Minute}},
		Penalty: &Penalty{After: 3, Within: time.Minute, For: time.Hour, Limits: []gate.Limit{{Amount: 1, Period: 10 * time.Minute}}},
	})
	if err != nil {
		t.Fatal(err)
	}
	synctest.Test(t, func(t *testing.T) { // the sample ends an hour into virtual time
		store := memgate.New()
		now := gate.At(time.Now())
		_, _ = store.Amend(t.Context(), "p:5:login,3:ann", gate.Amendment{To: string(sample), Until: now.Add(2 * time.Hour)}, now)
		guard := NewGuard(Options{Options: gateclient.Options{Store: store, Prefix: "p:"}})
		for _, step := range []struct {
			after     time.Duration
			penalized bool
		}{{time.Hour - time.Microsecond, true}, {time.Microsecond, false}} {
			time.Sleep(step.after)
			a := guard.Decide(t.Context(), []Check{{Rule: rule, Scope: "login", Client: []string{"ann"}}})
			if !a.Allowed || a.Penalized != step.penalized {
				t.Errorf("at %s: %+v", time.Now(), a)
			}
		}
	})
}

func TestAPenaltyLastsItsTimeWhateverTheWorkersClocks(t *testing.T) {
	rule, err := NewRule("login", Policy{
		Limits:  []gate.Limit{{Amount: 1, Period: time.Second}},
		Penalty: &Penalty{After: 1, Within: time.Minute, For: time.Minute, Limits: []gate.Limit{{Amount: 100, Period: time.Minute}}},
	})
	if err != nil {
		t.Fatal(err)
	}
	penalized := func(t *testing.T, store gate.Store) bool {
		guard := NewGuard(Options{Options: gateclient.Options{Store: store}})
		return guard.Decide(t.Context(), []Check{{Rule: rule, Client: []string{"ann"}}}).Penalized
	}
	for _, ahead := range []struct{ writer, reader time.Duration }{{-time.Hour, 0}, {time.Hour, 0}, {0, time.Hour}, {0, -time.Hour}} {
		store := memgate.New()
		gateclienttest.OnWrongClock(t, store, 0, ahead.writer, func(t *testing.T, store gate.Store) {
			if penalized(t, store) || !penalized(t, store) {
				t.Fatal("the first refusal did not bring the penalty")
			}
		})
		gateclienttest.OnWrongClock(t, store, 58*time.Second, ahead.reader, func(t *testing.T, store gate.Store) {
			if !penalized(t, store) {
				t.Errorf("%+v: the penalty ended early", ahead)
			}
			time.Sleep(2 * time.Second)
			if penalized(t, store) {
				t.Errorf("%+v: the penalty did not end", ahead)
			}
		})
	}
}

package inbound

import (
	"os"
	"testing"
	"testing/synctest"
	"time"

	"github.com/sluice/sluice/internal/backend"
	"github.com/sluice/sluice/internal/gate"
	"github.com/sluice/sluice/internal/gate/memgate"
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
		store, now := memgate.New(), gate.At(time.Now())
		_, _ = store.Amend(t.Context(), "p:5:login,3:ann", gate.Amendment{To: string(sample), Until: now.Add(2 * time.Hour)}, now)
		guard := NewGuard(Options{Options: backend.Options{Store: store, Prefix: "p:"}})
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

package engine

import (
	"testing"
	"time"

	"github.com/sluice/sluice/internal/config"
	"github.com/sluice/sluice/internal/job"
	"github.com/sluice/sluice/internal/jobstore"
)

func TestWaitingDoesNotGiveATaskMoreTime(t *testing.T) {
	apis := map[string]*config.API{"books": {Timeout: 10 * time.Second}}
	x := &Executor{opts: &Options{Config: &config.Config{APIs: apis}}}
	waiting := &task{
		envelope: jobstore.Envelope{Job: job.Job{API: "books"}},
		record:   &jobstore.Record{},
		timeLeft: time.Minute,
		since:    someInstant,
	}
	if err := x.load(waiting); err != nil {
		t.Fatal(err)
	}

	waiting.hasTurn = true
	waiting.since = someInstant.Add(5 * time.Second)
	waiting.answer = &admission{outcome: granted}
	err := x.load(waiting)
	if got := waiting.lastStart.Sub(someInstant); err != nil || got != 48*time.Second || !waiting.hasTurn {
		t.Errorf("the call may start for %v, has its turn: %t, %v; want 48s and true", got, waiting.hasTurn, err)
	}
}

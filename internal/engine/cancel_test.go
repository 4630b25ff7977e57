package engine_test

import (
	"context"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/sluice/sluice/internal/engine"
	"github.com/sluice/sluice/internal/gate"
	"github.com/sluice/sluice/internal/job"
	"github.com/sluice/sluice/internal/jobstore"
)

// stalledGates holds up every request for a slot until proceed is closed.
type stalledGates struct {
	gate.Store
	proceed chan struct{}
}

func (g stalledGates) Acquire(ctx context.Context, key string, r gate.Request, now gate.Instant) (gate.Decision, error) {
	<-g.proceed
	return g.Store.Acquire(ctx, key, r, now)
}

func TestAJobThatIsCancelledWhileTheGateIsAskedSpendsNothing(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		proceed := make(chan struct{})
		r := startResident(t, t.TempDir(), "limits: [1/hour]", limited(1, time.Hour, 0, 0), func(o *engine.Options) {
			o.Gates = stalledGates{o.Gates, proceed}
			o.Parallel = 1
		})
		r.submit("a", 1, nil)
		time.Sleep(time.Second)

		record := must(r.Jobs.Find(t.Context(), job.Ref{Key: "a", ID: "a-0000"}))
		must(r.Jobs.CancelMany(t.Context(), []*jobstore.Record{record}))
		close(proceed)
		r.submit("a", 1, func(j *job.Job) {
			j.ID = "next"
			j.Path = "/next"
		})

		paths := r.await(2)
		if !slices.Equal(paths, []string{"next"}) || time.Since(r.start) > time.Minute {
			t.Errorf("called %q after %v, want only the next job, at once", paths, time.Since(r.start))
		}
	})
}

package sim

import (
	"context"
	"fmt"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/sluice/sluice/internal/engine"
	"github.com/sluice/sluice/internal/job"
	"github.com/sluice/sluice/internal/testkit/dynamomodel"
)

// resident runs the engine as the command does, in the consumers' place.
func (r rig) resident(parallel int) (stop func()) {
	r.consumer.Stop()
	o := r.engineOptions(r.World.StartReliable("resident"), r.Config())
	o.Host = engine.InProcess
	o.Parallel = parallel
	o.Stranded = nil
	o.FunctionTimeout = 0
	e, err := engine.New(o)
	r.must(err)
	ctx, cancel := context.WithCancel(context.Background())
	done := make(chan struct{})
	go func() {
		defer close(done)
		e.Run(ctx)
	}()
	return func() {
		cancel()
		<-done
	}
}

func weighing(size int, jobs []job.Job) []job.Job {
	for i := range jobs {
		jobs[i].Body = []byte(strings.Repeat("x", size))
		jobs[i].Kind = job.TextBody
	}
	return jobs
}

func TestMoreKeysThanOpenCallsShareALimit(t *testing.T) {
	simulate(t, Setup{YAML: books("limits: [{rate: 5/s, scope: api}]"), NoSchedule: true}, func(r rig) {
		defer r.resident(4)()
		for k := range 10 {
			r.submit(Jobs(fmt.Sprint("k", k), fmt.Sprint("k", k), 10)...)
		}
		time.Sleep(time.Minute)
		equal(r, "calls", len(r.API.Calls()), 100)
	})
}

func TestKeysThatCannotUseASharedLimitLeaveItToOneThatCan(t *testing.T) {
	const shared = "{rate: 1/2s, algorithm: leaky-bucket, scope: api}"
	for name, c := range map[string]struct {
		fields string
		// first is how long each stuck key's first call takes.
		first time.Duration
	}{
		"their own limit is full":    {"limits: [1/hour, " + shared + "]", time.Second},
		"their only call stays open": {"limits: [" + shared + "], concurrency: 1, timeout: 5m", 4 * time.Minute},
	} {
		t.Run(name, func(t *testing.T) {
			onBothHosts(t, Setup{YAML: books(c.fields), Timeout: 6 * time.Minute, Consumers: 50}, func(r rig) {
				r.answerBadJobs(Answer{Latency: c.first})
				const keys = 12
				for i := range keys {
					r.submit(Jobs(fmt.Sprint("stuck", i), fmt.Sprint("bad-first", i), 1)...)
					time.Sleep(3 * time.Second)
				}
				var good []job.Job
				for i := range keys {
					good = append(good, Jobs(fmt.Sprint("free", i), fmt.Sprint("good", i), 1)...)
				}
				r.submit(good...)
				time.Sleep(3 * time.Second)
				for i := range keys {
					r.submit(Jobs(fmt.Sprint("stuck", i), fmt.Sprint("second", i), 1)...)
				}
				r.awaitState(job.Succeeded, good, 30*time.Second)
				r.judge(2 * time.Hour)
			})
		})
	}
}

var gateReads = dynamomodel.UsageKey{Op: "GetItem", Prefix: "gate"}

func TestARotationReadsNoMoreGatesForEachJobWithMoreKeys(t *testing.T) {
	simulate(t, Setup{YAML: books("limits: [{rate: 10000/minute, counts: tokens, algorithm: token-bucket, scope: api}]")}, func(r rig) {
		const keys = 120
		r.submit(costing(10000, Jobs("x", "first", 1))...)
		time.Sleep(time.Second)
		for i := range keys {
			cost := []int64{2, 500}[i%2] // a round has room for many of the one, and few of the other
			r.submit(costing(cost, Jobs(fmt.Sprint("key", i), fmt.Sprint("job", i), 1))...)
		}
		r.judge(time.Hour)
		reads := r.Table.Usage()[gateReads].Requests
		if reads > 4*keys {
			t.Errorf("%d jobs took %d reads of gates", keys, reads)
		}
	})
}

func TestASharedSlotThatIsTakenForAMomentSoonGoesToAWaitingKey(t *testing.T) {
	simulate(t, Setup{YAML: books("limits: [{rate: 1/10m, scope: api}]")}, func(r rig) {
		var held *engine.Issued
		r.must(r.Do(func(ctx context.Context, e *engine.Engine) (err error) {
			held, _, err = e.Permits.Issue(ctx, engine.PermitRequest{})
			return err
		}))
		r.submit(Jobs("a", "job", 1)...)
		time.Sleep(700 * time.Millisecond)
		r.must(r.Do(func(ctx context.Context, e *engine.Engine) error {
			_, err := e.Permits.HandBack(ctx, held.ID, engine.Return{Unused: true})
			return err
		}))
		time.Sleep(1300 * time.Millisecond)
		equal(r, "calls", len(r.API.Calls()), 1)
	})
}

func TestBlocksLastThroughTwoSlowGates(t *testing.T) {
	setup := Setup{YAML: books("limits: [6000/minute, {rate: 9000/minute, scope: api}], concurrency: off")}
	setup.Latency = 60 * time.Millisecond
	simulate(t, setup, func(r rig) {
		r.submit(Jobs("", "job", 300)...)
		r.judge(time.Hour)
		used := r.Table.Usage()
		writes := used.Prefix("gate").Requests - used[gateReads].Requests
		if writes > 15 {
			t.Errorf("300 calls took %d writes at the gates", writes)
		}
	})
}

func TestCheapJobsDoNotStarveACostlyOne(t *testing.T) {
	for name, c := range map[string]struct {
		scope  string
		costly []job.Job
	}{
		"urgent":      {"key", urgent(Jobs("a", "costly", 1))},
		"another key": {"api", Jobs("b", "costly", 1)},
	} {
		t.Run(name, func(t *testing.T) {
			simulate(t, Setup{YAML: books("limits: [{rate: 1000/minute, counts: tokens, algorithm: token-bucket, scope: " + c.scope + "}]")}, func(r rig) {
				r.submit(costing(50, Jobs("a", "cheap", 600))...) // half an hour's worth
				time.Sleep(3 * time.Minute)
				r.submit(costing(200, c.costly)...)
				r.judge(time.Hour)
				between(r, "the costly job's call", r.called("costly-0"), 3*time.Minute, 3*time.Minute+30*time.Second)
			})
		})
	}
}

const pathsPause = "limits: [10/minute], replies: {rules: [{status: 429, outcome: throttled, scope: endpoint}]}"

func TestJobsOnManyPathsWaitInOneLine(t *testing.T) {
	simulate(t, Setup{YAML: books(pathsPause)}, func(r rig) {
		r.submit(Jobs("", "job", 300)...)
		r.judge(time.Hour)
		between(r, "receives a job", float64(r.Jobs.Stats().Received)/300, 0, 1.2)
		between(r, "the last job's call", r.called("job-299"), 27*time.Minute, 31*time.Minute)
	})
}

func TestAPausedPathHoldsUpNoOther(t *testing.T) {
	simulate(t, Setup{YAML: books(pathsPause)}, func(r rig) {
		r.answerFirst(1, tooMany("3600"))
		r.submit(Jobs("", "paused", 1)...)
		time.Sleep(time.Second)
		r.submit(Jobs("", "other", 30)...)
		time.Sleep(10 * time.Minute)
		equal(r, "calls during the pause", len(r.API.Calls()), 31)
		r.judge(time.Hour)
		calls := r.API.CallsFor("paused-0")
		equal(r, "its last status", calls[len(calls)-1].Status, http.StatusOK)
		between(r, "its wait", calls[len(calls)-1].At.Sub(calls[0].At), time.Hour, 62*time.Minute)
	})
}

func TestThePumpReadsLittleOfLinesThatCannotGo(t *testing.T) {
	simulate(t, Setup{YAML: books("limits: [{rate: 1/hour, scope: api}]"), NoSchedule: true}, func(r rig) {
		for k := range 10 {
			r.submit(weighing(60<<10, Jobs(fmt.Sprint(k), fmt.Sprint("k", k), 17))...)
		}
		time.Sleep(time.Minute)
		before := r.Table.Usage().Total().ReadUnits
		r.must(r.Pump())
		between(r, "KB read of each line", (r.Table.Usage().Total().ReadUnits-before)*4/10, 0, 150)
	})
}

func TestALimitThatMovesToAllKeysStartsWithWhatTheyHaveSpent(t *testing.T) {
	simulate(t, Setup{YAML: books("limits: [10/day]")}, func(r rig) {
		r.submit(Jobs("a", "first", 3)...)
		r.submit(Jobs("b", "second", 4)...)
		time.Sleep(time.Hour)

		r.must(r.Deploy(books("limits: [{rate: 10/day, scope: api}]")))
		r.submit(Jobs("c", "third", 10)...)
		time.Sleep(time.Minute)
		equal(r, "calls after the deploy", len(r.callsIn(time.Hour, day)), 3)
	})
}

package sim

import (
	"context"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/sluice/sluice/internal/admin"
	"github.com/sluice/sluice/internal/engine"
	"github.com/sluice/sluice/internal/gate"
	"github.com/sluice/sluice/internal/job"
	"github.com/sluice/sluice/internal/permit/control"
	"github.com/sluice/sluice/internal/queue"
	"github.com/sluice/sluice/internal/testkit/fault"
)

type tamper = func(*fault.Process, *engine.Options)

type delayingQueue struct {
	queue.Queue
	delay time.Duration
}

func (q delayingQueue) Send(ctx context.Context, messages []queue.Outgoing) error {
	for i := range messages {
		messages[i].Delay += q.delay
	}
	return q.Queue.Send(ctx, messages)
}

func delaySends(delay time.Duration) tamper {
	return func(_ *fault.Process, o *engine.Options) { o.Queue = delayingQueue{o.Queue, delay} }
}

// A refusingGate says that a gate is full until an instant, whatever it has left.
type refusingGate struct {
	gate.Store
	until func(name string, r *gate.Request) gate.Instant
}

func (g refusingGate) Acquire(ctx context.Context, name string, r gate.Request, now gate.Instant) (gate.Decision, error) {
	until := g.until(name, &r)
	if until <= now {
		return g.Store.Acquire(ctx, name, r, now)
	}
	wait := min(until.Sub(now), time.Second) // so that the job waits in its lane
	return gate.Decision{Verdict: gate.Full, Wait: wait, At: now, State: &gate.State{Control: r.Control}}, nil
}

func refuseUntil(until func(name string, r *gate.Request) gate.Instant) tamper {
	return func(_ *fault.Process, o *engine.Options) { o.Gates = refusingGate{o.Gates, until} }
}

// bubbleStart is when every simulation begins.
var bubbleStart = gate.At(time.Date(2000, 1, 1, 0, 0, 0, 0, time.UTC))

// starve refuses one key for the start of a simulation.
func starve(key string, length time.Duration) func(string, *gate.Request) gate.Instant {
	return func(name string, _ *gate.Request) gate.Instant {
		if strings.HasSuffix(name, "/"+key) {
			return bubbleStart.Add(length)
		}
		return 0
	}
}

func controlOf(r *gate.Request) *control.Control {
	c, err := control.Decode(r.Control)
	if err != nil {
		return new(control.Control)
	}
	return c
}

func pausedUntil(r *gate.Request) gate.Instant { return controlOf(r).PausedUntil("") }

// unsettledGate never learns what a call really cost.
type unsettledGate struct{ gate.Store }

func (g unsettledGate) Settle(ctx context.Context, name string, s gate.Settlement, now gate.Instant) error {
	s.Actual = nil
	return g.Store.Settle(ctx, name, s, now)
}

// slowStart has a gate refuse every key until a while after the simulation began.
func slowStart(until time.Duration) tamper {
	return refuseUntil(func(string, *gate.Request) gate.Instant { return bubbleStart.Add(until) })
}

func submitting(jobs ...job.Job) func(rig) { return func(r rig) { r.submit(jobs...) } }

func TestOnlyAJobThatWasSentFirstAndAnsweredLaterMayBeAhead(t *testing.T) {
	at := func(second int) time.Time { return bubbleStart.Time().Add(time.Duration(second) * time.Second) }
	waitOf := func(sent, answered, called int) wait {
		return wait{span: span{at(answered), at(called)}, job: &submission{at: at(sent), acceptedAt: at(answered)}, place: at(answered)}
	}
	judged := waitOf(9, 10, 100)
	l := &line{waits: []wait{judged, waitOf(9, 10, 40), waitOf(5, 20, 50), waitOf(11, 20, 60)}}
	got := l.callsOfUnanswered(judged).during
	if len(got) != 1 || !got[0].from.Equal(at(50)) {
		t.Errorf("it is excused during %v, want only the call at 50 s", got)
	}
}

// Each story has jobs wait for a good reason, which the judge must accept. With the
// planted fault they wait a little longer, and the judge must say so.
func TestTheJudgeTellsWaitingFromIdleness(t *testing.T) {
	slowCalls := func(jobs []job.Job) func(rig) {
		return func(r rig) {
			r.API.Answer(func(*Call) Answer { return Answer{Latency: 7 * time.Second} })
			r.submit(jobs...)
		}
	}
	cheaperThanDeclared := func(r rig) {
		r.API.Answer(func(*Call) Answer { return Answer{Body: `{"used":10}`} })
		r.submit(costing(100, Jobs("", "job", 30))...)
	}
	noRefunds := func(_ *fault.Process, o *engine.Options) { o.Gates = unsettledGate{o.Gates} }
	oneAtOnce := breakGate(func(r *gate.Request, _ *gate.Instant) { r.Concurrency = 1 })
	oneFewer := breakGate(func(r *gate.Request, _ *gate.Instant) { r.Limits[0].Amount-- })
	longMargin := breakGate(func(r *gate.Request, _ *gate.Instant) { r.Margin += 8 * time.Second })

	for name, c := range map[string]struct {
		fields  string
		story   func(rig)
		planted tamper
		// workers, if set, is both the consumers and --parallel.
		workers int
	}{
		"a window":       {fields: "limits: [5/minute]", story: submitting(Jobs("", "job", 6)...), planted: longMargin},
		"its last slot":  {fields: "limits: [5/10s]", story: submitting(Jobs("", "job", 5)...), planted: oneFewer},
		"a fixed window": {fields: "limits: [{rate: 5/10s, algorithm: fixed-window}]", story: submitting(Jobs("", "job", 6)...), planted: oneFewer},
		"a token bucket": {fields: "limits: [{rate: 5/minute, algorithm: token-bucket}]", story: submitting(Jobs("", "job", 12)...), planted: longMargin},
		"a leaky bucket": {
			fields: "limits: [{rate: 2/16s, algorithm: leaky-bucket}]", story: submitting(Jobs("", "job", 3)...), planted: oneFewer,
		},
		"a limit of all keys": {
			fields: "limits: [100/minute, {rate: 5/minute, scope: api}]", planted: longMargin,
			story: submitting(append(Jobs("a", "a", 3), Jobs("b", "b", 3)...)...),
		},
		"a limit of other paths": {
			fields:  "limits: [100/minute, {rate: 1/10s, match: {path: /images/*}}]",
			story:   submitting(append(Jobs("", "images", 2), Jobs("", "other", 1)...)...),
			planted: breakGate(func(r *gate.Request, _ *gate.Instant) { r.Costs[1] = 1 }),
		},
		"a reserve": {
			fields: "limits: [{rate: 5/20s, reserve: 2}]",
			story: func(r rig) {
				r.submit(Jobs("", "job", 4)...)
				time.Sleep(10 * time.Second)
				r.submit(urgent(Jobs("", "urgent", 2))...)
			},
			planted: breakGate(func(r *gate.Request, _ *gate.Instant) { r.Urgent = false }),
		},
		"costs in a window": {fields: "limits: [{rate: 200/minute, counts: tokens, actual: used}]", story: cheaperThanDeclared, planted: noRefunds},
		"costs in a bucket": {
			fields: "limits: [{rate: 200/minute, counts: tokens, actual: used, algorithm: token-bucket}]",
			story:  cheaperThanDeclared, planted: noRefunds,
		},
		"a costlier job": {
			fields: "limits: [{rate: 100/minute, counts: tokens}]", planted: longMargin,
			story: func(r rig) {
				for i, cost := range []int64{60, 90, 10} {
					r.submit(costing(cost, Jobs("", fmt.Sprint("job", i), 1))...)
					time.Sleep(time.Second)
				}
			},
		},
		"concurrency": {fields: "limits: [100/minute], concurrency: 2", story: slowCalls(Jobs("", "job", 6)), planted: oneAtOnce},
		"busy workers": {
			fields: "limits: [100/minute], concurrency: off", story: slowCalls(Jobs("", "job", 6)), workers: 2, planted: slowStart(7 * time.Second),
		},
		"a call that timed out": {
			fields:  "limits: [100/minute], concurrency: 1, timeout: 6s, retry: {attempts: 1}",
			story:   slowCalls(Jobs("", "job", 2)),
			planted: breakGate(func(r *gate.Request, _ *gate.Instant) { r.LeaseFor += 6 * time.Second }),
		},
		"a pause": {
			fields: "limits: [100/minute]",
			story: func(r rig) {
				r.answerFirst(1, tooMany("30"))
				r.submit(Jobs("", "job", 1)...)
			},
			planted: refuseUntil(func(_ string, r *gate.Request) gate.Instant { return pausedUntil(r).Add(7 * time.Second) }),
		},
		"a breaker": {
			fields: "limits: [100/minute], concurrency: 1, breaker: {failures: 2, open: 30s}",
			story: func(r rig) {
				r.answerFirst(2, Answer{Status: http.StatusServiceUnavailable})
				r.submit(Jobs("", "job", 4)...)
			},
			planted: refuseUntil(func(_ string, r *gate.Request) gate.Instant { return controlOf(r).Breaker.Until.Add(7 * time.Second) }),
		},
		"an operator": {
			fields: "limits: [100/minute]", planted: slowStart(38 * time.Second),
			story: func(r rig) {
				r.must(r.pause(admin.Scope{}))
				r.submit(Jobs("", "job", 3)...)
				time.Sleep(30 * time.Second)
				r.must(r.resume(admin.Scope{}))
			},
		},
		"not_before": {
			fields: "limits: [100/minute]", planted: slowStart(36 * time.Second),
			story: func(r rig) {
				jobs := Jobs("", "job", 1)
				jobs[0].NotBefore = time.Now().Add(30 * time.Second)
				r.submit(jobs...)
			},
		},
	} {
		for _, host := range []string{"lambda", "resident"} {
			t.Run(name+"/"+host, func(t *testing.T) {
				setup := Setup{YAML: books(c.fields), Resident: host == "resident", Parallel: c.workers, Consumers: c.workers}
				simulate(t, setup, func(r rig) {
					c.story(r)
					r.judge(time.Hour)
				})
				setup.Tamper = c.planted
				simulate(t, setup, func(r rig) {
					c.story(r)
					r.findsIdleness(true)
				})
			})
		}
	}
}

func (r rig) findsIdleness(want bool) {
	r.t.Helper()
	findings := r.Judge(time.Hour)
	found := strings.Contains(strings.Join(findings[NeverIdle], "\n"), "was not called for")
	if found != want {
		r.t.Errorf("found an idle job: %t, want %t:\n%v", found, want, findings)
	}
}

func TestTheJudgeAllowsFiveSecondsAndNoMore(t *testing.T) {
	for until, idle := range map[time.Duration]bool{4800 * time.Millisecond: false, 5200 * time.Millisecond: true} {
		simulate(t, Setup{YAML: reference, Resident: true, Tamper: slowStart(until)}, func(r rig) {
			r.submit(Jobs("", "job", 1)...)
			r.findsIdleness(idle)
		})
	}
}

// A job that failed as a probe stands behind newcomers, but only once they have come.
func TestANewcomerDoesNotExcuseTheTimeBeforeIt(t *testing.T) {
	const refusedUntil = 200 * time.Second
	afterTheProbes := refuseUntil(func(string, *gate.Request) gate.Instant {
		if gate.At(time.Now()) < bubbleStart.Add(4500*time.Millisecond) {
			return 0
		}
		return bubbleStart.Add(refusedUntil)
	})
	yaml := books("limits: [100/minute], concurrency: 1, breaker: {failures: 2}")
	simulate(t, Setup{YAML: yaml, Resident: true, Tamper: afterTheProbes}, func(r rig) {
		r.answerFirst(4, Answer{Status: http.StatusServiceUnavailable})
		r.submit(Jobs("", "job", 2)...)
		time.Sleep(refusedUntil - time.Second)
		r.submit(Jobs("", "new", 1)...)
		r.findsIdleness(true)
	})
}

// A crash at the start excuses a window's period and what a stall and a lead may add to it.
func TestTheAllowanceForAFaultEnds(t *testing.T) {
	for until, idle := range map[time.Duration]bool{75 * time.Second: false, 105 * time.Second: true} {
		simulate(t, Setup{YAML: books("limits: [60/minute]"), Resident: true, Tamper: slowStart(until)}, func(r rig) {
			r.submit(Jobs("", "job", 1)...)
			r.Kill()
			r.findsIdleness(idle)
		})
	}
}

func TestUnusedGrantsExcuseALateCallOnlyForAsLongAsTheyWereHeld(t *testing.T) {
	start := time.Now().Add(-time.Hour)
	held := span{start, start.Add(2 * time.Second)}
	// The bucket is emptied at the start, and has room for one more call after a second.
	for late, wantExcused := range map[time.Duration]bool{maxIdle + time.Second: true, maxIdle + 3*time.Second: false} {
		room := roomCounter{limit: gate.Limit{Amount: 60, Period: time.Minute, Burst: 60, Algorithm: gate.TokenBucket}}
		room.loseSlots(start)
		room.addUnusedGrants([]span{held, held, held})
		call := &Call{At: start.Add(time.Second + late)}
		room.changes = append(room.changes, roomChange{at: call.At, spent: 1, call: call})

		excused := slices.ContainsFunc(room.full(), func(s span) bool { return s.from.Equal(call.At) })
		if excused != wantExcused {
			t.Errorf("a call that is %v late: excused is %v", late, excused)
		}
	}
}

func TestAFastClockMayDateACallInTheNextFixedWindow(t *testing.T) {
	edge := time.Date(2000, 1, 1, 0, 1, 0, 0, time.UTC)
	limit := gate.Limit{Amount: 1, Period: time.Minute, Algorithm: gate.FixedWindow}
	for skew, want := range map[time.Duration]time.Time{0: edge, 50 * time.Millisecond: edge.Add(time.Minute)} {
		room := roomCounter{limit: limit, skew: skew}
		got := room.expiryOf(edge.Add(-40 * time.Millisecond))
		if !got.Equal(want) {
			t.Errorf("with a skew of %v, the call counts until %v, want %v", skew, got, want)
		}
	}
}

package sim

import (
	"context"
	"fmt"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/aws/aws-lambda-go/events"

	"github.com/sluice/sluice/internal/engine"
	"github.com/sluice/sluice/internal/gate"
	"github.com/sluice/sluice/internal/testkit/fault"
	"github.com/sluice/sluice/internal/testkit/mapping"
)

func TestAWarmHandlerKeepsNothingOfAnEarlierBatch(t *testing.T) {
	simulate(t, Setup{YAML: reference}, func(r rig) {
		r.answerFirst(1, Answer{Status: http.StatusInternalServerError})
		r.submit(Jobs("", "job", 1)...)
		r.judge(time.Minute)
		r.ended("job-0", "succeeded", 2, 2)
		stats := r.consumer.Stats()
		equal(r, "environments", stats.ColdStarts, 1)
		equal(r, "invocations", stats.Invocations, 2)
	})
}

func TestTheNextCallStartsWhenADeadHoldersLeaseEnds(t *testing.T) {
	simulate(t, Setup{YAML: books("limits: [60/minute], concurrency: 1, timeout: 10s")}, func(r rig) {
		r.API.Answer(func(c *Call) Answer {
			if c.ID == "holder-0" && c.Try == 1 {
				c.caller.Kill()
			}
			return Answer{}
		})
		r.submit(Jobs("", "holder", 1)...)
		time.Sleep(time.Second)
		r.submit(Jobs("", "next", 1)...)
		r.judge(10 * time.Minute)
		between(r, "the next call", r.called("next-0"), 12*time.Second, 20*time.Second)
		r.ended("holder-0", "succeeded", 2, 2)
	})
}

func TestTheGateStaysSmallHoweverManyWorkersDie(t *testing.T) {
	simulate(t, Setup{YAML: books("limits: [600/minute], concurrency: 20, timeout: 1s"), BatchSize: 1}, func(r rig) {
		r.API.Answer(func(c *Call) Answer {
			if c.Try == 1 && c.Dice.Chance("dies", 0.1) {
				c.caller.Kill()
			}
			return Answer{}
		})
		r.submit(Jobs("", "job", 2000)...)
		r.judge(time.Hour)
		between(r, "workers that died", r.consumer.Stats().Crashes, 100, 250)
		between(r, "the gate's largest size", r.Table.Usage().Prefix("gate").LargestItem, 1, 1500)
	})
}

// stalling holds up one request in five, after its caller has read the clock.
type stalling struct {
	gate.Store
	dice fault.Dice
}

func (s stalling) Acquire(ctx context.Context, key string, r gate.Request, now gate.Instant) (gate.Decision, error) {
	if s.dice.WithInt(int64(now)).Chance("stall", 0.2) {
		time.Sleep(5 * time.Second)
	}
	return s.Store.Acquire(ctx, key, r, now)
}

func TestAWorkerThatStallsAfterReadingTheClockKeepsTheLimit(t *testing.T) {
	for _, algorithm := range []string{"sliding-window", "sliding-log", "fixed-window", "token-bucket", "leaky-bucket"} {
		stall := func(_ *fault.Process, o *engine.Options) { o.Gates = stalling{o.Gates, 1} }
		simulate(t, Setup{YAML: books("limits: [{rate: 10/10s, algorithm: " + algorithm + "}]"), Tamper: stall}, func(r rig) {
			r.ExpectFaults(15 * time.Minute)
			r.submit(Jobs("", "job", 100)...)
			r.judge(15 * time.Minute)
			equal(r, "calls", len(r.API.Calls()), 100)
		})
	}
}

func TestAThrottledStoreCostsNoAttempt(t *testing.T) {
	simulate(t, Setup{YAML: reference, Consumers: 100, BatchSize: 1}, func(r rig) {
		r.World.Inject(fault.Window{Only: fault.DynamoDB, Rates: fault.Rates{fault.Throttle: 0.3}})
		jobs := Jobs("", "job", 300)
		for batch := range slices.Chunk(jobs, 50) {
			r.After(0, func() { _ = r.Submit(batch...) }) // a job that is missing fails below
			time.Sleep(time.Millisecond)
		}
		time.Sleep(time.Minute)
		r.judge(30 * time.Minute)
		for _, j := range jobs {
			r.ended(j.ID, "succeeded", 1, 1)
		}
	})
}

func TestNoCallIsMadeWhileTheTableIsOutOfReach(t *testing.T) {
	simulate(t, Setup{YAML: reference}, func(r rig) {
		r.submit(Jobs("", "job", 300)...)
		time.Sleep(90 * time.Second)
		r.TableOutage(time.Hour)
		r.judge(2 * time.Hour)
		equal(r, "calls during the outage", len(r.callsIn(90*time.Second, 90*time.Second+time.Hour)), 0)
		equal(r, "calls", len(r.API.Calls()), 300)
	})
}

func TestAPumpThatDiesOrRunsTwiceLosesNothing(t *testing.T) {
	simulate(t, Setup{YAML: reference, NoSchedule: true}, func(r rig) {
		r.submit(Jobs("", "job", 600)...)
		for run := 0; !r.Drain(30*time.Second) && run < 100; run++ {
			r.After(time.Millisecond, func() { _ = r.Pump() })
			// Each run is cut off later than the last, so that every step is hit.
			_, _ = r.pump.Invoke(func(ctx context.Context, e *engine.Engine, _ bool) error {
				ctx, cancel := context.WithTimeout(ctx, time.Duration(run%25)*5*time.Millisecond)
				defer cancel()
				return e.Pump.Run(ctx, false)
			})
		}
		r.judge(0)
		equal(r, "calls", len(r.API.Calls()), 600)
		r.must(r.Pump())
		equal(r, "parked jobs", r.Parked(), 0)
	})
}

func TestAStrandedMessageIsRecordedDead(t *testing.T) {
	crash := func(_ *Stack, p *fault.Process, _ mapping.Handler) mapping.Handler {
		return func(context.Context, events.SQSEvent) (events.SQSEventResponse, error) {
			p.Kill()
			return events.SQSEventResponse{}, nil
		}
	}
	simulate(t, Setup{YAML: reference, MaxReceives: 3, Handler: crash}, func(r rig) {
		r.submitInBatches(Jobs("", "job", 25))
		r.judge(time.Hour)
		r.ended("job-24", "stranded", 0, 0)
		equal(r, "dead letters", len(r.DeadLetters()), 25)
	})
}

func TestARedeliveredJobWaitsInOnePlace(t *testing.T) {
	redeliverOnce := func(_ *Stack, _ *fault.Process, handler mapping.Handler) mapping.Handler {
		return func(ctx context.Context, event events.SQSEvent) (events.SQSEventResponse, error) {
			response, err := handler(ctx, event)
			for _, m := range event.Records {
				if strings.Contains(m.Body, "twice") && m.Attributes["ApproximateReceiveCount"] == "1" {
					response.BatchItemFailures = append(response.BatchItemFailures, events.SQSBatchItemFailure{ItemIdentifier: m.MessageId})
				}
			}
			return response, err
		}
	}
	simulate(t, Setup{YAML: books("limits: [{rate: 4/10m, scope: api}]"), Handler: redeliverOnce}, func(r rig) {
		r.submit(Jobs("", "first", 4)...)
		time.Sleep(5 * time.Second)
		for _, key := range []string{"a", "b", "c", "d"} {
			r.submit(Jobs(key, "twice-"+key, 1)...)
		}
		time.Sleep(5 * time.Minute)
		equal(r, "parked items, one for each job and one for its line's turn", r.Parked(), 8)
		r.judge(time.Hour)
		equal(r, "calls as the limit has room again", len(r.callsIn(10*time.Minute, 10*time.Minute+15*time.Second)), 4)
	})
}

func TestADeadLetterMovedBackRunsAgain(t *testing.T) {
	for status, newKey := range map[int]bool{http.StatusUnprocessableEntity: true, http.StatusInternalServerError: false} {
		simulate(t, Setup{YAML: books("limits: [60/minute], retry: {attempts: 1}")}, func(r rig) {
			r.answerFirst(1, Answer{Status: status})
			r.submit(Jobs("", "job", 1)...)
			r.judge(time.Minute)
			equal(r, "dead letters", len(r.DeadLetters()), 1)
			r.World.Inject(fault.Window{Rates: fault.Rates{fault.Duplicate: 1}})
			r.must(r.Redrive())
			r.judge(time.Hour)
			r.ended("job-0", "succeeded", 1, 2)
			calls := r.API.CallsFor("job-0")
			if changed := calls[0].Header.Get("Idempotency-Key") != calls[1].Header.Get("Idempotency-Key"); changed != newKey {
				t.Errorf("after a %d, the idempotency key changed: %v", status, changed)
			}
		})
	}
}

func TestALostReplyIsRepeatedWithTheSameKey(t *testing.T) {
	simulate(t, Setup{YAML: books("limits: [60/minute], idempotency: {header: X-Once, remembered: 6m}")}, func(r rig) {
		r.answerFirst(1, Answer{Drop: true})
		r.submit(Jobs("", "job", 1)...)
		r.judge(time.Minute)
		r.ended("job-0", "succeeded", 2, 2)
		calls := r.API.CallsFor("job-0")
		if key := calls[0].Header.Get("X-Once"); key == "" || key != calls[1].Header.Get("X-Once") {
			t.Errorf("the keys were %q and %q", key, calls[1].Header.Get("X-Once"))
		}
	})
}

func TestALostReplyIsNotRepeatedOnceTheAPIHasForgottenItsKey(t *testing.T) {
	simulate(t, Setup{YAML: books("limits: [1/10m], idempotency: {header: X-Once, remembered: 6m}")}, func(r rig) {
		r.answerFirst(1, Answer{Drop: true})
		r.submit(Jobs("", "job", 1)...)
		r.judge(8 * time.Minute)
		r.ended("job-0", "outcome_unknown", 1, 1)
		if why := r.DeadLetters()[0].Message; !strings.HasPrefix(why, "may have been delivered") {
			t.Errorf("the reason is %q", why)
		}
	})
}

func TestOnUnknownDeadRepeatsNothingThatMayHaveArrived(t *testing.T) {
	simulate(t, Setup{YAML: books("limits: [60/minute], timeout: 2s, on_unknown: dead"), BatchSize: 1}, func(r rig) {
		r.API.Answer(func(c *Call) Answer {
			if c.ID == "crash-0" {
				c.caller.Kill()
			}
			return map[string]Answer{"drop-0": {Drop: true}, "timeout-0": {Latency: 3 * time.Second}}[c.ID]
		})
		r.API.Outage(time.Second)
		r.submit(Jobs("", "unsent", 1)...)
		time.Sleep(time.Minute)
		r.submit(slices.Concat(Jobs("", "drop", 1), Jobs("", "timeout", 1), Jobs("", "crash", 1))...)
		r.judge(10 * time.Minute)
		r.ended("unsent-0", "succeeded", 2, 1)
		for _, id := range []string{"drop-0", "timeout-0", "crash-0"} {
			r.ended(id, "outcome_unknown", 1, 1)
		}
	})
}

const rotating = `auth: {oauth2: {token_url: "https://id.invalid/token", client_id: app, client_secret: "${ssm:/app}", refresh_token: "${ssm:/refresh}"}}`

func TestTokensAreRefreshedOneAtATimeThoughARefresherDies(t *testing.T) {
	simulate(t, Setup{YAML: books("limits: [600/minute], " + rotating), BatchSize: 1}, func(r rig) {
		tokens := r.API.Tokens
		tokens.onRefresh = func(n int, p *fault.Process) {
			if n == 2 {
				p.Kill()
			}
		}
		// Each round finds the token expired, and the last one any older refresh token too.
		for round := range 4 {
			r.submit(Jobs("", fmt.Sprint("round", round), 20)...)
			time.Sleep(time.Hour)
		}
		r.judge(0)
		equal(r, "dead letters", len(r.DeadLetters()), 0)
		equal(r, "calls", len(r.API.Calls()), 80)
		equal(r, "refused refreshes", tokens.refused, 0)
		equal(r, "refreshes", len(tokens.refreshes), 5)
		for i := 1; i < len(tokens.refreshes); i++ {
			between(r, "the time between refreshes", tokens.refreshes[i].Sub(tokens.refreshes[i-1]), refreshLatency, day)
		}
	})
}

func TestARevokedTokenCostsNoAttempt(t *testing.T) {
	simulate(t, Setup{YAML: books("limits: [60/minute], retry: {attempts: 1}, " + rotating)}, func(r rig) {
		r.submit(Jobs("", "before", 1)...)
		time.Sleep(time.Minute)
		r.API.Tokens.Revoke()
		r.submit(Jobs("", "after", 1)...)
		r.judge(time.Minute)
		r.ended("after-0", "succeeded", 1, 2)
	})
}

// The judge looks for secrets in the log, the table, results, announcements and the DLQ.
func TestSecretsThatTheAPIRepeatsAreKeptOut(t *testing.T) {
	const hook = `targets: {hook: {webhook: "https://app.invalid/hook", secret: "${ssm:/hook}"}}`
	for _, auth := range []string{
		`auth: {bearer: "${ssm:/token}"}`, `auth: {api_key: {query: key, value: "${ssm:/key}"}}`,
		`headers: {Authorization: "Custom ${ssm:/custom}"}`, rotating,
	} {
		simulate(t, Setup{YAML: books("limits: [60/minute], retry: {attempts: 2}, breaker: off, notify: [hook], "+auth) + hook}, func(r rig) {
			statuses := map[string]int{"job-1": 400, "job-2": 401, "job-3": 500, "job-4": 302}
			r.API.Answer(func(c *Call) Answer {
				secret := c.Header.Get("Authorization") + c.URL.RawQuery
				if !strings.Contains(secret, secretMarker) {
					t.Errorf("%s: no secret was sent", auth)
				}
				return Answer{
					Status: statuses[c.ID], Drop: c.ID == "job-5", Body: fmt.Sprintf(`{"error":{"message":%q}}`, secret),
					Header: map[string]string{"X-Echo": secret, "Location": "https://elsewhere.invalid/?" + url.QueryEscape(secret)},
				}
			})
			r.submit(Jobs("", "job", 6)...)
			r.judge(time.Hour)
			equal(r, "dead letters", len(r.DeadLetters()), 5)
		})
	}
}

func TestAFailingTargetIsNotifiedLaterAndTheCallNotRepeated(t *testing.T) {
	const hook = `targets: {hook: {webhook: "https://app.invalid/hook", secret: "${ssm:/hook}"}}`
	simulate(t, Setup{YAML: books("limits: [60/minute], notify: [hook]") + hook}, func(r rig) {
		r.API.HookOutage(3 * time.Hour)
		r.submit(Jobs("", "job", 1)...)
		r.judge(4 * time.Hour)
		r.ended("job-0", "succeeded", 1, 1)
		equal(r, "announcements", len(r.API.announced["job-0"]), 1)
	})
}

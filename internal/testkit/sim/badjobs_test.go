package sim

import (
	"fmt"
	"net/http"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/sluice/sluice/internal/job"
)

// runOnBothHosts is [onBothHosts] as a subtest.
func runOnBothHosts(t *testing.T, name, yaml string, story func(rig)) {
	t.Helper()
	t.Run(name, func(t *testing.T) { onBothHosts(t, Setup{YAML: yaml}, story) })
}

// answerBadJobs gives this answer to every call of a job whose id begins with "bad".
func (r rig) answerBadJobs(answer Answer) {
	r.API.Answer(func(c *Call) Answer {
		if strings.HasPrefix(c.ID, "bad") {
			return answer
		}
		return Answer{}
	})
}

// callsOf returns the calls of the jobs whose ids have a prefix.
func (r rig) callsOf(prefix string) []Call {
	return slices.DeleteFunc(r.API.Calls(), func(c Call) bool { return !strings.HasPrefix(c.ID, prefix) })
}

// countIn counts the jobs that are in a state.
func (r rig) countIn(state job.State, jobs []job.Job) int {
	n := 0
	for _, j := range jobs {
		if r.Record(j.ID).State == state {
			n++
		}
	}
	return n
}

// awaitState waits until all the jobs are in a state, and fails the test if that takes too long.
func (r rig) awaitState(state job.State, jobs []job.Job, within time.Duration) {
	r.t.Helper()
	deadline := time.Now().Add(within)
	for r.countIn(state, jobs) < len(jobs) {
		if !time.Now().Before(deadline) {
			r.t.Fatalf("%d of %d jobs are %s after %v", r.countIn(state, jobs), len(jobs), state, within)
		}
		time.Sleep(within / 100)
	}
}

func TestAJobThatIsAlwaysThrottledStepsBackAndEnds(t *testing.T) {
	scoped := func(scope string) string { return ", replies: {rules: [{status: 429, scope: " + scope + "}]}" }
	noWait := Answer{Status: http.StatusTooManyRequests}
	for name, c := range map[string]struct {
		fields string
		bad    int
		answer Answer
		within time.Duration
	}{
		"no wait":       {"[60/minute], concurrency: 1", 1, noWait, time.Minute},
		"a wait":        {"[60/minute], concurrency: 1", 1, tooMany("60"), 3 * time.Minute},
		"three at once": {"[60/minute], concurrency: 3", 3, noWait, time.Minute},
		"five in turn":  {"[60/minute], concurrency: 1", 5, noWait, 2 * time.Minute},
		"of all keys":   {"[60/minute], concurrency: 1" + scoped("api"), 1, noWait, time.Minute},
		"of a group":    {"[{rate: 60/minute, match: POST /*}], concurrency: 1", 1, noWait, time.Minute},
	} {
		runOnBothHosts(t, name, books("limits: "+c.fields), func(r rig) {
			r.answerBadJobs(c.answer)
			bad := Jobs("a", "bad", c.bad)
			good := Jobs("a", "good", 50)
			r.submit(bad...)
			r.submit(good...)
			r.awaitState(job.Succeeded, good, c.within)
			r.awaitState(job.Dead, bad, 15*time.Minute)
			r.judge(time.Minute)
			if failure := r.Record("bad-0").Error; failure.Code != "attempts_exhausted" || !strings.Contains(failure.Message, "while it serves others") {
				r.t.Errorf("it died of %+v", failure)
			}
			if c.answer.Header != nil {
				for _, refused := range r.callsOf("bad") {
					end := refused.End.Sub(r.began)
					equal(r, "calls during a stated wait", len(r.callsIn(end, end+time.Minute)), 0)
				}
			}

			r.submit(Jobs("a", "later", 1)...)
			r.awaitState(job.Succeeded, Jobs("a", "later", 1), c.within/2)
		})
	}
}

func TestALongRunOfJobsThatAreAlwaysThrottledEnds(t *testing.T) {
	const pauseForEach = (1 + 12) * (15*time.Minute + 10*time.Second) // and the one under way
	for name, answer := range map[string]Answer{"no wait": {Status: http.StatusTooManyRequests}, "a wait": tooMany("60")} {
		runOnBothHosts(t, name, books("limits: [60/minute], concurrency: 1"), func(r rig) {
			r.answerBadJobs(answer)
			bad := Jobs("a", "bad", 12)
			good := Jobs("a", "good", 50)
			r.submit(bad...)
			time.Sleep(3 * time.Second)
			r.submit(good...)
			r.awaitState(job.Succeeded, good, 90*time.Minute)

			for _, later := range Jobs("a", "later", 3) {
				time.Sleep(time.Hour)
				equal(r, "dead jobs while it may be a limit", r.countIn(job.Dead, bad), 0)
				r.submit(later)
				r.awaitState(job.Succeeded, []job.Job{later}, pauseForEach)
			}
			r.awaitState(job.Dead, bad, 3*time.Hour)
			r.judge(time.Minute)
		})
	}
}

// hiddenQuota has the API serve so many calls in each window, and never say how long to wait.
func (r rig) hiddenQuota(quota int, window time.Duration) {
	served := map[time.Duration]int{}
	r.API.Answer(func(call *Call) Answer {
		start := call.At.Sub(r.began).Truncate(window)
		served[start]++
		if served[start] > quota {
			return Answer{Status: http.StatusTooManyRequests}
		}
		return Answer{}
	})
}

func TestARealThrottleStarvesNoJobWhileNewOnesKeepComing(t *testing.T) {
	for _, backlog := range []int{32, 40} {
		simulate(t, Setup{YAML: books("limits: [60/minute], concurrency: 1")}, func(r rig) {
			r.hiddenQuota(10, time.Hour)
			first := Jobs("", "first", backlog)
			r.submit(first...)
			for hour := 2; hour < 10; hour++ {
				time.Sleep(time.Until(r.began.Add(time.Duration(hour) * time.Hour)))
				r.submit(Jobs("", fmt.Sprint("hour", hour), 10)...)
			}
			equal(r, "first jobs that succeeded meanwhile", r.countIn(job.Succeeded, first), backlog)
			r.judge(day)
			equal(r, "dead letters", len(r.DeadLetters()), 0)
		})
	}
}

func TestARealThrottleKillsNothing(t *testing.T) {
	for _, c := range []struct {
		quota, jobs int
		window      time.Duration
		concurrency string
	}{
		{1, 3, time.Hour, "1"},
		{1, 30, time.Hour, "1"},
		{9, 10, day, "off"},
		{10, 45, 6 * time.Hour, "3"},
		{1, 40, 3 * time.Second, "1"},
		{5, 300, 10 * time.Second, "off"},
	} {
		simulate(t, Setup{YAML: books("limits: [60/minute], retry: {attempts: 1}, concurrency: " + c.concurrency)}, func(r rig) {
			r.hiddenQuota(c.quota, c.window)
			jobs := Jobs("", "job", c.jobs)
			r.submit(jobs...)
			r.judge(3 * day)
			equal(r, fmt.Sprintf("jobs that succeeded under %+v", c), r.countIn(job.Succeeded, jobs), c.jobs)
		})
	}
}

func TestAThrottledPathIsNotBlamedForOthersThatAreServed(t *testing.T) {
	simulate(t, Setup{YAML: books(pathsPause)}, func(r rig) {
		r.answerBadJobs(tooMany("30"))
		r.submit(Jobs("", "bad", 1)...)
		for _, j := range Jobs("", "good", 60) {
			time.Sleep(time.Minute)
			r.submit(j)
		}
		r.API.Answer(func(*Call) Answer { return Answer{} })
		r.judge(5 * time.Minute)
		r.ended("bad-0", "succeeded", 1, len(r.callsOf("bad")))
	})
}

// failures has an answer of each kind that counts towards the breaker.
var failures = map[string]Answer{
	"500":     {Status: http.StatusInternalServerError},
	"401":     {Status: http.StatusUnauthorized},
	"402":     {Status: http.StatusPaymentRequired},
	"403":     {Status: http.StatusForbidden, Header: map[string]string{"Cf-Mitigated": "challenge"}},
	"dropped": {Drop: true},
	"timeout": {Latency: 11 * time.Second},
}

func TestTheLastJobsEndThoughAllOfThemFail(t *testing.T) {
	for name, answer := range failures {
		for _, n := range []int{2, 7} {
			t.Run(fmt.Sprint(name, "/", n), func(t *testing.T) {
				simulate(t, Setup{YAML: reference}, func(r rig) {
					r.answerBadJobs(answer)
					r.submit(Jobs("", "good", 20)...)
					time.Sleep(10 * time.Second)
					r.submit(Jobs("", "bad", n)...)
					time.Sleep(30 * time.Minute)
					equal(r, "dead letters while it may be an outage", len(r.DeadLetters()), 0)
					r.judge(time.Duration(n) * time.Hour)
					equal(r, "dead letters", len(r.DeadLetters()), n)
				})
			})
		}
	}
}

func TestFailingJobsEndThoughNoneEverWorked(t *testing.T) {
	simulate(t, Setup{YAML: reference}, func(r rig) {
		r.answerBadJobs(failures["500"])
		r.submit(Jobs("", "bad", 2)...)
		time.Sleep(12 * time.Hour)
		equal(r, "dead letters after 12 hours", len(r.DeadLetters()), 0)
		r.judge(12 * time.Hour)
		equal(r, "dead letters", len(r.DeadLetters()), 2)
	})
}

func TestANewJobIsTheNextProbe(t *testing.T) {
	runOnBothHosts(t, "20 failing", reference, func(r rig) {
		r.answerBadJobs(failures["500"])
		r.submit(Jobs("", "bad", 20)...)
		time.Sleep(20 * time.Minute)
		r.submit(Jobs("", "good", 1)...)
		r.awaitState(job.Succeeded, Jobs("", "good", 1), 5*time.Minute+5*time.Second)
		r.awaitState(job.Dead, Jobs("", "bad", 20), 20*time.Minute)
	})
}

// behindBadJobs measures when good jobs are done, at 60 calls a minute, if bad ones are ahead.
// It fails the test if that is later than the slots spent until then, plus the breaker's longest wait.
func behindBadJobs(t *testing.T, answer Answer, bad, good int) (row string) {
	simulate(t, Setup{YAML: reference}, func(r rig) {
		r.answerBadJobs(answer)
		r.submit(Jobs("", "bad", bad)...)
		time.Sleep(3 * time.Second) // so that every one of them is ahead
		r.submit(Jobs("", "good", good)...)
		r.judge(2 * time.Hour)
		calls := r.callsOf("good")
		done := calls[len(calls)-1].End.Sub(r.began)
		spent := len(r.callsIn(0, done))
		goal := time.Duration(spent)*time.Second + 5*time.Minute
		between(r, "the last good job's end", done, 0, goal)
		equal(r, "dead letters", len(r.DeadLetters()), bad)
		first := calls[0].At.Sub(r.began)
		row = fmt.Sprintf("%.0f s | %.0f s | %.0f s | %d", first.Seconds(), done.Seconds(), goal.Seconds(), spent-good)
	})
	return row
}

func TestGoodJobsGetPastBadOnes(t *testing.T) {
	for name, answer := range failures {
		t.Run(name, func(t *testing.T) { t.Log(behindBadJobs(t, answer, 20, 30)) })
	}
}

// TestFiguresOfBadJobs prints its table, and fails where the goal is missed.
func TestFiguresOfBadJobs(t *testing.T) {
	if !*figures {
		t.Skip("needs -figures")
	}
	table := &sheet{head: "Simulated: 200 healthy jobs | First called | All done | Goal | Failed calls until then"}
	for _, bad := range []int{5, 50} {
		name := fmt.Sprintf("Behind %d that always get 500", bad)
		table.add(t, name, func(t *testing.T) string { return behindBadJobs(t, failures["500"], bad, 200) })
	}
	t.Cleanup(table.print)
}

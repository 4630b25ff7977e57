package httpapi_test

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"strconv"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/sluice/sluice/internal/cli/strictapi"
	"github.com/sluice/sluice/internal/engine"
	"github.com/sluice/sluice/internal/httpapi"
	"github.com/sluice/sluice/internal/jobstore"
	"github.com/sluice/sluice/internal/testkit/apitest"
)

// A driver asks one site for permits.
type driver struct {
	*apitest.Site
	t *testing.T
}

func withDriver(t *testing.T, settings string, provider strictapi.Options, test func(driver)) {
	synctest.Test(t, func(t *testing.T) {
		config := "apis:\n  books: {url: 'https://books.test', " + settings + "}\n"
		test(driver{apitest.New(t, apitest.Options{Config: config, Provider: provider}), t})
	})
}

// acquire returns the permit's location.
func (d driver) acquire(request string) string {
	d.t.Helper()
	w := d.Do("POST", "/v1/permits", request)
	expect(d.t, w, 201)
	return w.Header().Get("Location")
}

// denied returns the wait in seconds.
func (d driver) denied(request, reason string) float64 {
	d.t.Helper()
	w := d.Do("POST", "/v1/permits", request)
	problem := expect(d.t, w, 429)
	header, _ := strconv.ParseFloat(w.Header().Get("Retry-After"), 64)
	wait := problem.Get("wait_s").Num
	if !strings.Contains(problem.Get("detail").Str, reason) || wait <= 0 || header < wait || header >= wait+1 {
		d.t.Errorf("Retry-After %v and %s, want a wait for %q", header, problem, reason)
	}
	return wait
}

func (d driver) handBack(permit, report string) (outcome string) {
	d.t.Helper()
	return expect(d.t, d.Do("DELETE", permit, report), 200).Get("outcome").Str
}

func TestPermitsShareTheQuotaWithJobs(t *testing.T) {
	withDriver(t, "limits: [2/10s]", strictapi.Options{}, func(d driver) {
		expect(d.t, d.Do("POST", "/v1/calls", `{"path": "/"}`), 200)
		permit := expect(d.t, d.Do("POST", "/v1/permits", `{"start_within_s": 3}`), 201)
		if left := time.Until(permit.Get("start_by").Time()); left < 3*time.Second || left.Seconds() != permit.Get("start_within_s").Num {
			d.t.Errorf("%s leaves %s", permit, left)
		}
		if wait := d.denied(`{"wait_s": 5}`, "2/10s"); wait < 10 || wait > 12 {
			d.t.Errorf("the wait is %v", wait)
		}
		start := time.Now()
		d.acquire(`{"wait_s": 20}`)
		d.acquire(`{"wait_s": 20}`)
		if time.Since(start) < 13*time.Second {
			d.t.Errorf("after %s the slot was given again, though its call may have started 3s late", time.Since(start))
		}
	})
}

func TestAnyWorkerAcceptsAPermitBackOnce(t *testing.T) {
	withDriver(t, "limits: [2/minute], concurrency: 1", strictapi.Options{}, func(d driver) {
		e, err := engine.New(d.Engine.Options)
		if err != nil {
			d.t.Fatal(err)
		}
		other := driver{&apitest.Site{Handler: httpapi.New(e, httpapi.Options{})}, d.t}
		unused := d.acquire("")
		d.denied("", "1 at once")
		other.handBack(unused, `{"unused": true}`)
		d.handBack(unused, `{"unused": true}`)

		used := d.acquire("")
		other.handBack(used, `{"status": 200}`)
		other.handBack(used, `{"unused": true}`)
		other.handBack(used, `{"status": 429, "headers": {"Retry-After": "3600"}}`)
		other.handBack(other.acquire(""), "")
		other.denied("", "2/minute")
	})
}

func TestALostPermitFreesItsLease(t *testing.T) {
	withDriver(t, "limits: [100/minute], concurrency: 1", strictapi.Options{}, func(d driver) {
		permit := expect(d.t, d.Do("POST", "/v1/permits", `{"timeout_s": 40}`), 201)
		time.Sleep(40 * time.Second)
		d.denied("", "at once")
		time.Sleep(time.Until(permit.Get("expires_at").Time()) + time.Second)
		d.acquire("")
	})
}

func TestRepliesPauseAndOpenTheBreaker(t *testing.T) {
	withDriver(t, "limits: [100/minute], breaker: {failures: 2, open: 5m}", strictapi.Options{}, func(d driver) {
		if outcome := d.handBack(d.acquire(""), `{"status": "429", "headers": {"retry-after": [30]}}`); outcome != "throttled" {
			d.t.Errorf("outcome %q", outcome)
		}
		if wait := d.denied("", "pause"); wait < 30 {
			d.t.Errorf("the pause is %vs", wait)
		}
		expect(d.t, d.Do("POST", "/v1/calls", `{"path": "/"}`), 202)
		time.Sleep(time.Minute)

		d.handBack(d.acquire(""), `{"status": 503}`)
		d.handBack(d.acquire(""), `{"no_reply": true}`)
		time.Sleep(time.Duration(d.denied("", "breaker")+1) * time.Second)
		probe := d.acquire("")
		d.denied("", "probe")
		d.handBack(probe, `{"status": 200}`)
		d.acquire("")
	})
}

func TestOnlyTheAPIsOwnFailuresOpenTheBreaker(t *testing.T) {
	for _, c := range []struct {
		request, report string
		after           time.Duration
		opens           bool
	}{
		{"", `{"failure": "unreachable"}`, 0, true},
		{"", `{"failure": "dropped"}`, 0, true},
		{"", `{"no_reply": true}`, 0, true},
		{"", `{"failure": "gave_up"}`, 10 * time.Second, true},
		{`{"timeout_s": 2}`, `{"failure": "gave_up"}`, 1900 * time.Millisecond, true},
		{"", `{"failure": "gave_up"}`, 0, false},
		{"", `{"failure": "gave_up"}`, 8 * time.Second, false},
		{`{"timeout_s": 60}`, `{"failure": "gave_up"}`, 30 * time.Second, false},
		{"", `{"unused": true}`, time.Minute, false},
	} {
		t.Run(fmt.Sprint(c), func(t *testing.T) {
			withDriver(t, "limits: [100/minute], breaker: {failures: 3}", strictapi.Options{}, func(d driver) {
				for range 3 {
					permit := d.acquire(c.request)
					time.Sleep(c.after)
					d.handBack(permit, c.report)
				}
				if c.opens {
					d.denied("", "breaker")
				} else {
					d.acquire("")
				}
			})
		})
	}
}

func TestWhatAFailedCallSpendsAndHolds(t *testing.T) {
	for failure, open := range map[string]time.Duration{"unreachable": 0, "dropped": 0, "gave_up": 2 * time.Second} {
		t.Run(failure, func(t *testing.T) {
			withDriver(t, "limits: [2/hour], concurrency: 1", strictapi.Options{}, func(d driver) {
				d.handBack(d.acquire(`{"timeout_s": 600}`), `{"failure": "`+failure+`"}`)
				if open > 0 {
					time.Sleep(open - time.Millisecond)
					d.denied("", "at once")
					time.Sleep(time.Millisecond)
				}
				d.handBack(d.acquire(""), "")
				d.denied("", "2/hour")
			})
		})
	}
}

func TestAProbeThatIsGivenUpLetsAnotherGo(t *testing.T) {
	withDriver(t, "limits: [100/minute], breaker: {failures: 1, open: 5m}", strictapi.Options{}, func(d driver) {
		d.handBack(d.acquire(""), `{"no_reply": true}`)
		time.Sleep(time.Duration(d.denied("", "breaker")+1) * time.Second)
		d.handBack(d.acquire(""), `{"failure": "gave_up"}`)
		d.handBack(d.acquire(""), `{"no_reply": true}`)
		d.denied("", "opened by")
	})
}

func TestFailuresOpenTheBreakerOfABusyKey(t *testing.T) {
	for name, wait := range map[string]func(driver) string{
		"at the server": func(d driver) string { return d.acquire(`{"wait_s": 20}`) },
		"by itself": func(d driver) string {
			time.Sleep(time.Duration(d.denied("", "1/15s")+1) * time.Second)
			return d.acquire("")
		},
	} {
		for _, c := range []struct {
			report string
			after  time.Duration
			opens  bool
		}{
			{`{"failure": "gave_up"}`, 0, false},
			{`{"no_reply": true}`, 0, true},
			{`{"no_reply": true}`, 10 * time.Second, true},
			{`{"failure": "dropped"}`, 0, true},
			{`{"failure": "unreachable"}`, 0, true},
		} {
			t.Run(fmt.Sprint(name, c), func(t *testing.T) {
				withDriver(t, "limits: [1/15s], breaker: {failures: 1}", strictapi.Options{}, func(d driver) {
					d.handBack(d.acquire(""), `{"status": 200}`)
					permit := wait(d)
					time.Sleep(c.after)
					d.handBack(permit, c.report)
					if c.opens {
						d.denied("", "breaker")
					} else {
						wait(d)
					}
				})
			})
		}
	}
}

func TestAMistakenHandBackIsRefusedAndCanBeRepeated(t *testing.T) {
	withDriver(t, "limits: [1/hour]", strictapi.Options{}, func(d driver) {
		permit := d.acquire("")
		for report, want := range map[string]string{
			`{"failure": "timeout"}`:                   "gave_up",
			`{"failure": true}`:                        "gave_up",
			`{"failure": "dropped", "status": 200}`:    "only one",
			`{"failure": "dropped", "unused": true}`:   "only one",
			`{"failure": "dropped", "no_reply": true}`: "only one",
		} {
			if problem := expect(d.t, d.Do("DELETE", permit, report), 400); !strings.Contains(problem.Get("detail").Str, want) {
				d.t.Errorf("%s: %s", report, problem)
			}
		}
		d.handBack(permit, `{"unused": true}`)
		d.acquire("")
	})
}

func TestPermitCostsAndPaths(t *testing.T) {
	const limits = "limits: [{rate: 1000/minute, counts: tokens, actual: usage.total}, {rate: 1/minute, match: {path: /images/*}}]"
	withDriver(t, limits, strictapi.Options{}, func(d driver) {
		for request, field := range map[string]string{`{"path": "/a"}`: "cost", `{"cost": {"tokens": 1}}`: "path", `{"path": "/a", "cost": {"tokens": 1001}}`: "cost"} {
			if got := expect(d.t, d.Do("POST", "/v1/permits", request), 400); got.Get("field").Str != field {
				d.t.Errorf("%s: %s", request, got)
			}
		}
		const large = `{"path": "/a", "cost": {"tokens": 800}}`
		const image = `{"path": "/images/1", "cost": {"tokens": 1}}`
		first := d.acquire(large)
		d.denied(large, "1000")
		d.handBack(first, `{"status": 200, "body": "{\"usage\": {\"total\": 50}}"}`)
		d.handBack(d.acquire(large), `{"status": 200, "cost": {"tokens": 50}}`)
		d.acquire(large)
		d.acquire(image)
		d.denied(image, "/images/")
	})
}

func TestAnOperatorsPauseHoldsPermits(t *testing.T) {
	withDriver(t, "limits: [100/minute]", strictapi.Options{}, func(d driver) {
		if err := d.Engine.Store.ChangeOverrides(d.t.Context(), "books", func(o *jobstore.Overrides) { o.Paused = true }); err != nil {
			d.t.Fatal(err)
		}
		d.denied(`{"priority": "high"}`, "operator")
	})
}

// A greedy holder competes with a backlog. It asks as a simple client would: with
// no wait of its own, and again after Retry-After.
func TestPermitsAndABacklogBothGetOn(t *testing.T) {
	for settings, provider := range map[string]strictapi.Options{
		"limits: [10/10s]":                      {Limits: []strictapi.Limit{{Calls: 10, Per: 10 * time.Second}}},
		"limits: [1000/second], concurrency: 1": {Concurrency: 1, Latency: time.Second},
	} {
		t.Run(settings, func(t *testing.T) {
			withDriver(t, settings, provider, func(d driver) {
				d.Run()
				expect(d.t, d.Do("POST", "/v1/jobs", "["+strings.Repeat(`{"path": "/job"},`, 299)+`{"path": "/job"}]`), 202)
				synctest.Wait()
				for end := time.Now().Add(200 * time.Second); time.Now().Before(end); {
					w := d.Do("POST", "/v1/permits", "")
					if w.Code != http.StatusCreated {
						wait, _ := strconv.Atoi(w.Header().Get("Retry-After"))
						time.Sleep(time.Duration(max(wait, 1)) * time.Second)
						continue
					}
					reply := httptest.NewRecorder()
					d.Provider.ServeHTTP(reply, httptest.NewRequest(http.MethodGet, "/permit", nil))
					d.handBack(w.Header().Get("Location"), fmt.Sprintf(`{"status": %d}`, reply.Code))
				}
				report := d.Provider.Report()
				calls := map[string]int{}
				for _, c := range report.Calls {
					calls[c.Path]++
				}
				// The rate's slots come free in 20 bursts, and who wakes first at each is chance.
				d.t.Log(calls)
				if report.Refused > 0 || calls["/permit"] == 0 || calls["/permit"] > calls["/job"]+1 || len(report.Calls) < 160 {
					d.t.Errorf("calls %v, of which %d were over the limit", calls, report.Refused)
				}
			})
		})
	}
}

func TestAPermitOfFormat1CanBeHandedBack(t *testing.T) {
	value, err := os.ReadFile("testdata/permit-v1.json")
	if err != nil {
		t.Fatal(err)
	}
	withDriver(t, "limits: [100/minute]", strictapi.Options{}, func(d driver) {
		if _, err := d.Engine.Store.CompareAndSwapValue(d.t.Context(), "permit/sample", nil, value, time.Time{}); err != nil {
			d.t.Fatal(err)
		}
		d.acquire(`{"key": "tenant-7"}`)
		d.handBack("/v1/permits/sample", `{"status": 429, "headers": {"Retry-After": "30"}}`)
		d.denied(`{"key": "tenant-7"}`, "pause")
	})
}

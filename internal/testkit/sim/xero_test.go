package sim

import (
	"fmt"
	"math"
	"net/http"
	"slices"
	"strconv"
	"sync"
	"testing"
	"time"

	"github.com/sluice/sluice/internal/testkit/fault"
)

// A xeroWindow is one of Xero's fixed windows, which begins whenever it likes.
type xeroWindow struct {
	header, problem string
	quota           int
	period          time.Duration
	end             time.Time
	used            int
}

func (w *xeroWindow) left(now time.Time) int {
	for !now.Before(w.end) {
		w.end = w.end.Add(w.period)
		w.used = 0
	}
	return w.quota - w.used
}

// xero imitates Xero's published limits strictly.
type xero struct {
	mu      sync.Mutex
	windows map[string][]*xeroWindow
	open    map[string][]time.Time
}

func newXero(dice fault.Dice, appLimit int, tenants []string) *xero {
	window := func(owner, header, problem string, quota int, period time.Duration) *xeroWindow {
		return &xeroWindow{header: header, problem: problem, quota: quota, period: period, end: time.Now().Add(dice.With(owner).Between(problem, 0, period))}
	}
	x := &xero{windows: map[string][]*xeroWindow{}, open: map[string][]time.Time{}}
	app := window("", "X-AppMinLimit-Remaining", "appminute", appLimit, time.Minute)
	for _, tenant := range tenants {
		x.windows[tenant] = []*xeroWindow{
			window(tenant, "X-DayLimit-Remaining", "day", 1000, day), window(tenant, "X-MinLimit-Remaining", "minute", 60, time.Minute), app,
		}
	}
	return x
}

func (x *xero) call(tenant string, latency time.Duration) Answer {
	const atOnce = 5
	x.mu.Lock()
	defer x.mu.Unlock()
	now := time.Now()
	answer := Answer{Latency: latency, Header: map[string]string{}}
	if x.windows[tenant] == nil {
		return Answer{Status: http.StatusForbidden, Body: `{"Detail":"AuthenticationUnsuccessful"}`}
	}
	for _, w := range x.windows[tenant] {
		if w.left(now) == 0 {
			answer = tooMany(strconv.Itoa(int(math.Ceil(w.end.Sub(now).Seconds()))))
			answer.Header["X-Rate-Limit-Problem"] = w.problem
			answer.Latency = 30 * time.Millisecond
			return answer
		}
	}
	x.open[tenant] = slices.DeleteFunc(x.open[tenant], now.After)
	if len(x.open[tenant]) == atOnce {
		return Answer{Status: http.StatusTooManyRequests, Latency: 30 * time.Millisecond, Header: map[string]string{"X-Rate-Limit-Problem": "concurrent"}}
	}
	x.open[tenant] = append(x.open[tenant], now.Add(latency))
	for _, w := range x.windows[tenant] {
		w.used++
		answer.Header[w.header] = strconv.Itoa(w.left(now))
	}
	return answer
}

func TestXeroSharedWithAnotherProgramRefusesUnderOnePercent(t *testing.T) {
	const preset = `apis:
  xero:
    preset: xero
    auth: {oauth2: {client_id: app, client_secret: "${ssm:/xero/secret}", refresh_token: "${ssm:/xero/tenants/{key}}"}}
`
	tenants := []string{"north", "south", "west"}
	// Three tenants cannot reach the real app's limit, so the second run lowers it.
	for appLimit, yaml := range map[int]string{10_000: preset, 150: preset + "    limits: [60/minute, 1000/day, {rate: 150/minute, scope: api}]\n"} {
		t.Run(fmt.Sprint(appLimit, " for the app"), func(t *testing.T) {
			t.Parallel()
			simulate(t, Setup{YAML: yaml}, func(r rig) {
				x := newXero(r.World.Dice("xero"), appLimit, tenants)
				r.API.Tokens.lifetime = 10 * time.Minute
				r.API.Answer(func(c *Call) Answer {
					return x.call(c.Header.Get("Xero-Tenant-Id"), c.Dice.Between("latency", 200*time.Millisecond, 600*time.Millisecond))
				})
				for _, tenant := range tenants {
					// A third of the minute's quota, until it has had a third of the day's.
					pace := 3 * time.Minute / time.Duration(min(60, appLimit/len(tenants)))
					for i := range 333 {
						r.After(time.Duration(i)*pace+r.World.Dice(tenant).WithInt(int64(i)).Between("other", 0, pace), func() { x.call(tenant, 300*time.Millisecond) })
					}
					r.submit(Jobs(tenant, tenant, 800)...)
				}
				r.judge(2 * day)
				calls := r.API.Calls()
				refused := len(slices.DeleteFunc(slices.Clone(calls), Call.succeeded))
				t.Logf("%d of %d calls refused; %d made in the first 15 minutes; all done after %v", refused, len(calls), len(r.callsIn(0, 15*time.Minute)), time.Since(r.began))
				equal(r, "dead letters", len(r.DeadLetters()), 0)
				between(r, "refused calls", refused, 0, (len(calls)-1)/100)
				between(r, "calls in the first 15 minutes", len(r.callsIn(0, 15*time.Minute)), 15*min(180, appLimit)*2/3*85/100, len(calls))
				between(r, "refreshes", len(r.API.Tokens.refreshes), 6, 30)
			})
		})
	}
}

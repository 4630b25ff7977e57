package sim

import (
	"fmt"
	"io"
	"math/rand/v2"
	"net/http"
	"path"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/sluice/sluice/internal/job"
	"github.com/sluice/sluice/internal/testkit/fault"
)

const (
	// stormLength is how long jobs arrive and faults strike in a random run.
	stormLength = 15 * time.Minute
	// drainTime is what the slowest limits drawn here need for the largest
	// workload, with room for backoff and for the breaker.
	drainTime = 3 * time.Hour
	// maxSkew, twice over and with maxTransit, is under half the default margin.
	maxSkew = 50 * time.Millisecond
)

// chance draws a run from a seed.
type chance struct{ *rand.Rand }

func (c chance) one(in int) bool                    { return c.IntN(in) == 0 }
func (c chance) between(lo, hi int) int             { return lo + c.IntN(hi-lo+1) }
func pick[T any](c chance, of ...T) T               { return of[c.IntN(len(of))] }
func (c chance) during() time.Duration              { return c.upTo(stormLength) }
func (c chance) upTo(d time.Duration) time.Duration { return time.Duration(c.Int64N(int64(d))) + 1 }

// Random runs the configuration, workload and faults that a seed chooses, then
// stops the faults and judges. The stack that it returns has stopped.
func Random(seed uint64, log io.Writer) (*Stack, Findings, error) {
	c := chance{rand.New(rand.NewPCG(seed, 0))}
	rest := c.settings()
	s, err := Start(Setup{
		Config: fault.Config{Seed: seed, MaxSkew: maxSkew, Latency: pick[time.Duration](c, 4, 6, 6, 20, 120) * time.Millisecond},
		YAML:   rest + c.limits(seed), Consumers: pick(c, 2, 5, 50), BatchSize: pick(c, 1, 10, 10),
	})
	if err != nil {
		return nil, nil, err
	}
	defer s.Stop()
	s.Log.Echo = log
	s.API.Answer(answerByPath(time.Now().Add(stormLength), pick[time.Duration](c, 20, 300, 2500)*time.Millisecond, c.one(3)))
	errs := make(chan error, 1)
	var clients sync.WaitGroup
	c.workload(s, &clients, errs)
	c.faults(s)
	if c.one(3) {
		next := rest + c.limits(pick(c, seed, seed+1))
		s.After(c.during(), func() { report(errs, s.Deploy(next)) })
	}
	time.Sleep(stormLength)
	s.calm()
	clients.Wait()
	findings := s.Judge(drainTime)
	report(errs, nil)
	return s, findings, <-errs
}

// report keeps the first error.
func report(errs chan<- error, err error) {
	select {
	case errs <- err:
	default:
	}
}

// calm ends the faults.
func (s *Stack) calm() {
	s.World.Calm()
	s.API.Outage(0)
	s.API.HookOutage(0)
	s.mu.Lock()
	defer s.mu.Unlock()
	for i, outage := range s.outages {
		if outage.until.After(time.Now()) {
			s.outages[i].until = time.Now()
		}
	}
}

func (c chance) settings() string {
	return `targets: {hook: {webhook: "https://app.invalid/hook", secret: "${ssm:/hook}"}}
apis:
  books:
    url: https://api.invalid/v2
    timeout: 5s
    retry: {attempts: 4, backoff: 1s, max_backoff: 5m}
    replies: {counters: [{remaining: X-Remaining, per: minute}]}
    breaker: ` + pick(c, "{failures: 5, open: 1m}", "{failures: 3, open: 20s}", "off") + `
    on_unknown: ` + pick(c, "retry", "retry", "dead") + `
    notify: ` + pick(c, "[]", "[hook]") + `
    auth: ` + pick(c, `{bearer: "${ssm:/token}"}`, `{api_key: {query: key, value: "${ssm:/key}"}}`,
		`{oauth2: {token_url: "https://id.invalid/token", client_id: app, client_secret: "${ssm:/app}", refresh_token: "${ssm:/refresh}"}}`) + "\n"
}

// limits draws amounts for the limits whose shapes another seed chooses, so that
// a deploy can change the first and keep the second.
func (c chance) limits(shapes uint64) string {
	shape := chance{rand.New(rand.NewPCG(shapes, 1))}
	algorithm := func() string {
		return pick(shape, "sliding-window", "sliding-window", "sliding-log", "fixed-window", "token-bucket")
	}
	limits := []string{fmt.Sprintf("{rate: %d/minute, algorithm: %s, reserve: %d}", c.between(10, 60), algorithm(), pick(c, 0, 0, 2))}
	for _, l := range []string{
		fmt.Sprintf("{rate: %d/5s, algorithm: %s}", c.between(2, 10), pick(shape, algorithm(), "leaky-bucket")),
		fmt.Sprintf("%d/10m", c.between(50, 200)),
		fmt.Sprintf("{rate: %d/minute, algorithm: %s, counts: tokens, actual: used}", c.between(1000, 3000), pick(shape, "sliding-window", "fixed-window", "token-bucket")),
		fmt.Sprintf("{rate: %d/30s, algorithm: %s, scope: api}", c.between(5, 40), algorithm()),
		fmt.Sprintf("{rate: %d/minute, match: {path: /images/*}}", c.between(2, 6)),
	} {
		if shape.one(3) {
			limits = append(limits, l)
		}
	}
	return "    limits: [" + strings.Join(limits, ", ") + "]\n    concurrency: " + pick(c, "off", "1", "3", "3", "8") + "\n"
}

func (c chance) workload(s *Stack, clients *sync.WaitGroup, errs chan<- error) {
	keys := pick(c, []string{""}, []string{"a"}, []string{"a", "a", "b", "c/d"})
	for burst := range c.between(2, 8) {
		start := c.upTo(stormLength * 2 / 3)
		jobs := make([]job.Job, pick(c, 1, 5, 20, 60))
		for i := range jobs {
			jobs[i] = c.job(pick(c, keys...), fmt.Sprintf("job-%d-%d", burst, i), time.Now().Add(start))
		}
		again := c.one(4)
		cancel := c.one(2)
		pause := c.upTo(2 * time.Minute)
		clients.Go(func() {
			time.Sleep(start)
			err := s.Submit(jobs...)
			time.Sleep(pause)
			if again && err == nil {
				err = s.Submit(jobs...)
			}
			if err != nil {
				report(errs, err)
			} else if cancel {
				_ = s.Cancel(jobs[len(jobs)-1].ID) // it may have run already
			}
		})
	}
}

func (c chance) job(key, id string, submitted time.Time) job.Job {
	kind := pick(c, "fine", "fine", "images")
	if c.one(3) {
		kind = pick(c, "flaky", "flaky", "throttled", "throttled", "moved", "away", "wrong", "broken", "slow", "dropped",
			"renamed", "posted", "found", "gateway", "taken", "declined", "garbled", "streamed", "accepted", "blocked")
	}
	j := job.Job{
		Key: key, ID: id, Method: http.MethodPost, Path: "/" + kind + "/" + id,
		Cost: map[string]int64{"tokens": int64(c.between(10, 200))}, Urgent: c.one(10),
	}
	switch c.IntN(20) {
	case 0:
		j.NotBefore = submitted.Add(c.during())
	case 1:
		j.ExpiresAt = submitted.Add(c.upTo(5 * time.Minute))
	}
	return j
}

// answerByPath treats each job as its path says. With counts, the API also
// says now and then that little of the quota is left.
func answerByPath(calm time.Time, latency time.Duration, counts bool) func(*Call) Answer {
	return func(c *Call) Answer {
		a := Answer{
			Latency: c.Dice.Between("latency", latency/2, latency*3/2), Header: map[string]string{},
			// A careless API repeats the credentials that it was given.
			Body: fmt.Sprintf(`{"used":%d,"you":%q}`, c.Dice.Between("used", 1, 250), c.Header.Get("Authorization")+c.URL.RawQuery),
		}
		unlucky := c.At.Before(calm) && c.Dice.Chance("unlucky", 0.6)
		if counts && c.At.Before(calm) && c.Dice.Chance("counted", 0.1) {
			a.Header["X-Remaining"] = strconv.Itoa(int(c.Dice.Between("remaining", 0, 10)))
		}
		kind := path.Base(path.Dir(c.URL.Path))
		switch {
		case kind == "moved":
			a.Status = http.StatusTemporaryRedirect
			a.Header["Location"] = "/v2/images/" + c.ID
		case kind == "away":
			a.Status = http.StatusTemporaryRedirect
			a.Header["Location"] = "https://elsewhere.invalid/v2/fine/" + c.ID
		case kind == "wrong":
			a.Status = http.StatusUnprocessableEntity
		case kind == "broken", kind == "flaky" && unlucky:
			a.Status = http.StatusInternalServerError
		case kind == "throttled" && unlucky:
			a.Status = http.StatusTooManyRequests
			if c.Dice.Chance("says how long", 0.7) {
				a.Header["Retry-After"] = strconv.Itoa(int(c.Dice.Between("wait", 0, 40)))
			}
		case kind == "slow" && unlucky:
			a.Latency = 6 * time.Second
		case kind == "dropped" && unlucky:
			a.Drop = true
		default:
			mislead(&a, c, kind, unlucky)
		}
		return a
	}
}

// mislead gives the answers whose status does not say what the API did.
func mislead(a *Answer, c *Call, kind string, unlucky bool) {
	switch {
	case kind == "renamed":
		a.Status = http.StatusMovedPermanently
		a.Header["Location"] = "/v2/fine/" + c.ID
	case kind == "posted":
		a.Status = http.StatusSeeOther
		a.MadeAnyway = true
		a.Header["Location"] = "/v2/" + []string{"fine", "flaky", "wrong"}[c.Dice.Between("result", 0, 2)] + "/" + c.ID
		a.Header["Retry-After"] = strconv.Itoa(int(c.Dice.Between("wait", 0, 20)))
	case kind == "found":
		a.Status = http.StatusFound
		a.MadeAnyway = c.Dice.Chance("made", 0.5)
		a.Header["Location"] = "/v2/fine/" + c.ID
	case kind == "gateway" && unlucky, kind == "taken" && c.Try == 1:
		a.Status = http.StatusGatewayTimeout
		a.MadeAnyway = kind == "taken" || c.Dice.Chance("made", 0.5)
	case kind == "taken" && unlucky:
		a.Status = http.StatusConflict
	case kind == "taken":
		a.Status = http.StatusUnprocessableEntity
	case kind == "declined":
		a.Declined = true
		a.Body = `{"data":{"add":{"userErrors":[{"message":"no such account"}]}}}`
	case kind == "garbled":
		a.Status = http.StatusCreated
		a.Header["Content-Encoding"] = "gzip"
		a.Body = "\x1f\x8b and no more of it"
	case kind == "streamed" && unlucky:
		a.Declined = true
		a.Header["Content-Type"] = "text/event-stream"
		a.Body = "data: {}\n\nevent: error\ndata: {}\n\n"
	case kind == "accepted":
		a.Status = http.StatusAccepted
		a.Header["Retry-After"] = "86400"
	case kind == "blocked" && unlucky:
		a.Status = http.StatusProxyAuthRequired
	}
}

func (c chance) faults(s *Stack) {
	rates := fault.Rates{}
	for _, f := range []struct {
		kind fault.Kind
		most float64
	}{
		{fault.CrashBefore, 0.01}, {fault.CrashAfter, 0.01}, {fault.Throttle, 0.3}, {fault.ServerError, 0.1}, {fault.LostReply, 0.1},
		{fault.Stall, 0.03}, {fault.PartialBatch, 0.3}, {fault.Duplicate, 0.2}, {fault.Late, 0.2},
	} {
		if c.one(2) {
			rates[f.kind] = c.Float64() * f.most
		}
	}
	s.World.Inject(fault.Window{Rates: rates})
	for _, strike := range []func(time.Duration){
		s.TableOutage, s.API.Outage, s.API.HookOutage,
		func(d time.Duration) { s.World.Outage(fault.SQS, time.Now(), d) },
		func(d time.Duration) { s.API.Handshake(d / 500) },
		func(time.Duration) { s.API.Tokens.Revoke() },
		func(time.Duration) { _ = s.Pump() }, // beside the schedule's
	} {
		length := c.upTo(5 * time.Minute)
		if c.one(3) {
			s.After(c.during(), func() { strike(length) })
		}
	}
}

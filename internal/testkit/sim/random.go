package sim

import (
	"fmt"
	"io"
	"math/rand/v2"
	"net/http"
	"strings"
	"sync"
	"time"

	"github.com/sluice/sluice/internal/job"
	"github.com/sluice/sluice/internal/testkit/fault"
)

const (
	// faultPeriod is how long jobs arrive and faults strike in a random run.
	faultPeriod = 15 * time.Minute
	// drainTime is what the slowest limits drawn here need for the largest
	// workload, with room for backoff and for the breaker.
	drainTime = 3 * time.Hour
	// maxSkew, twice over and with maxTransit, is under half the default margin.
	maxSkew = 50 * time.Millisecond
)

// Random runs the configuration, workload and faults that a seed chooses, then
// stops the faults and judges. The stack that it returns has stopped.
func Random(seed uint64, log io.Writer) (*Stack, Findings, error) {
	g := generator{rand.New(rand.NewPCG(seed, 0))}
	settings := g.settings()
	storeLatency := pick[time.Duration](g, 4, 6, 6, 20, 120) * time.Millisecond
	s, err := Start(Setup{
		Config:    fault.Config{Seed: seed, MaxSkew: maxSkew, Latency: storeLatency},
		YAML:      settings + g.limits(seed),
		Consumers: pick(g, 2, 5, 50),
		BatchSize: pick(g, 1, 10, 10),
	})
	if err != nil {
		return nil, nil, err
	}
	defer s.Stop()
	s.Log.Echo = log

	apiLatency := pick[time.Duration](g, 20, 300, 2500) * time.Millisecond
	reportsQuota := g.oneIn(3)
	s.API.Answer(answerByPath(time.Now().Add(faultPeriod), apiLatency, reportsQuota))

	errs := make(chan error, 1)
	var clients sync.WaitGroup
	g.startClients(s, &clients, errs)
	g.scheduleFaults(s)
	if g.oneIn(3) {
		shapeSeed := pick(g, seed, seed+1)
		next := settings + g.limits(shapeSeed)
		s.After(g.upTo(faultPeriod), func() { keepFirst(errs, s.Deploy(next)) })
	}

	time.Sleep(faultPeriod)
	s.endFaults()
	clients.Wait()
	findings := s.Judge(drainTime)
	keepFirst(errs, nil) // so that there is something to receive
	return s, findings, <-errs
}

// keepFirst puts err in errs, unless something is there already.
func keepFirst(errs chan<- error, err error) {
	select {
	case errs <- err:
	default:
	}
}

func (s *Stack) endFaults() {
	s.World.ClearFaults()
	s.API.Outage(0)
	s.API.HookOutage(0)
	s.mu.Lock()
	defer s.mu.Unlock()
	for i, outage := range s.tableOutages {
		if outage.until.After(time.Now()) {
			s.tableOutages[i].until = time.Now()
		}
	}
}

// A generator draws a run from a seed. Adding, removing or reordering a draw changes
// the run that every seed stands for.
type generator struct{ *rand.Rand }

func (g generator) oneIn(n int) bool { return g.IntN(n) == 0 }

// between includes both lo and hi.
func (g generator) between(lo, hi int) int { return lo + g.IntN(hi-lo+1) }

// upTo is more than zero and at most d.
func (g generator) upTo(d time.Duration) time.Duration {
	return time.Duration(g.Int64N(int64(d))) + 1
}

// pick returns one of the choices. Repeating a choice makes it more likely.
func pick[T any](g generator, choices ...T) T { return choices[g.IntN(len(choices))] }

// settings draws all of a configuration but its limits, which go at its end.
func (g generator) settings() string {
	breaker := pick(g, "{failures: 5, open: 1m}", "{failures: 3, open: 20s}", "off")
	onUnknown := pick(g, "retry", "retry", "dead")
	notify := pick(g, "[]", "[hook]")
	auth := pick(g,
		`{bearer: "${ssm:/token}"}`,
		`{api_key: {query: key, value: "${ssm:/key}"}}`,
		`{oauth2: {token_url: "https://id.invalid/token", client_id: app, `+
			`client_secret: "${ssm:/app}", refresh_token: "${ssm:/refresh}"}}`,
	)
	return `targets: {hook: {webhook: "https://app.invalid/hook", secret: "${ssm:/hook}"}}
apis:
  books:
    url: https://api.invalid/v2
    timeout: 5s
    retry: {attempts: 4, backoff: 1s, max_backoff: 5m}
    replies: {counters: [{remaining: X-Remaining, per: minute}]}
    breaker: ` + breaker + `
    on_unknown: ` + onUnknown + `
    notify: ` + notify + `
    auth: ` + auth + "\n"
}

// limits draws the limits' amounts. Which limits there are, and their algorithms, come
// from shapeSeed, so that a deploy can change the amounts and keep the rest.
func (g generator) limits(shapeSeed uint64) string {
	shape := generator{rand.New(rand.NewPCG(shapeSeed, 1))}
	algorithm := func() string {
		return pick(shape, "sliding-window", "sliding-window", "sliding-log", "fixed-window", "token-bucket")
	}
	limits := []string{
		fmt.Sprintf("{rate: %d/minute, algorithm: %s, reserve: %d}", g.between(10, 60), algorithm(), pick(g, 0, 0, 2)),
	}
	optional := []string{
		fmt.Sprintf("{rate: %d/5s, algorithm: %s}", g.between(2, 10), pick(shape, algorithm(), "leaky-bucket")),
		fmt.Sprintf("%d/10m", g.between(50, 200)),
		fmt.Sprintf("{rate: %d/minute, algorithm: %s, counts: tokens, actual: used}",
			g.between(1000, 3000), pick(shape, "sliding-window", "fixed-window", "token-bucket")),
		fmt.Sprintf("{rate: %d/30s, algorithm: %s, scope: api}", g.between(5, 40), algorithm()),
		fmt.Sprintf("{rate: %d/minute, match: {path: /images/*}}", g.between(2, 6)),
	}
	for _, limit := range optional {
		if shape.oneIn(3) {
			limits = append(limits, limit)
		}
	}
	concurrency := pick(g, "off", "1", "3", "3", "8")
	return "    limits: [" + strings.Join(limits, ", ") + "]\n    concurrency: " + concurrency + "\n"
}

// startClients starts clients that each submit one burst of jobs. Later, a client may
// submit its burst again, and may cancel its last job.
func (g generator) startClients(s *Stack, clients *sync.WaitGroup, errs chan<- error) {
	keys := pick(g, []string{""}, []string{"a"}, []string{"a", "a", "b", "c/d"})
	bursts := g.between(2, 8)
	for burst := range bursts {
		start := g.upTo(faultPeriod * 2 / 3)
		jobs := make([]job.Job, pick(g, 1, 5, 20, 60))
		for i := range jobs {
			key := pick(g, keys...)
			jobs[i] = g.job(key, fmt.Sprintf("job-%d-%d", burst, i), time.Now().Add(start))
		}
		resubmit := g.oneIn(4)
		cancel := g.oneIn(2)
		pause := g.upTo(2 * time.Minute)

		clients.Go(func() {
			time.Sleep(start)
			err := s.Submit(jobs...)
			time.Sleep(pause)
			if resubmit && err == nil {
				err = s.Submit(jobs...)
			}
			if err != nil {
				keepFirst(errs, err)
			} else if cancel {
				_ = s.Cancel(jobs[len(jobs)-1].ID) // it may have run already
			}
		})
	}
}

// job draws a job. Its path has its kind, by which [answerByPath] answers it.
func (g generator) job(key, id string, submitted time.Time) job.Job {
	kind := pick(g, "fine", "fine", "images")
	if g.oneIn(3) {
		kind = pick(g, "flaky", "flaky", "throttled", "throttled", "moved", "away", "wrong", "broken", "slow", "dropped",
			"renamed", "posted", "found", "gateway", "taken", "declined", "garbled", "streamed", "accepted", "blocked")
	}
	j := job.Job{
		Key:    key,
		ID:     id,
		Method: http.MethodPost,
		Path:   "/" + kind + "/" + id,
		Cost:   map[string]int64{"tokens": int64(g.between(10, 200))},
		Urgent: g.oneIn(10),
	}
	switch g.IntN(20) {
	case 0:
		j.NotBefore = submitted.Add(g.upTo(faultPeriod))
	case 1:
		j.ExpiresAt = submitted.Add(g.upTo(5 * time.Minute))
	}
	return j
}

// scheduleFaults draws how often single requests to AWS go wrong, and then some larger
// incidents that each happen once.
func (g generator) scheduleFaults(s *Stack) {
	maxRates := []struct {
		kind fault.Kind
		rate float64
	}{
		{fault.CrashBefore, 0.01},
		{fault.CrashAfter, 0.01},
		{fault.Throttle, 0.3},
		{fault.ServerError, 0.1},
		{fault.LostReply, 0.1},
		{fault.Stall, 0.03},
		{fault.PartialBatch, 0.3},
		{fault.Duplicate, 0.2},
		{fault.Late, 0.2},
	}
	rates := fault.Rates{}
	for _, highest := range maxRates {
		if g.oneIn(2) {
			rates[highest.kind] = g.Float64() * highest.rate
		}
	}
	s.World.Inject(fault.Window{Rates: rates})

	incidents := []func(length time.Duration){
		s.TableOutage,
		s.API.Outage,
		s.API.HookOutage,
		func(length time.Duration) { s.World.Outage(fault.SQS, time.Now(), length) },
		func(length time.Duration) { s.API.Handshake(length / 500) },
		func(time.Duration) { s.API.Tokens.Revoke() },
		func(time.Duration) { _ = s.Pump() }, // a second run, beside the schedule's
	}
	for _, incident := range incidents {
		length := g.upTo(5 * time.Minute)
		if g.oneIn(3) {
			s.After(g.upTo(faultPeriod), func() { incident(length) })
		}
	}
}

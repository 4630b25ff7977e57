package sim

import (
	"flag"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/sluice/sluice/internal/testkit/dynamomodel"
)

var figures = flag.Bool("figures", false, "print the simulated figures of docs/performance.md, which takes minutes")

const llm = `apis:
  llm:
    url: https://llm.invalid/v1
    timeout: 2m
    limits:
      - 500/minute
      - {rate: 400000/minute, counts: tokens, algorithm: token-bucket, actual: usage.total_tokens}
`

// A backlog is jobs for one key, all submitted at once, and the goals for it.
type backlog struct {
	jobs    int
	latency time.Duration
	setup   Setup
	// A goal of zero is none. The baseline has none.
	speed, receives, writes float64
}

// A sheet collects the rows of a table from parallel tests.
type sheet struct {
	head string
	rows []string
}

func (s *sheet) add(t *testing.T, name string, measure func(*testing.T) string) {
	i := len(s.rows)
	s.rows = append(s.rows, "")
	t.Run(name, func(t *testing.T) {
		t.Parallel()
		s.rows[i] = "| " + name + " | " + measure(t) + " |\n"
	})
}

func (s *sheet) print() {
	fmt.Printf("\n| %s |\n|%s\n%s", s.head, strings.Repeat("---|", strings.Count(s.head, "|")+1), strings.Join(s.rows, ""))
}

// TestFigures prints the tables, and fails where a goal is missed.
func TestFigures(t *testing.T) {
	if !*figures {
		t.Skip("needs -figures")
	}
	const quick = 300 * time.Millisecond
	const slow = 8 * time.Second
	sluice := Setup{YAML: reference}
	patient := Setup{YAML: reference, NoSchedule: true, Handler: Baseline{MaxBackoff: 15 * time.Minute}.Handler}
	hasty := Setup{YAML: reference, NoSchedule: true, Handler: Baseline{MaxBackoff: time.Minute}.Handler, MaxReceives: 5}
	backlogs := &sheet{head: "Simulated backlog | Speed | Calls over a limit | Lost | Dead | Receives | Gate writes | Line writes | All write units | Reads"}
	for _, row := range []struct {
		name string
		backlog
	}{
		{"4,000 jobs of 0.3 s", backlog{4000, quick, sluice, 0.96, 2.2, 3}},
		{"9,000 jobs of 0.3 s", backlog{9000, quick, sluice, 0.96, 2.2, 3}},
		{"100,000 jobs of 0.3 s", backlog{100_000, quick, sluice, 0.96, 2.2, 3}},
		{"1,000 jobs of 8 s", backlog{1000, slow, sluice, 0.85, 0, 4}},
		{"20,000 LLM calls of 60 s", backlog{20_000, time.Minute, Setup{YAML: llm, Timeout: 3 * time.Minute, Consumers: 200}, 0.85, 0, 0}},
		{"Baseline, 4,000 jobs of 0.3 s", backlog{jobs: 4000, latency: quick, setup: patient}},
		{"Baseline, 9,000 jobs of 0.3 s", backlog{jobs: 9000, latency: quick, setup: patient}},
		{"Baseline, 1,000 jobs of 8 s", backlog{jobs: 1000, latency: slow, setup: patient}},
		{"Baseline with 5 receives, 4,000 jobs of 0.3 s", backlog{jobs: 4000, latency: quick, setup: hasty}},
	} {
		backlogs.add(t, row.name, row.measure)
	}
	bills := &sheet{head: "Simulated month of 5,000 jobs a day | DynamoDB | SQS | Lambda | Together | Logs | Receives"}
	bills.add(t, "One request a job, spread over the day", func(t *testing.T) string { return monthlyBill(t, 1, 2) })
	bills.add(t, "All at once each day, and so parked", func(t *testing.T) string { return monthlyBill(t, 5000, 2.5) })
	crowd := &sheet{head: "Simulated wait of one job for a new key | While they arrive: median | Longest | Once they are parked: median | Longest"}
	crowd.add(t, "Beside 200 keys with 1,000 jobs each", func(t *testing.T) string { return newcomersWait(t, 200, 1000) })
	t.Cleanup(func() {
		backlogs.print()
		bills.print()
		crowd.print()
	})
}

// The goals hold on a small scale too, where every run of the tests sees them.
func TestSmallBacklogsMeetTheGoals(t *testing.T) {
	t.Parallel()
	t.Log(backlog{1200, 300 * time.Millisecond, Setup{YAML: reference}, 0.96, 2.2, 3}.measure(t))
	t.Log(backlog{300, 8 * time.Second, Setup{YAML: reference}, 0.85, 0, 4}.measure(t))
	t.Log(newcomersWait(t, 5, 300))
}

func (b backlog) measure(t *testing.T) (row string) {
	simulate(t, b.setup, func(r rig) {
		r.API.Answer(func(c *Call) Answer {
			a := Answer{Latency: c.Dice.Between("latency", b.latency*4/5, b.latency*6/5)}
			if c.Costs != nil {
				a.Body = fmt.Sprintf(`{"usage":{"total_tokens":%d}}`, c.Dice.Between("tokens", 600, 1100))
			}
			return a
		})
		jobs := Jobs("tenant", "invoice", b.jobs)
		if b.setup.YAML == llm {
			for i := range jobs {
				jobs[i].Cost = map[string]int64{"tokens": 1000}
			}
		}
		r.submit(jobs...)
		if b.setup.Handler == nil {
			r.judge(30 * day)
		}
		for r.Jobs.Stats().Total() > 0 {
			time.Sleep(time.Minute)
		}
		row = b.report(r)
	})
	return row
}

func (b backlog) report(r rig) string {
	used := r.Table.Usage()
	calls := r.API.Calls()
	over := Findings{}
	r.checkLimits(over, calls)
	each := func(n int) float64 { return float64(n) / float64(b.jobs) }
	writes := func(prefix string) (n int) {
		for _, op := range []string{"PutItem", "UpdateItem", "DeleteItem"} {
			n += used[dynamomodel.UsageKey{Op: op, Prefix: prefix}].Requests
		}
		return n
	}
	dead := r.DLQ.Stats().Total() + r.Stranded.Stats().Total()
	speed := r.Speed()
	receives := each(r.Jobs.Stats().Received)
	if speed < b.speed || (b.receives > 0 && receives > b.receives) || (b.writes > 0 && each(writes("gate")) > b.writes) || (b.speed > 0 && dead > 0) {
		r.t.Errorf("a goal is missed: speed %v, receives %v, gate writes %v, none dead", b.speed, b.receives, b.writes)
	}
	pace := fmt.Sprintf("%.1f%%", 100*speed)
	if dead > 0 {
		pace = "–" // it did not do the work
	}
	return fmt.Sprintf("%s | %d | %d | %d | %.2f | %.2f | %.2f | %.1f | %.1f", pace, len(over[NeverOver]), b.jobs-dead-len(r.API.byJob), dead,
		receives, each(writes("gate")), each(writes("line")), each(used.Total().WriteUnits), each(used.Op("GetItem").Requests+used.Op("Query").Requests))
}

// monthlyBill bills the second day, when the gate's item has its full size.
func monthlyBill(t *testing.T, atOnce int, goal float64) (row string) {
	const daily = 5000
	// The day's limit has room to spare, or one late job would put off all the rest.
	simulate(t, Setup{YAML: books("limits: [60/minute, 5200/day], concurrency: 3")}, func(r rig) {
		var before Bill
		for d := range 2 {
			before = r.Bill()
			sent := 0
			for jobs := range slices.Chunk(Jobs("tenant", fmt.Sprint("day", d), daily), atOnce) {
				r.submit(jobs...)
				sent += atOnce
				time.Sleep(time.Until(r.began.Add(day / daily * time.Duration(d*daily+sent))))
			}
		}
		b := r.Bill().Monthly(before)
		r.judge(time.Hour)
		sum := b.DynamoDB + b.SQS + b.Lambda
		between(r, "dollars a month", sum, 0, goal)
		row = fmt.Sprintf("$%.2f | $%.2f | $%.2f | $%.2f | $%.2f | %.2f", b.DynamoDB, b.SQS, b.Lambda, sum, b.Logs, float64(r.Jobs.Stats().Received)/(2*daily))
	})
	return row
}

// newcomersWait has each key's own client submit at once. Beside them it sends
// one job a second, each for a new key, until a minute after all are in line.
func newcomersWait(t *testing.T, keys, each int) (row string) {
	simulate(t, Setup{YAML: reference}, func(r rig) {
		submit := func(after time.Duration, key string, n int) {
			r.After(after, func() {
				if err := r.Submit(Jobs(key, key, n)...); err != nil {
					t.Error(err)
				}
			})
		}
		for k := range keys {
			submit(time.Duration(k)*time.Millisecond, fmt.Sprint("key", k), each)
		}
		var sent []time.Duration
		newcomer := func() {
			time.Sleep(time.Second)
			submit(0, fmt.Sprint("new", len(sent)), 1)
			sent = append(sent, time.Since(r.began))
		}
		for r.Jobs.Stats().Received < keys*each || r.Jobs.Stats().Visible > 0 {
			newcomer()
		}
		arriving := len(sent)
		for range 60 {
			newcomer()
		}
		time.Sleep(5 * time.Second)
		for i := range sent {
			sent[i] = r.called(fmt.Sprint("new", i, "-0")) - sent[i]
		}
		between(r, "the longest wait once the others are parked", slices.Max(sent[arriving:]), 0, 5*time.Second)
		row = medianAndLongest(sent[:arriving]) + " | " + medianAndLongest(sent[arriving:])
	})
	return row
}

func medianAndLongest(waits []time.Duration) string {
	slices.Sort(waits)
	return fmt.Sprintf("%.1f s | %.1f s", waits[len(waits)/2].Seconds(), waits[len(waits)-1].Seconds())
}

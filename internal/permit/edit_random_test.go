package permit

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/sluice/sluice/internal/config"
	"github.com/sluice/sluice/internal/gate"
)

// Every call here is counted by some limit of a day, so no edit has an excuse.
func TestNoRunOfEditsLetsALimitBeExceeded(t *testing.T) {
	for seed := range uint64(80) {
		random := rand.New(rand.NewPCG(seed, 0))
		pick := func(words ...string) string { return words[random.IntN(len(words))] }
		limit := func(coverage, period string) string {
			return fmt.Sprintf("{rate: %d/%s, scope: %s, algorithm: %s%s}", 3+random.IntN(40), period,
				pick("key", "key", "api"), pick("sliding-window", "sliding-log"), coverage)
		}
		matches := []string{"/x/*", "/y/*", "/x/* /y/*", "/x/1", "GET", "POST /x/*", "*/1"}
		e := newEditor(t)
		e.store = stores[pick("memory", "memory", "DynamoDB", "two tiers")]()
		var made []madeCall
		var story []string
		for range 6 {
			match := pick(matches...)
			limits := []string{limit("", "day")}
			if random.IntN(2) == 0 {
				limits = []string{limit(", match: '"+match+"'", "day"), limit(", except: '"+match+"'", "day")}
			}
			for range random.IntN(3) {
				limits = append(limits, limit(pick("", ", match: '"+pick(matches...)+"'"), pick("minute", "hour", "day")))
			}
			if random.IntN(2) == 0 { // one that forgets, and is too wide to refuse
				limits = append(limits, "{scope: "+pick("key", "api")+", rate: "+pick("999/day, zone: UTC", "999/month, zone: UTC", "999/day, burst: 500")+"}")
			}
			e.deploy(strings.Join(limits, ","))
			story = append(story, e.limits)
			for range 8 {
				e.now = e.now.Add(time.Duration(random.IntN(2)*random.IntN(7200)) * time.Second)
				call := pick("a", "b", "c") + pick(" GET ", " POST ") + pick("/x/1", "/x/2", "/y/1", "/z")
				req := e.describe(call)
				for range e.call(call, 1+random.IntN(4)) {
					made = append(made, madeCall{req, e.now})
					if over := exceeded(made); over != nil {
						t.Fatalf("seed %d: %s exceeds %s after:\n%s", seed, call, over, strings.Join(story, "\n"))
					}
				}
			}
		}
	}
}

type madeCall struct {
	*Request
	at time.Time
}

// exceeded returns a limit of the last call that the calls together exceed.
func exceeded(calls []madeCall) *gate.Limit {
	last := calls[len(calls)-1]
	for i, l := range slices.Concat(last.Own.Limits, last.Shared.Limits) {
		var n int64
		for _, c := range calls {
			sameGate := c.Key == last.Key || i >= len(last.Own.Limits)
			if sameGate && last.at.Sub(c.at) < l.Period && config.Covers(l.Match, c.Method, c.Path) {
				n++
			}
		}
		if n > l.Amount && config.Covers(l.Match, last.Method, last.Path) {
			return &l
		}
	}
	return nil
}

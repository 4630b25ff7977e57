package permit

import (
	"testing"
	"time"

	"github.com/sluice/sluice/internal/reply"
)

func TestACountThatCrossesAnEditIsMeasuredFromItsOwnLimit(t *testing.T) {
	for _, next := range []string{"100/day,50/minute", "100/day"} {
		e := &editor{fleet: newFleet(t)}
		e.deploy("100/day")
		e.call("a GET /x", 20)
		e.now = e.now.Add(time.Hour)
		e.deploy("50/minute,100/day")
		old := e.current
		p, _, err := old.Acquire(t.Context(), e.describe("a GET /x"))
		if err != nil {
			t.Fatal(err)
		}
		e.deploy(next)
		e.call("a GET /x", 1)
		count := reply.Count{Remaining: 5, Period: 24 * time.Hour, HasReset: true, Reset: time.Hour}
		old.Finish(t.Context(), p, &Report{Verdict: reply.Verdict{Outcome: reply.OK, Counts: []reply.Count{count}}})
		if got := e.call("a GET /x", 10); got != 4 {
			t.Errorf("under %s: %d calls where the API had 4 left", next, got)
		}
	}
}

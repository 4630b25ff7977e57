package sim

import (
	"flag"
	"fmt"
	"io"
	"runtime"
	"runtime/debug"
	"slices"
	"strconv"
	"strings"
	"testing"
	"testing/synctest"
)

var (
	oneSeed = flag.Uint64("seed", 0, "replay this seed, with the functions' logs and the API's calls")
	seeds   = flag.Uint64("seeds", 40, "how many seeds to run")
	from    = flag.Uint64("from", 1, "the first seed to run")
)

func TestRandomRunsKeepThePromises(t *testing.T) {
	if *oneSeed != 0 {
		t.Log(history(t, *oneSeed, t.Output()))
		return
	}
	for seed := *from; seed < *from+*seeds; seed++ {
		t.Run(strconv.FormatUint(seed, 10), func(t *testing.T) { history(t, seed, nil) })
	}
}

// history runs and judges a seed, and returns what the API saw.
func history(t *testing.T, seed uint64, log io.Writer) string {
	// On one processor, with no collector to interrupt them, goroutines that wake
	// at the same instant run in the same order each time.
	runtime.GC()
	defer runtime.GOMAXPROCS(runtime.GOMAXPROCS(1))
	defer debug.SetGCPercent(debug.SetGCPercent(-1))

	var text strings.Builder
	synctest.Test(t, func(t *testing.T) {
		s, findings, err := Random(seed, log)
		if err != nil || len(findings) > 0 {
			t.Errorf("seed %d: %v\n%vreplay: go test ./internal/testkit/sim -run RandomRuns -v -seed %d", seed, err, findings, seed)
		}
		for _, c := range s.API.Calls() {
			fmt.Fprintln(&text, c.At.Format("15:04:05.000000"), c.caller.Name(), c.Key, c.URL.Path, c.Status, c.End.Sub(c.At), c.Unanswered)
		}
	})
	return text.String()
}

func TestOneSeedGivesOneHistory(t *testing.T) {
	var last string
	for seed := *from; seed < *from+*seeds/8; seed++ {
		// The runtime still preempts a goroutine that a busy machine has held up,
		// so one run may stray. Unseeded chance would make them all differ.
		var runs []string
		next := history(t, seed, nil)
		for ; !slices.Contains(runs, next); next = history(t, seed, nil) {
			runs = append(runs, next)
			if len(runs) == 4 {
				t.Fatalf("seed %d gave four histories", seed)
			}
		}
		if len(runs) > 1 {
			t.Logf("a run of seed %d strayed", seed)
		}
		if next == last {
			t.Errorf("seed %d gave the history of the seed before", seed)
		}
		last = next
	}
}

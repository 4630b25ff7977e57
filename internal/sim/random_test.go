package sim

import (
	"flag"
	"fmt"
	"io"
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
		t.Run(strconv.FormatUint(seed, 10), func(t *testing.T) {
			t.Parallel()
			history(t, seed, nil)
		})
	}
}

// history runs and judges a seed, and returns what the API saw.
func history(t *testing.T, seed uint64, log io.Writer) string {
	var text strings.Builder
	synctest.Test(t, func(t *testing.T) {
		s, findings, err := Random(seed, log)
		if err != nil || len(findings) > 0 {
			t.Errorf("seed %d: %v\n%vreplay: go test ./internal/sim -run RandomRuns -v -seed %d", seed, err, findings, seed)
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
		first, second := history(t, seed, nil), history(t, seed, nil)
		if first != second {
			t.Errorf("seed %d gave two histories", seed)
		}
		if first == last {
			t.Errorf("seed %d gave the history of the seed before", seed)
		}
		last = first
	}
}

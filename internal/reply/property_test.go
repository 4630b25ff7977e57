package reply

import (
	"fmt"
	"math"
	"net/http"
	"strconv"
	"testing"
	"time"

	"pgregory.net/rapid"
)

// spellings gives one wait in each form that servers use.
func spellings(wait time.Duration, sent time.Time) []string {
	at := sent.Add(wait)
	return []string{
		strconv.Itoa(int(wait.Seconds())), fmt.Sprintf("%.1f", wait.Seconds()), wait.String(),
		strconv.FormatInt(at.Unix(), 10), strconv.FormatInt(at.UnixMilli(), 10),
		at.Format(http.TimeFormat), at.Format(time.ANSIC), at.In(time.FixedZone("", -7*3600)).Format(time.RFC3339),
	}
}

func randomWait(t *rapid.T) time.Duration {
	return time.Duration(rapid.IntRange(0, 400*86400).Draw(t, "seconds")) * time.Second
}

func TestEverySpellingOfAWaitAgreesWhateverOurClock(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		wait := randomWait(t)
		sent := now.Add(time.Duration(rapid.IntRange(-86400, 86400).Draw(t, "skew")) * time.Second)
		for _, name := range []string{"Retry-After", "X-RateLimit-Reset", "X-Rate-Limit-Reset", "RateLimit-Reset"} {
			for _, text := range spellings(wait, sent) {
				if v := read(429, name+": "+text, "Date: "+sent.Format(http.TimeFormat)); !v.HasWait || v.Wait != wait {
					t.Fatalf("%s: %s gives %v, want %v", name, text, v.Wait, wait)
				}
			}
		}
	})
}

func TestOfTwoWaitsTheLongerCounts(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		a := randomWait(t)
		b := randomWait(t)
		joined := rapid.SampledFrom(spellings(a, now)).Draw(t, "a") + ", " + rapid.SampledFrom(spellings(b, now)).Draw(t, "b")
		if v := read(429, "Retry-After: "+joined); v.Wait != max(a, b) {
			t.Fatalf("%s gives %v", joined, v.Wait)
		}
	})
}

func TestOnlyExhaustedLimitsAskForAWait(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		var lines []string
		var want time.Duration
		for i := range rapid.IntRange(1, 4).Draw(t, "limits") {
			remaining := rapid.IntRange(-1, 2).Draw(t, "remaining")
			wait := randomWait(t)
			if rapid.Bool().Draw(t, "structured") {
				lines = append(lines, fmt.Sprintf(`RateLimit: "p%d";r=%d;t=%.0f`, i, remaining, wait.Seconds()))
			} else {
				lines = append(lines, fmt.Sprintf("X-RateLimit-Remaining-P%d: %d", i, remaining), fmt.Sprintf("X-RateLimit-Reset-P%d: %s", i, wait))
			}
			if remaining == 0 {
				want = max(want, wait)
			}
		}
		if v := read(rapid.SampledFrom([]int{200, 429, 503}).Draw(t, "status"), lines...); v.Wait != want {
			t.Fatalf("%q gives %v, want %v", lines, v.Wait, want)
		}
	})
}

func FuzzHeaders(f *testing.F) {
	for _, seed := range append(spellings(time.Minute, now), "-3", "0,120", "9999999999", `"a";r=0;t=2`, "remaining=0, reset=7", "32/40") {
		f.Add(uint8(1), seed, "0")
		f.Add(uint8(2), "0", seed)
	}
	pairs := [][2]string{
		{"Retry-After", "Date"}, {"X-RateLimit-Reset", "X-RateLimit-Remaining"}, {"RateLimit-Policy", "RateLimit"},
		{"Retry-After-Ms", "Used"}, {"Used", "Minutes"},
	}
	rules := Rules{
		Waits:    []Wait{{Needed: Source{Header: "Minutes"}, Available: Source{Header: "Used"}, PerSecond: Source{Header: "Used"}}},
		Counters: []Counter{{Amount: Source{Header: "Used"}, Used: true, Reset: Source{Header: "Minutes", Unit: Minutes}}},
	}
	f.Fuzz(func(t *testing.T, pick uint8, first, second string) {
		names := pairs[int(pick)%len(pairs)]
		v := rules.Read(respond(429, names[0]+": "+first, names[1]+": "+second), now)
		if s := v.WaitSeconds(); v.Outcome != Throttled || v.Wait < 0 || v.Wait > saturatedWait || math.IsNaN(s) || math.IsInf(s, 0) {
			t.Fatalf("%+v", v)
		}
		for _, c := range v.Counts {
			if c.Remaining < 0 || c.Reset < 0 || c.Period < 0 {
				t.Fatalf("%+v", c)
			}
		}
	})
}

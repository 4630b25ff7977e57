package reply

import (
	"testing"
	"time"
)

func TestPausesGrowWhileThrottlesRepeat(t *testing.T) {
	trusting := Backoff{Floor: 250 * time.Millisecond, Ceiling: time.Minute}
	wary := trusting
	wary.TriesPerWait = 8
	noWait := Verdict{Outcome: Throttled}
	stated := func(wait time.Duration) Verdict { return Verdict{Outcome: Throttled, Wait: wait, HasWait: true} }

	for _, c := range []struct {
		why     string
		backoff Backoff
		verdict Verdict
		repeats int
		want    time.Duration
	}{
		{"with no wait stated, a second", trusting, noWait, 0, time.Second},
		{"which doubles", trusting, noWait, 3, 8 * time.Second},
		{"up to the ceiling", trusting, noWait, 1000, time.Minute},
		{"a wait of zero gets the floor", trusting, stated(0), 0, 250 * time.Millisecond},
		{"which doubles too", trusting, stated(0), 3, 2 * time.Second},
		{"a reply may ask for more than the ceiling", wary, stated(time.Hour), 1000, time.Hour},
		{"a long wait may always be believed", trusting, stated(time.Second), 1000, time.Second},
		{"or only so many times", wary, stated(time.Second), 7, time.Second},
		{"and then doubled", wary, stated(time.Second), 8, 2 * time.Second},
		{"a success has no back-off", wary, Verdict{Outcome: OK, HasWait: true}, 3, 0},
	} {
		got := c.backoff.Pause(&c.verdict, c.repeats)
		if got != c.want {
			t.Errorf("%s: %v, want %v", c.why, got, c.want)
		}
	}
}

package gateclient

import (
	"testing"
	"testing/synctest"
	"time"

	"github.com/sluice/sluice/internal/gate"
)

// stepWall sets the wall clock ahead, and lets a second pass for c to notice.
func stepWall(c *Client, ahead time.Duration) {
	c.clock.readWall = func(now time.Time) gate.Instant { return gate.At(now).Add(ahead) }
	time.Sleep(time.Second)
}

func onceAnHour(t *testing.T, a gate.Algorithm) *gate.Request {
	t.Helper()
	limits, err := gate.Prepare(gate.Limit{Amount: 1, Period: time.Hour, Algorithm: a})
	if err != nil {
		t.Fatal(err)
	}
	return &gate.Request{Limits: limits, Cost: 1}
}

func expect(t *testing.T, c *Client, r *gate.Request, verdict gate.Verdict, wait time.Duration) gate.Decision {
	t.Helper()
	var d gate.Decision
	if err := c.Acquire(t.Context(), &d, "k", r); err != nil || d.Verdict != verdict || d.Wait != wait {
		t.Fatalf("got verdict %d, a wait of %s and error %v; want %d and %s", d.Verdict, d.Wait, err, verdict, wait)
	}
	return d
}

func TestAStepOfTheWallClockNeitherFreesNorHoldsQuota(t *testing.T) {
	for _, step := range []time.Duration{-48 * time.Hour, -time.Minute, time.Minute, 48 * time.Hour} {
		for _, a := range []gate.Algorithm{gate.SlidingWindow, gate.SlidingLog, gate.FixedWindow, gate.TokenBucket, gate.LeakyBucket} {
			t.Run(a.String()+" "+step.String(), func(t *testing.T) {
				synctest.Test(t, func(t *testing.T) {
					c := NewClient(Options{})
					r := onceAnHour(t, a)
					expect(t, c, r, gate.Granted, 0)
					stepWall(c, step)
					expect(t, c, r, gate.Full, time.Hour-time.Second)
					time.Sleep(time.Hour - 2*time.Second) // and the sweep keeps the key
					expect(t, c, r, gate.Full, time.Second)
					time.Sleep(time.Second)
					expect(t, c, r, gate.Granted, 0)
				})
			})
		}
	}
}

func TestAStepOfTheWallClockEndsNoLeaseOrPause(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := NewClient(Options{})
		before := c.Now()
		expect(t, c, &gate.Request{Lease: "a", LeaseFor: time.Minute, Concurrency: 1}, gate.Granted, 0)
		stepWall(c, time.Hour)
		expect(t, c, &gate.Request{Lease: "b", LeaseFor: time.Minute, Concurrency: 1}, gate.Busy, 59*time.Second)
		if passed := c.Now().Sub(before); passed != time.Second {
			t.Errorf("%s passed on the clock that pauses follow", passed)
		}
		if shown := c.WallTime(c.Now()); !shown.Equal(time.Now().Add(time.Hour)) {
			t.Errorf("people are shown %s", shown)
		}
	})
}

func TestFixedWindowsFollowACorrectedWallClock(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := NewClient(Options{})
		r := onceAnHour(t, gate.FixedWindow)
		stepWall(c, 45*time.Minute)
		granted := expect(t, c, r, gate.Granted, 0)
		expect(t, c, r, gate.Full, 15*time.Minute-time.Second)
		if err := c.Settle(t.Context(), "k", gate.Settlement{Grant: *r, At: granted.At, Unsent: true}); err != nil {
			t.Fatal(err)
		}
		expect(t, c, r, gate.Granted, 0)
	})
}

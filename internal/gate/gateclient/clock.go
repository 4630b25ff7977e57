package gateclient

import (
	"sync/atomic"
	"time"

	"github.com/sluice/sluice/internal/gate"
)

const (
	// checkWallEvery is how long a step of the wall clock, or a suspended machine,
	// can go unnoticed.
	checkWallEvery = 100 * time.Millisecond
	// minStep is the least difference that counts as a step of the wall clock. Smaller
	// ones come from reading two clocks one after the other.
	minStep = time.Millisecond
)

// A clock gives a steady time, which starts at the wall time and then follows the
// monotonic clock alone. It looks at the wall clock only now and then, because
// reading it takes a quarter of the time of a decision in memory.
type clock struct {
	start     time.Time
	startedAt gate.Instant
	// readWall is a field so that tests can step the wall clock.
	readWall func(time.Time) gate.Instant

	wallOffset atomic.Int64 // a time.Duration: wall time less steady time
	checked    atomic.Int64 // a time.Duration: from start to the last look at the wall clock
}

func (c *clock) init() {
	c.start = time.Now()
	c.startedAt = gate.At(c.start)
	c.readWall = gate.At
}

// read returns the steady time, and how far the wall clock is ahead of it.
func (c *clock) read() (steady gate.Instant, wallOffset time.Duration) {
	elapsed := time.Since(c.start)
	if elapsed-time.Duration(c.checked.Load()) > checkWallEvery {
		c.checkWall()
	}
	return c.startedAt.Add(elapsed), time.Duration(c.wallOffset.Load())
}

func (c *clock) steady() gate.Instant {
	steady, _ := c.read()
	return steady
}

func (c *clock) wall() gate.Instant {
	steady, wallOffset := c.read()
	return steady.Add(wallOffset)
}

func (c *clock) checkWall() {
	now := time.Now()
	elapsed := now.Sub(c.start)
	offset := c.readWall(now).Sub(c.startedAt.Add(elapsed))
	step := offset - time.Duration(c.wallOffset.Load())
	if step.Abs() >= minStep {
		c.wallOffset.Store(int64(offset))
	}
	c.checked.Store(int64(elapsed))
}

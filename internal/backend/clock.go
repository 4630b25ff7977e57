package backend

import (
	"sync/atomic"
	"time"

	"github.com/sluice/sluice/internal/gate"
)

const (
	// resetEvery is how long a step of the wall clock, or a suspended machine,
	// can go unnoticed.
	resetEvery = 100 * time.Millisecond
	// minStep is the least difference taken for a step. Smaller ones come from
	// reading two clocks one after the other, and would make time run backwards.
	minStep = time.Millisecond
)

// A clock tells the wall time from the monotonic clock alone. time.Now reads
// both, and the second reading is a quarter of a decision in memory.
type clock struct {
	start   time.Time
	wall    atomic.Int64 // Unix nanoseconds at start, by today's wall clock
	checked atomic.Int64 // time from start to the last look at the wall clock
}

func (c *clock) init() {
	c.start = time.Now()
	c.wall.Store(c.start.UnixNano())
}

func (c *clock) now() gate.Instant {
	elapsed := int64(time.Since(c.start))
	if elapsed-c.checked.Load() > int64(resetEvery) {
		c.reset()
	}
	return gate.Instant(uint64(c.wall.Load()+elapsed) / uint64(time.Microsecond))
}

func (c *clock) reset() {
	now := time.Now()
	elapsed := int64(now.Sub(c.start))
	if wall := now.UnixNano() - elapsed; time.Duration(wall-c.wall.Load()).Abs() >= minStep {
		c.wall.Store(wall)
	}
	c.checked.Store(elapsed)
}

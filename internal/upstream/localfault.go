package upstream

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"syscall"
	"time"

	"github.com/sluice/sluice/internal/reply"
)

// This file tells the faults of our own machine from those of the API.

// resumeGrace is how long a call goes on after the process was suspended past its
// timeout. The reply has most likely arrived meanwhile, and only needs reading.
const resumeGrace = 500 * time.Millisecond

var errSuspended = errors.New("the process was suspended during the call")

// markIfLocal makes err match [reply.ErrLocal] if it comes from our own machine.
func markIfLocal(err error) error {
	errno, _ := errors.AsType[syscall.Errno](err)
	if errors.Is(err, errSuspended) || slices.Contains(localErrnos, errno) {
		return fmt.Errorf("%w (%w)", err, reply.ErrLocal)
	}
	return err
}

// localErrnos say that we have no more files, memory or ports, or no network.
var localErrnos = []syscall.Errno{
	syscall.EMFILE, syscall.ENFILE, syscall.ENOBUFS, syscall.ENOMEM, syscall.EADDRNOTAVAIL, syscall.ENETDOWN,
}

// A callDeadline is the end of a wait for the API.
type callDeadline struct {
	now     func() time.Time
	start   time.Time
	timeout time.Duration
}

// newDeadline goes by the wall clock, the only one that runs while a machine sleeps.
func (c *Client) newDeadline(timeout time.Duration) callDeadline {
	return callDeadline{now: c.now, start: c.now().Round(0), timeout: timeout}
}

// passedWhileSuspended reports whether the deadline passed while the process was not
// running. A running process would have noticed the deadline before now.
func (d callDeadline) passedWhileSuspended() bool {
	slack := min(max(d.timeout/8, 100*time.Millisecond), time.Second)
	return d.now().Sub(d.start) > d.timeout+slack
}

// context returns a context that ends at the deadline or, if the process was
// suspended then, resumeGrace after it resumes.
func (d callDeadline) context(parent context.Context) (context.Context, context.CancelFunc) {
	ctx, cancel := context.WithCancelCause(parent)
	timer := time.AfterFunc(d.timeout, func() {
		if d.passedWhileSuspended() {
			select {
			case <-time.After(resumeGrace):
			case <-ctx.Done():
			}
		}
		cancel(context.DeadlineExceeded)
	})
	return ctx, func() {
		timer.Stop()
		cancel(nil)
	}
}

package limiter

import (
	"context"
	"fmt"
	"sync"
	"time"

	"github.com/sluice/sluice/internal/gate/gateclient"
)

// maxOutageWait is how long callers with no deadline wait for a store that is
// down. It outlasts a failover, and lets a wrong address show.
const maxOutageWait = time.Minute

// An outage is what a line knows of a store that is down. Only the first in line
// asks the store, and the others learn from it why they wait.
type outage struct {
	mu    sync.Mutex
	cause error // nil while the store answers
	since time.Time
	// giveUp is cancelled, with the cause, once an outage has lasted maxOutageWait.
	// It is nil until someone waits on it.
	giveUp context.Context
	cancel context.CancelCauseFunc
}

// recordFailure records that the store failed.
func (o *outage) recordFailure(cause error) {
	o.mu.Lock()
	defer o.mu.Unlock()
	if o.cause == nil {
		o.since = time.Now()
	}
	o.cause = cause
	if o.giveUp != nil && time.Since(o.since) >= maxOutageWait {
		o.cancel(cause)
		o.giveUp = nil
	}
}

// recordSuccess records that the store answered.
func (o *outage) recordSuccess() {
	o.mu.Lock()
	defer o.mu.Unlock()
	o.cause = nil
}

// giveUpContext returns a context that ends when a caller should stop waiting for the
// store. For a caller with a deadline of its own, it never ends.
func (o *outage) giveUpContext(caller context.Context) context.Context {
	if _, hasDeadline := caller.Deadline(); hasDeadline {
		return context.Background()
	}
	o.mu.Lock()
	defer o.mu.Unlock()
	if o.giveUp == nil {
		o.giveUp, o.cancel = context.WithCancelCause(context.Background())
	}
	return o.giveUp
}

// explain adds the outage, if there is one, to the answer of a waiter that gives up.
func (o *outage) explain(p Permit, err error) (Permit, error) {
	o.mu.Lock()
	defer o.mu.Unlock()
	if o.cause == nil {
		return p, err
	}
	return storeDown(), fmt.Errorf("limiter: %w: %w", err, o.cause)
}

func storeDown() Permit {
	return Permit{Refusal: StoreDown, Degraded: true, RetryAfter: gateclient.ProbeEvery}
}

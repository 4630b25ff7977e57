package gateclient

import (
	"sync"
	"sync/atomic"
	"time"

	"github.com/sluice/sluice/internal/gate"
)

const (
	// outageThreshold is how many failures in a row count as an outage. One slow call
	// or one hot key should not.
	outageThreshold = 3
	// ProbeEvery is how often one call is let through to a store that is down.
	ProbeEvery = time.Second
)

// health keeps callers from each waiting out the deadline on a dead store. Its
// instants are on the steady clock.
type health struct {
	failures atomic.Int64

	mu        sync.Mutex
	cause     error
	nextProbe gate.Instant
}

// allow returns nil if the store may be called, and otherwise the cause of its outage.
func (h *health) allow(now gate.Instant) error {
	if h.failures.Load() < outageThreshold {
		return nil
	}
	h.mu.Lock()
	defer h.mu.Unlock()
	if now < h.nextProbe {
		return h.cause
	}
	h.nextProbe = now.Add(ProbeEvery)
	return nil
}

func (h *health) recordSuccess() {
	if h.failures.Load() != 0 {
		h.failures.Store(0)
	}
}

func (h *health) recordFailure(cause error, now gate.Instant) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.cause = cause
	h.nextProbe = now.Add(ProbeEvery)
	h.failures.Add(1)
}

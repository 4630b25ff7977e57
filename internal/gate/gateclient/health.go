package gateclient

import (
	"sync"
	"sync/atomic"
	"time"

	"github.com/sluice/sluice/internal/gate"
)

const (
	// failuresInARow make an outage. One slow call or one hot key does not.
	failuresInARow = 3
	// ProbeEvery is how often one call is let through to a store that is down.
	ProbeEvery = time.Second
)

// health keeps callers from each waiting out the deadline on a dead store. Its
// instants are on the steady clock.
type health struct {
	failures atomic.Int64

	mu    sync.Mutex
	cause error
	probe gate.Instant
}

// admit returns the outage's cause, unless the store is worth a call.
func (h *health) admit(now gate.Instant) error {
	if h.failures.Load() < failuresInARow {
		return nil
	}
	h.mu.Lock()
	defer h.mu.Unlock()
	if now < h.probe {
		return h.cause
	}
	h.probe = now.Add(ProbeEvery)
	return nil
}

func (h *health) succeeded() {
	if h.failures.Load() != 0 {
		h.failures.Store(0)
	}
}

func (h *health) failed(cause error, now gate.Instant) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.cause = cause
	h.probe = now.Add(ProbeEvery)
	h.failures.Add(1)
}

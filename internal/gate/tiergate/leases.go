package tiergate

import (
	"maps"
	"sync"

	"github.com/sluice/sluice/internal/gate"
)

// openLeases are the leases that this process has covered and not settled. They
// make a repeated request or settlement count once in the back store.
type openLeases struct {
	mu    sync.Mutex
	until map[string]gate.Instant
	// sweepAt is the size at which expired leases are next dropped.
	sweepAt int
}

func (o *openLeases) open(req *gate.Request, at gate.Instant) {
	if req.Lease == "" {
		return
	}
	o.mu.Lock()
	defer o.mu.Unlock()
	if o.until == nil {
		o.until = map[string]gate.Instant{}
	}
	if len(o.until) >= o.sweepAt {
		maps.DeleteFunc(o.until, func(_ string, until gate.Instant) bool { return until <= at })
		o.sweepAt = 2*len(o.until) + 1
	}
	o.until[req.Lease] = at.Add(req.LeaseFor)
}

// covers reports whether the lease was paid for and has not expired.
func (o *openLeases) covers(lease string, at gate.Instant) bool {
	o.mu.Lock()
	defer o.mu.Unlock()
	return o.until[lease] > at
}

// close forgets a lease.
func (o *openLeases) close(lease string) (wasOpen bool) {
	o.mu.Lock()
	defer o.mu.Unlock()
	_, wasOpen = o.until[lease]
	delete(o.until, lease)
	return wasOpen
}

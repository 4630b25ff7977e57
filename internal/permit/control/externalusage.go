package control

import (
	"time"

	"github.com/sluice/sluice/internal/gate"
)

const (
	// externalUsageMemory is how long after its last trace another program is reckoned with.
	externalUsageMemory = 15 * time.Minute
	// newsLife is how long a reply says anything of what that program has left us.
	newsLife = 10 * time.Second
)

// A ExternalUsage is another program that spends the same quota. What it does between
// our calls cannot be seen, so after a quiet spell one call goes ahead of the
// rest, and where it takes some of the concurrency we leave it room.
type ExternalUsage struct {
	Until gate.Instant `json:"u,omitempty"`
	// LastSuccess is when the API last accepted a call, roughly.
	LastSuccess gate.Instant `json:"h,omitempty"`
	// Yielded is how many of the calls at once are left to it.
	Yielded int `json:"y,omitempty"`
}

// Concurrency is how many calls may be open at once, of a limit of n.
func (r *ExternalUsage) Concurrency(n int, now gate.Instant) int {
	if n > 0 && r.Until > now && now.Sub(r.LastSuccess) > newsLife {
		return 1
	}
	return r.Share(n, now)
}

// Share is [Rival.Concurrency] once calls are flowing. It is at least half of n.
func (r *ExternalUsage) Share(n int, now gate.Instant) int {
	if r.Until <= now {
		return n
	}
	return n - min(r.Yielded, n/2)
}

// RecordSuccess records an accepted call. It seldom changes r, since each change is a write.
func (r *ExternalUsage) RecordSuccess(now gate.Instant) {
	if r.Until > now && now.Sub(r.LastSuccess) > newsLife/2 {
		r.LastSuccess = now
	}
}

// ReduceConcurrency records a throttle that named no wait, for a call that was one of
// open, under a limit of n at once. If those were all that we allow ourselves,
// the likely cause is that the API counted one more.
func (r *ExternalUsage) ReduceConcurrency(open, n int, now gate.Instant) {
	if open > 1 && open == r.Share(n, now) {
		r.Notice(now, now)
		r.Yielded = min(r.Yielded+1, n/2)
	}
}

// Notice records a trace of another program, whose effect lasts until an instant.
func (r *ExternalUsage) Notice(until, now gate.Instant) {
	r.Until = max(r.Until, until.Add(externalUsageMemory))
	r.LastSuccess = now
}

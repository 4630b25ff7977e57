package control

import (
	"time"

	"github.com/sluice/sluice/internal/gate"
)

const (
	// externalUsageMemory is how long after the last sign of another program we still allow for it.
	externalUsageMemory = 15 * time.Minute
	// successFreshFor is how long an accepted call shows that the other program has left us room.
	successFreshFor = 10 * time.Second
)

// ExternalUsage records that another program seems to spend the same quota. We cannot
// see what it does between our calls, so after a quiet spell one call goes ahead of the
// rest to find out. If it also uses some of the concurrency, we lower ours.
type ExternalUsage struct {
	// Until is when to stop allowing for the other program.
	Until gate.Instant `json:"u,omitempty"`
	// LastSuccess is roughly when a call last ended without a throttle.
	LastSuccess gate.Instant `json:"h,omitempty"`
	// Yielded is how much of the concurrency is left to the other program.
	Yielded int `json:"y,omitempty"`
}

// Concurrency is how many calls may be open now, given the configured limit.
func (u *ExternalUsage) Concurrency(limit int, now gate.Instant) int {
	if limit > 0 && u.Until > now && now.Sub(u.LastSuccess) > successFreshFor {
		return 1
	}
	return u.SteadyConcurrency(limit, now)
}

// SteadyConcurrency is [ExternalUsage.Concurrency] once calls are flowing. It is at
// least half of the limit.
func (u *ExternalUsage) SteadyConcurrency(limit int, now gate.Instant) int {
	if u.Until <= now {
		return limit
	}
	return limit - min(u.Yielded, limit/2)
}

// RecordSuccess records a call that was not throttled. It seldom changes u, since each
// change is a write.
func (u *ExternalUsage) RecordSuccess(now gate.Instant) {
	if u.Until > now && now.Sub(u.LastSuccess) > successFreshFor/2 {
		u.LastSuccess = now
	}
}

// ReduceConcurrency records a throttle that stated no wait, for a call that was one of
// inFlight. If those were all that we allow ourselves, the API has probably counted a
// call of another program too, so we allow ourselves one fewer.
func (u *ExternalUsage) ReduceConcurrency(inFlight, limit int, now gate.Instant) {
	if inFlight > 1 && inFlight == u.SteadyConcurrency(limit, now) {
		u.Observe(now, now)
		u.Yielded = min(u.Yielded+1, limit/2)
	}
}

// Observe records a sign of another program, whose spending counts against us until the given time.
func (u *ExternalUsage) Observe(until, now gate.Instant) {
	u.Until = max(u.Until, until.Add(externalUsageMemory))
	u.LastSuccess = now
}

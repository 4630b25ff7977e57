package gateclient

import (
	"context"
	"sync"
	"time"

	"github.com/sluice/sluice/internal/gate"
)

const (
	// RetryEvery is the pause between the tries of anything that waits for a failed
	// store. Most of those tries fail without reaching it; see [ProbeEvery].
	RetryEvery = 100 * time.Millisecond
	// maxPendingReleases bounds memory. A lease that finds no room expires by itself.
	maxPendingReleases = 10_000
)

// A pendingRelease releases a lease that the store may still hold.
type pendingRelease struct {
	key        string
	settlement gate.Settlement
	// expires is when the lease has certainly run out, on the steady clock.
	expires gate.Instant
}

// pendingReleases is a queue that one timer works through while it is not empty.
type pendingReleases struct {
	mu       sync.Mutex
	queue    []pendingRelease
	retrying bool
}

// releaseLater retries a settlement in the background until it succeeds or its lease
// has expired. It drops a settlement that has no lease, which could count twice.
func (c *Client) releaseLater(key string, settlement gate.Settlement) {
	if settlement.Grant.Lease == "" {
		return
	}
	expires := c.clock.steady().Add(settlement.Grant.LeaseFor)
	start := c.releases.push(pendingRelease{key: key, settlement: settlement, expires: expires})
	if start {
		time.AfterFunc(RetryEvery, c.retryReleases)
	}
}

func (c *Client) retryReleases() {
	for {
		release, ok := c.releases.pop()
		if !ok {
			return
		}
		if release.expires <= c.clock.steady() {
			continue
		}
		if err := c.settleShared(context.Background(), release.key, release.settlement); err != nil {
			c.releases.push(release) // at the back, so that one bad key holds up no other
			time.AfterFunc(RetryEvery, c.retryReleases)
			return
		}
	}
}

// push adds a release, and reports whether the caller must start the retries.
func (p *pendingReleases) push(release pendingRelease) (start bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if len(p.queue) < maxPendingReleases {
		p.queue = append(p.queue, release)
	}
	start = !p.retrying
	p.retrying = true
	return start
}

// pop takes the oldest release. If there is none, the retries are over.
func (p *pendingReleases) pop() (release pendingRelease, ok bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if len(p.queue) == 0 {
		p.queue = nil
		p.retrying = false
		return pendingRelease{}, false
	}
	oldest := p.queue[0]
	p.queue = p.queue[1:]
	return oldest, true
}

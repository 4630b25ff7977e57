package permit

import (
	"sync"
	"time"

	"github.com/sluice/sluice/internal/gate"
)

const (
	// maxSendDelay bounds how far ahead a slow store makes us date a permit.
	maxSendDelay = 5 * time.Second
	// usualSendDelay is where the estimate of that delay starts to double from.
	usualSendDelay = 100 * time.Millisecond
	// maxGuessedDelay bounds that estimate unless a permit has lately been timed.
	maxGuessedDelay = 500 * time.Millisecond
	// sendDelayLife is how long a longer estimate holds. It only falls as permits are used, so
	// on a quiet worker it would outlast the stalls that raised it.
	sendDelayLife = time.Minute
	// timerSlack is the least life that a permit has left once its call has waited to start.
	timerSlack = 5 * time.Millisecond
)

// timing learns how slow this worker's store and connections are, and dates permits to suit.
//
// A permit lives for half the margin. If that is too short, it is dated ahead by a lead, and
// its call may go at any time until then. A bucket with little burst cannot allow for that
// without leaving a gap of the lead's length, so there the call waits for its date.
type timing struct {
	mu sync.Mutex
	// sendDelay is how long it has lately taken from asking for a permit to being ready to send.
	sendDelay time.Duration
	// sendTimedAt is when that was last observed.
	sendTimedAt gate.Instant
	// storeDelay is how long a store that has a clock of its own has lately taken to answer.
	storeDelay time.Duration
}

// permitTimes are a permit's [gate.Request.Lead] and [gate.Request.Delay].
type permitTimes struct{ lead, delay time.Duration }

// plan dates a permit for req.
func (t *timing) plan(req *Request) permitTimes {
	t.mu.Lock()
	defer t.mu.Unlock()
	life := req.Own.Margin / 2
	lead := max(0, timeToSend(t.sendDelay)-life)
	if req.Tracked {
		return permitTimes{lead: req.StartWithin + lead} // its holder would not wait
	}

	// The call may go in the last part of its lead, as far as the buckets can absorb that.
	early := lead
	for _, limits := range [][]gate.Limit{req.Own.Limits, req.Shared.Limits} {
		for i := range limits {
			l := &limits[i]
			cost := req.cost(l)
			if l.Algorithm.Refills() && cost > 0 {
				early = min(early, l.Tolerance(cost, req.Urgent, req.Own.Margin))
			}
		}
	}
	early = max(early, timerSlack+2*t.storeDelay-life)
	return permitTimes{lead: req.StartWithin + lead, delay: max(0, lead-early)}
}

// timeToSend is the life that a permit needs, if it is expected to be used after that delay.
func timeToSend(delay time.Duration) time.Duration { return 2 * max(delay, time.Millisecond) }

// blockLifeForTwoGates is how much longer than p a block must live, if its calls pass two gates.
// The first call keeps the others waiting at both, so under a slow store each would find the
// block run out, and pay for a refund and another.
func (t *timing) blockLifeForTwoGates(p *Permit) time.Duration {
	delay := t.recentSendDelay()
	needed := delay + timeToSend(delay)
	permitLife := p.Lead + p.Request.Own.Margin/2
	return min(max(0, needed-permitLife), blockLife)
}

func (t *timing) recentSendDelay() time.Duration {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.sendDelay
}

// guessSend makes do without a recent observation. A new worker goes by the time that its first
// reads have taken, since under a slow store its first permit would be sure to run out.
func (t *timing) guessSend(firstReads time.Duration, now gate.Instant) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.sendDelay == 0 {
		t.sendDelay = 2 * firstReads // a permit takes about twice the requests
	}
	if now.Sub(t.sendTimedAt) > sendDelayLife {
		t.sendDelay = min(t.sendDelay, maxGuessedDelay)
	}
}

func (t *timing) observeSend(delay time.Duration, now gate.Instant) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.sendDelay = nextEstimate(t.sendDelay, delay)
	t.sendTimedAt = now
}

func (t *timing) observeStore(delay time.Duration) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.storeDelay = nextEstimate(t.storeDelay, delay)
}

// nextEstimate falls slowly, so that few permits expire when a delay varies, unless it is far
// too long. It at most doubles, so that one stall has little effect.
func nextEstimate(estimate, observed time.Duration) time.Duration {
	lowest := estimate * 7 / 8
	if estimate > maxGuessedDelay && observed < estimate/8 {
		lowest = estimate / 2
	}
	highest := min(2*max(estimate, usualSendDelay), maxSendDelay)
	return min(max(observed, lowest), highest)
}

package permit

import (
	"context"
	"errors"
	"sync"
	"time"

	"github.com/hashicorp/golang-lru/v2/simplelru"

	"github.com/sluice/sluice/internal/gate"
	"github.com/sluice/sluice/internal/permit/control"
)

const (
	// trustFor is how long a refusal is repeated from a snapshot, without asking the store.
	trustFor = 30 * time.Second
	// freshFor is how old a snapshot may be if the gate is expected to change at any moment.
	freshFor = 100 * time.Millisecond
	// maxSnapshots bounds memory. An evicted snapshot costs one more request to the store.
	maxSnapshots = 10_000
	// maxTries bounds the tries of one write while other workers keep getting in first.
	maxTries = 16
)

var errContended = errors.New("other workers keep changing the gate")

// A snapshot is what was last seen of one gate. It is never modified.
type snapshot struct {
	// text is the control as it is stored, and control its decoded form.
	text    string
	control *control.Control
	state   *gate.State
	seenAt  gate.Instant
	// unused says that the control is not a stored one; see [unusedSnapshot]. guessed says that
	// the gate has not even been seen.
	unused, guessed bool
}

// unusedSnapshot describes a gate that is not in the store. Its control is the one that
// the worker's first request would give it.
func unusedSnapshot(ref gateRef, seenAt gate.Instant) *snapshot {
	c := &control.Control{Terms: ref.terms, LimitsVersion: ref.limitsVersion, Tallies: ref.tallies}
	return &snapshot{
		text:    c.Encode(),
		control: c,
		state:   new(gate.State),
		seenAt:  seenAt,
		unused:  true,
	}
}

// isStored reports whether the gate existed in the store.
func (s *snapshot) isStored() bool { return s.state.Writes != 0 }

func (s *snapshot) gate() control.Gate { return control.Gate{Control: s.control, State: s.state} }

// A gateCache reads and writes gates, and keeps the latest snapshot of each. A stale
// snapshot never leads to a wrong grant, because every write is conditional: the store
// refuses it, and the worker tries again with what the gate holds now.
type gateCache struct {
	*Options

	mu        sync.Mutex
	snapshots *simplelru.LRU[string, *snapshot]
}

func newGateCache(options *Options) *gateCache {
	snapshots, _ := simplelru.NewLRU[string, *snapshot](maxSnapshots, nil) // fails only for a size below 1
	return &gateCache{Options: options, snapshots: snapshots}
}

// last returns the latest snapshot of a gate, or else guesses that the gate is unused.
// It makes no call to the store.
func (c *gateCache) last(ref gateRef) *snapshot {
	c.mu.Lock()
	defer c.mu.Unlock()
	snap, ok := c.snapshots.Get(ref.name)
	// A guess is cached too, since the API's gate may never be used. It holds only for
	// as long as the worker's terms stay the same.
	switch {
	case !ok || (snap.guessed && !ref.matches(snap.control)):
		snap = unusedSnapshot(ref, 0)
		snap.guessed = true
		c.snapshots.Add(ref.name, snap)
	case snap.unused && snap.control.LimitsVersion != ref.limitsVersion && ref.matches(snap.control):
		// The memo has since given those terms another version, which the gate must be made with.
		guessed := snap.guessed
		snap = unusedSnapshot(ref, snap.seenAt)
		snap.guessed = guessed
		c.snapshots.Add(ref.name, snap)
	}
	return snap
}

// recent returns a snapshot that is younger than maxAge, and reads the gate if need be.
func (c *gateCache) recent(ctx context.Context, ref gateRef, maxAge time.Duration) (*snapshot, error) {
	now := c.now()
	snap := c.last(ref)
	if snap.seenAt <= now && now.Sub(snap.seenAt) < maxAge {
		return snap, nil
	}
	state, err := c.Store.Load(ctx, ref.name, now)
	if err != nil {
		return nil, err
	}
	return c.record(ref, state.Control, &state, now)
}

// load reads the gate, however fresh its snapshot is.
func (c *gateCache) load(ctx context.Context, ref gateRef) (*snapshot, error) {
	return c.recent(ctx, ref, 0)
}

// record caches that a gate has this control text and, as far as is known, this state.
func (c *gateCache) record(ref gateRef, text string, state *gate.State, now gate.Instant) (*snapshot, error) {
	snap := &snapshot{text: text, state: state, seenAt: now}
	last := c.last(ref)
	switch text {
	case last.text:
		snap.control = last.control
	case "":
		snap = unusedSnapshot(ref, now)
	default:
		decoded, err := control.Decode(text)
		if err != nil {
			return nil, err
		}
		snap.control = decoded
	}

	c.mu.Lock()
	defer c.mu.Unlock()
	c.snapshots.Add(ref.name, snap)
	return snap, nil
}

// markStale makes a gate's snapshot look old, so that no refusal is repeated from it.
func (c *gateCache) markStale(ref gateRef) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if snap, ok := c.snapshots.Peek(ref.name); ok {
		c.snapshots.Add(ref.name, &snapshot{text: snap.text, control: snap.control, state: snap.state, unused: snap.unused})
	}
}

// A controlUpdate changes a control in place. It may be called several times, each time on a new copy.
type controlUpdate func(c *control.Control, now gate.Instant)

// updateControl changes a gate's control, and returns the result. If another worker gets
// in first, it starts again from that worker's version. An update that changes nothing
// costs no request.
func (c *gateCache) updateControl(ctx context.Context, ref gateRef, update controlUpdate) (*control.Control, error) {
	for range maxTries {
		snap := c.last(ref)
		now := c.now()
		next := snap.control.Unexpired(now)
		update(next, now)
		text := next.Encode()
		if text == snap.control.Unexpired(now).Encode() {
			return next, nil
		}

		amendment := gate.Amendment{From: snap.text, To: text, Until: next.KeepUntil(now)}
		stored, err := c.Store.Amend(ctx, ref.name, amendment, now)
		if err != nil {
			return nil, err
		}
		if _, err := c.record(ref, stored, snap.state, now); err != nil {
			return nil, err
		}
		if stored == text {
			return next, nil
		}
	}
	return nil, errContended
}

// replaceState stores next as the whole state of a gate, unless the gate has been
// written since the snapshot from which next was made.
func (c *gateCache) replaceState(ctx context.Context, ref gateRef, next *gate.State) (replaced bool, err error) {
	now := c.now()
	replaced, err = c.Store.Replace(ctx, ref.name, *next, now)
	if !replaced {
		return false, err
	}
	next.Writes++
	_, err = c.record(ref, next.Control, next, now)
	return true, err
}

// sharedLimits returns the limits on all keys that the worker keeps to, as far as it knows.
func (c *gateCache) sharedLimits(shared gateRef) []gate.Limit {
	return shared.inForce(c.last(shared).control).Limits
}

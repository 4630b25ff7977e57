package embedded

import (
	"context"
	"fmt"
	"strings"
	"sync"
	"time"

	"go.etcd.io/bbolt"

	"github.com/sluice/sluice/internal/gate"
)

// maxLogLength bounds a sliding log, since each commit writes a changed key whole.
const maxLogLength = 10_000

var gatesBucket = []byte("gates")

// Gates is a [gate.Store]. It decides in memory, so that no decision waits for
// the disk, and each commit saves the keys that changed.
type Gates struct {
	store *Store

	mu      sync.Mutex
	states  map[string]*gate.State
	changed map[string]struct{}
}

// Gates returns the store's gates.
func (s *Store) Gates() *Gates { return s.gates }

func loadGates(s *Store) (*Gates, error) {
	g := &Gates{store: s, states: map[string]*gate.State{}, changed: map[string]struct{}{}}
	bucket, err := s.tx.CreateBucketIfNotExists(gatesBucket)
	if err != nil {
		return nil, err
	}
	s.writes++
	return g, bucket.ForEach(func(key, value []byte) (err error) {
		g.states[string(key)], err = decodeState(value)
		return err
	})
}

func (g *Gates) save(tx *bbolt.Tx) (int, error) {
	g.mu.Lock()
	defer g.mu.Unlock()
	bucket := tx.Bucket(gatesBucket)
	n := len(g.changed)
	for key := range g.changed {
		var err error
		state := g.states[key]
		if state == nil {
			err = bucket.Delete([]byte(key))
		} else {
			err = bucket.Put([]byte(key), encodeState(state))
		}
		if err != nil {
			return 0, err
		}
	}
	clear(g.changed)
	return n, nil
}

func (g *Gates) sweep(now gate.Instant) {
	g.mu.Lock()
	defer g.mu.Unlock()
	for key, state := range g.states {
		if state.Until <= now {
			delete(g.states, key)
			g.changed[key] = struct{}{}
		}
	}
}

// RewriteControls gives each gate the control that rewrite makes of its own. Call
// it before the gates are in use.
func (g *Gates) RewriteControls(rewrite func(control string) string) {
	g.mu.Lock()
	defer g.mu.Unlock()
	for key, state := range g.states {
		next := rewrite(state.Control)
		if next != state.Control {
			state.Control = next
			g.changed[key] = struct{}{}
		}
	}
}

// withState runs use on key's state, and keeps the state if that wrote to it.
func (g *Gates) withState(key string, use func(*gate.State)) {
	g.mu.Lock()
	defer g.mu.Unlock()
	state := g.states[key]
	if state == nil {
		state = new(gate.State)
	}
	before := state.Writes
	use(state)
	if state.Writes != before {
		g.states[key] = state
		g.changed[key] = struct{}{}
		g.store.commitSoon()
	}
}

// Acquire implements [gate.Store].
func (g *Gates) Acquire(_ context.Context, key string, req gate.Request, now gate.Instant) (decision gate.Decision, _ error) {
	g.withState(key, func(state *gate.State) { decision = state.Acquire(&req, now) })
	if decision.Verdict == gate.Granted {
		decision.Saved = g.store.durableWaiter()
	}
	return decision, nil
}

// Settle implements [gate.Store]. It does not wait for the disk: if a crash
// loses it, the lease expires.
func (g *Gates) Settle(_ context.Context, key string, settlement gate.Settlement, now gate.Instant) error {
	g.withState(key, func(state *gate.State) { state.Settle(&settlement, now) })
	return nil
}

// Load implements [gate.Store].
func (g *Gates) Load(_ context.Context, key string, _ gate.Instant) (state gate.State, _ error) {
	g.withState(key, func(s *gate.State) { state = *s.Clone() })
	return state, nil
}

// Amend implements [gate.Store].
func (g *Gates) Amend(ctx context.Context, key string, amendment gate.Amendment, _ gate.Instant) (text string, _ error) {
	g.withState(key, func(state *gate.State) {
		state.Amend(amendment)
		text = state.Control
	})
	return text, g.store.durableWaiter()(ctx)
}

// Replace implements [gate.Store].
func (g *Gates) Replace(ctx context.Context, key string, next gate.State, _ gate.Instant) (replaced bool, _ error) {
	g.withState(key, func(state *gate.State) {
		replaced = state.Writes == next.Writes
		if replaced {
			*state = *next.Clone()
			state.Writes++
		}
	})
	return replaced, g.store.durableWaiter()(ctx)
}

// Names implements [gate.Lister].
func (g *Gates) Names(_ context.Context, prefix string) ([]string, error) {
	g.mu.Lock()
	defer g.mu.Unlock()
	var names []string
	for name := range g.states {
		if strings.HasPrefix(name, prefix) {
			names = append(names, name)
		}
	}
	return names, nil
}

// Check implements [gate.Store].
func (g *Gates) Check(limits []gate.Limit, _ int) error {
	for _, limit := range limits {
		if limit.Algorithm == gate.SlidingLog && limit.Amount > maxLogLength {
			return fmt.Errorf("%s: a sliding-log in the embedded store holds at most %d calls: use sliding-window", limit, maxLogLength)
		}
	}
	return nil
}

func encodeState(state *gate.State) []byte {
	var e encoder
	e.text(state.Control)
	e.int(int64(state.Latency))
	e.int(int64(state.Until))
	e.int(state.Writes)
	e.int(int64(len(state.Leases)))
	for _, lease := range state.Leases {
		e.text(lease.ID)
		e.int(int64(lease.Until))
	}
	e.int(int64(len(state.Meters)))
	for _, meter := range state.Meters {
		e.int(int64(meter.ID))
		e.int(meter.Spent)
		e.int(int64(meter.Full))
		e.int(int64(len(meter.Buckets)))
		for _, bucket := range meter.Buckets {
			e.int(int64(bucket.Until))
			e.int(bucket.Amount)
		}
	}
	return e
}

func decodeState(data []byte) (*gate.State, error) {
	d := decoder{rest: data}
	state := &gate.State{Control: d.text(), Latency: time.Duration(d.int()), Until: gate.Instant(d.int()), Writes: d.int()}
	for range d.count() {
		state.Leases = append(state.Leases, gate.Lease{ID: d.text(), Until: gate.Instant(d.int())})
	}
	for range d.count() {
		meter := gate.Meter{ID: gate.MeterID(d.int()), Spent: d.int(), Full: gate.Instant(d.int())}
		for range d.count() {
			meter.Add(gate.Instant(d.int()), d.int())
		}
		state.Meters = append(state.Meters, meter)
	}
	return state, d.err
}

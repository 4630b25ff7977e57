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

// with runs use on key's state, and keeps the state if that wrote to it.
func (g *Gates) with(key string, use func(*gate.State)) {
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
		g.store.touch()
	}
}

// Acquire implements [gate.Store].
func (g *Gates) Acquire(_ context.Context, key string, r gate.Request, now gate.Instant) (d gate.Decision, _ error) {
	g.with(key, func(s *gate.State) { d = s.Acquire(&r, now) })
	if d.Verdict == gate.Granted {
		d.Saved = g.store.durable()
	}
	return d, nil
}

// Settle implements [gate.Store]. It does not wait for the disk: if a crash
// loses it, the lease expires.
func (g *Gates) Settle(_ context.Context, key string, end gate.Settlement, now gate.Instant) error {
	g.with(key, func(s *gate.State) { s.Settle(&end, now) })
	return nil
}

// Load implements [gate.Store].
func (g *Gates) Load(_ context.Context, key string, _ gate.Instant) (state gate.State, _ error) {
	g.with(key, func(s *gate.State) { state = *s.Clone() })
	return state, nil
}

// Amend implements [gate.Store].
func (g *Gates) Amend(ctx context.Context, key string, a gate.Amendment, _ gate.Instant) (text string, _ error) {
	g.with(key, func(s *gate.State) {
		s.Amend(a)
		text = s.Control
	})
	return text, g.store.durable()(ctx)
}

// Replace implements [gate.Store].
func (g *Gates) Replace(ctx context.Context, key string, next gate.State, _ gate.Instant) (replaced bool, _ error) {
	g.with(key, func(s *gate.State) {
		replaced = s.Writes == next.Writes
		if replaced {
			*s = *next.Clone()
			s.Writes++
		}
	})
	return replaced, g.store.durable()(ctx)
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
	for _, l := range limits {
		if l.Algorithm == gate.SlidingLog && l.Amount > maxLogLength {
			return fmt.Errorf("%s: a sliding-log in the embedded store holds at most %d calls: use sliding-window", l, maxLogLength)
		}
	}
	return nil
}

func encodeState(s *gate.State) []byte {
	var e encoder
	e.text(s.Control)
	e.int(int64(s.Latency))
	e.int(int64(s.Until))
	e.int(s.Writes)
	e.int(int64(len(s.Leases)))
	for _, l := range s.Leases {
		e.text(l.ID)
		e.int(int64(l.Until))
	}
	e.int(int64(len(s.Meters)))
	for _, m := range s.Meters {
		e.int(int64(m.ID))
		e.int(m.Spent)
		e.int(int64(m.Full))
		e.int(int64(len(m.Buckets)))
		for _, b := range m.Buckets {
			e.int(int64(b.Until))
			e.int(b.Amount)
		}
	}
	return e
}

func decodeState(data []byte) (*gate.State, error) {
	d := decoder{rest: data}
	s := &gate.State{Control: d.text(), Latency: time.Duration(d.int()), Until: gate.Instant(d.int()), Writes: d.int()}
	for range d.count() {
		s.Leases = append(s.Leases, gate.Lease{ID: d.text(), Until: gate.Instant(d.int())})
	}
	for range d.count() {
		m := gate.Meter{ID: gate.MeterID(d.int()), Spent: d.int(), Full: gate.Instant(d.int())}
		for range d.count() {
			m.Add(gate.Instant(d.int()), d.int())
		}
		s.Meters = append(s.Meters, m)
	}
	return s, d.err
}

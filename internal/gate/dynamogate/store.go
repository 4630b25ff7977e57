// Package dynamogate keeps gate state in DynamoDB, one item a key.
//
// One conditional UpdateItem takes every limit and the lease, or nothing. No
// read comes first: each write is planned from the copy of the item that the
// last write returned, and a refused write returns the item too.
package dynamogate

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/sluice/sluice/internal/gate"
	"github.com/sluice/sluice/internal/table"
)

const (
	// refusalTTL is how long a copy's refusal is repeated without a request, and so
	// how long a refund or a raised limit can go unseen.
	refusalTTL = 30 * time.Second
	// maxSnapshots bounds memory. A lost copy costs one refused write.
	maxSnapshots = 10_000
	// maxAttempts bounds the writes of one call when others keep winning the race.
	maxAttempts = 12

	// An item is billed by its size and takes 1,000 KB of writes a second.
	maxLimits      = 12
	maxLogLength   = 1000
	maxConcurrency = 1000
)

var errContended = errors.New("the key is written too often for this change to apply")

// Store is a [gate.Store]. The caller's clock counts.
type Store struct {
	table  table.Table
	client *datedClient

	mu        sync.Mutex
	snapshots map[string]*snapshot
}

// New returns a store on a table with the string keys "pk" and "sk".
func New(client Client, name string) *Store {
	dated := &datedClient{Client: client}
	return &Store{table: table.Table{Client: dated, Name: name}, client: dated, snapshots: map[string]*snapshot{}}
}

// Acquire implements [gate.Store].
func (s *Store) Acquire(ctx context.Context, key string, req gate.Request, now gate.Instant) (gate.Decision, error) {
	snap := s.cached(key)
	fresh := false
	for range maxAttempts {
		decision := snap.state.Decide(&req, now)
		var final bool
		var err error
		switch {
		case decision.Verdict != gate.Granted || snap.state.Holds(req.Lease):
			// Refused writes are billed, so look before trying again. Our own
			// lease in a refusal means that an SDK retry followed a grant.
			remembered := (decision.Verdict == gate.Full || decision.Verdict == gate.Capped) && now.Sub(snap.readAt) < refusalTTL
			final = fresh || remembered
			if !final {
				snap, err = s.read(ctx, key, now)
			}
		case req.Lease != "" && len(snap.expiredLeases(now)) > maxLeaseRemovals:
			snap, _, err = s.apply(ctx, key, planSweep(snap, now), now)
		default:
			snap, final, err = s.apply(ctx, key, planAcquire(snap, &req, now), now)
		}
		if err != nil {
			return gate.Decision{}, err
		}
		if final {
			snap.state.Describe(&decision, &req)
			decision.ClockOffset = s.client.clockOffset()
			return decision, nil
		}
		fresh = true
	}
	// Others are being granted, so this is a crowd and not a breakage.
	decision := gate.Decision{Verdict: gate.Busy, Wait: 10 * time.Millisecond, At: now, ClockOffset: s.client.clockOffset()}
	snap.state.Describe(&decision, &req)
	return decision, nil
}

// Settle implements [gate.Store].
func (s *Store) Settle(ctx context.Context, key string, settlement gate.Settlement, now gate.Instant) error {
	lease := settlement.Grant.Lease
	if lease != "" && !settlement.Unsent && settlement.Actual == nil {
		_, _, err := s.apply(ctx, key, planRelease(&settlement), now)
		return err
	}
	current := func(snap *snapshot) bool { return snap.exists() && (lease == "" || snap.state.Holds(lease)) }
	snap := s.cached(key)
	var err error
	if !current(snap) || snap.readAt < settlement.At {
		snap, err = s.read(ctx, key, now)
	}
	for range maxAttempts {
		if err != nil || !current(snap) {
			return err
		}
		var applied bool
		snap, applied, err = s.apply(ctx, key, planSettle(snap, &settlement, now), now)
		if applied {
			return nil
		}
	}
	return errors.Join(err, errContended)
}

// Load implements [gate.Store].
func (s *Store) Load(ctx context.Context, key string, now gate.Instant) (gate.State, error) {
	snap, err := s.read(ctx, key, now)
	if err != nil {
		return gate.State{}, err
	}
	return *snap.state.Clone(), nil
}

// Amend implements [gate.Store].
func (s *Store) Amend(ctx context.Context, key string, amendment gate.Amendment, now gate.Instant) (string, error) {
	snap := s.cached(key)
	for range maxAttempts {
		var w *write
		if snap.exists() {
			w = newWrite(snap, now)
			w.Require(w.Path(attrControl), "=", table.S(amendment.From))
			w.Set(w.Path(attrControl), table.S(amendment.To))
			w.extendTTL(max(amendment.Until, snap.state.Until))
		} else {
			w = planReplace(snap, &gate.State{Control: amendment.To, Until: amendment.Until}, now)
		}
		var applied bool
		var err error
		snap, applied, err = s.apply(ctx, key, w, now)
		if err != nil {
			return "", err
		}
		if applied || !snap.state.Accepts(amendment) {
			return snap.state.Control, nil
		}
	}
	return "", errContended
}

// Replace implements [gate.Store].
func (s *Store) Replace(ctx context.Context, key string, next gate.State, now gate.Instant) (bool, error) {
	snap := s.cached(key)
	if snap.state.Writes != next.Writes {
		var err error
		snap, err = s.read(ctx, key, now)
		if err != nil || snap.state.Writes != next.Writes {
			return false, err
		}
	}
	_, applied, err := s.apply(ctx, key, planReplace(snap, &next, now), now)
	return applied, err
}

// Check implements [gate.Store].
func (s *Store) Check(limits []gate.Limit, concurrency int) error {
	if len(limits) > maxLimits {
		return fmt.Errorf("DynamoDB takes at most %d limits for one key, not %d", maxLimits, len(limits))
	}
	if concurrency > maxConcurrency {
		return fmt.Errorf("DynamoDB holds at most %d leases for one key, not %d", maxConcurrency, concurrency)
	}
	for _, limit := range limits {
		if limit.Algorithm == gate.SlidingLog && limit.Amount > maxLogLength {
			return fmt.Errorf("%s: a sliding-log in a DynamoDB item holds at most %d calls: use sliding-window", limit, maxLogLength)
		}
	}
	return nil
}

func (s *Store) read(ctx context.Context, key string, now gate.Instant) (*snapshot, error) {
	raw, err := s.table.Get(ctx, itemKey(key))
	if err != nil {
		return nil, classify(err)
	}
	return s.decodeAndCache(key, raw, now)
}

func (s *Store) apply(ctx context.Context, key string, w *write, now gate.Instant) (*snapshot, bool, error) {
	w.addToIndex(key)
	raw, applied, err := s.table.Update(ctx, itemKey(key), &w.Update)
	if err != nil {
		return nil, false, classify(err)
	}
	snap, err := s.decodeAndCache(key, raw, now)
	return snap, applied && err == nil, err
}

// cached returns the last copy seen; failing that, it guesses that the key is unused.
func (s *Store) cached(key string) *snapshot {
	s.mu.Lock()
	defer s.mu.Unlock()
	snap := s.snapshots[key]
	if snap != nil {
		return snap
	}
	return &snapshot{}
}

func (s *Store) decodeAndCache(key string, raw table.Item, now gate.Instant) (*snapshot, error) {
	snap, err := decode(raw, now)
	if err != nil {
		return nil, gate.Permanent(err)
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	old, known := s.snapshots[key]
	if known && old.incarnation == snap.incarnation && old.state.Writes > snap.state.Writes {
		return snap, nil // answers overtook each other
	}
	for other := range s.snapshots {
		if known || len(s.snapshots) < maxSnapshots {
			break
		}
		delete(s.snapshots, other)
	}
	s.snapshots[key] = snap
	return snap, nil
}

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
	// trustFor is how long a copy's refusal is repeated without a request, and so
	// how long a refund or a raised limit can go unseen.
	trustFor = 30 * time.Second
	// maxCopies bounds memory. A lost copy costs one refused write.
	maxCopies = 10_000
	// maxRounds bounds the writes of one call when others keep winning the race.
	maxRounds = 12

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

	mu     sync.Mutex
	copies map[string]*item
}

// New returns a store on a table with the string keys "pk" and "sk".
func New(client Client, name string) *Store {
	dated := &datedClient{Client: client}
	return &Store{table: table.Table{Client: dated, Name: name}, client: dated, copies: map[string]*item{}}
}

// Acquire implements [gate.Store].
func (s *Store) Acquire(ctx context.Context, key string, r gate.Request, now gate.Instant) (gate.Decision, error) {
	it := s.copyOf(key)
	fresh := false
	for range maxRounds {
		d := it.state.Decide(&r, now)
		var final bool
		var err error
		switch {
		case d.Verdict != gate.Granted || it.state.Holds(r.Lease):
			// Refused writes are billed, so look before trying again. Our own
			// lease in a refusal means that an SDK retry followed a grant.
			remembered := (d.Verdict == gate.Full || d.Verdict == gate.Capped) && now.Sub(it.seen) < trustFor
			final = fresh || remembered
			if !final {
				it, err = s.read(ctx, key, now)
			}
		case r.Lease != "" && len(it.expiredLeases(now)) > maxLeaseRemovals:
			it, _, err = s.apply(ctx, key, planSweep(it, now), now)
		default:
			it, final, err = s.apply(ctx, key, planTake(it, &r, now), now)
		}
		if err != nil {
			return gate.Decision{}, err
		}
		if final {
			it.state.Describe(&d, &r)
			d.ClockOffset = s.client.clockOffset()
			return d, nil
		}
		fresh = true
	}
	// Others are being granted, so this is a crowd and not a breakage.
	d := gate.Decision{Verdict: gate.Busy, Wait: 10 * time.Millisecond, At: now, ClockOffset: s.client.clockOffset()}
	it.state.Describe(&d, &r)
	return d, nil
}

// Settle implements [gate.Store].
func (s *Store) Settle(ctx context.Context, key string, end gate.Settlement, now gate.Instant) error {
	lease := end.Grant.Lease
	if lease != "" && !end.Unsent && end.Actual == nil {
		_, _, err := s.apply(ctx, key, planRelease(&end), now)
		return err
	}
	current := func(it *item) bool { return it.exists() && (lease == "" || it.state.Holds(lease)) }
	it := s.copyOf(key)
	var err error
	if !current(it) || it.seen < end.At {
		it, err = s.read(ctx, key, now)
	}
	for range maxRounds {
		if err != nil || !current(it) {
			return err
		}
		var applied bool
		it, applied, err = s.apply(ctx, key, planSettle(it, &end, now), now)
		if applied {
			return nil
		}
	}
	return errors.Join(err, errContended)
}

// Load implements [gate.Store].
func (s *Store) Load(ctx context.Context, key string, now gate.Instant) (gate.State, error) {
	it, err := s.read(ctx, key, now)
	if err != nil {
		return gate.State{}, err
	}
	return *it.state.Clone(), nil
}

// Amend implements [gate.Store].
func (s *Store) Amend(ctx context.Context, key string, a gate.Amendment, now gate.Instant) (string, error) {
	it := s.copyOf(key)
	for range maxRounds {
		var w *write
		if it.exists() {
			w = newWrite(it, now)
			w.Require(w.Path(attrControl), "=", table.S(a.From))
			w.Set(w.Path(attrControl), table.S(a.To))
			w.keepUntil(max(a.Until, it.state.Until))
		} else {
			w = planStore(it, &gate.State{Control: a.To, Until: a.Until}, now)
		}
		var applied bool
		var err error
		it, applied, err = s.apply(ctx, key, w, now)
		if err != nil {
			return "", err
		}
		if applied || !it.state.Accepts(a) {
			return it.state.Control, nil
		}
	}
	return "", errContended
}

// Replace implements [gate.Store].
func (s *Store) Replace(ctx context.Context, key string, next gate.State, now gate.Instant) (bool, error) {
	it := s.copyOf(key)
	if it.state.Writes != next.Writes {
		var err error
		it, err = s.read(ctx, key, now)
		if err != nil || it.state.Writes != next.Writes {
			return false, err
		}
	}
	_, applied, err := s.apply(ctx, key, planStore(it, &next, now), now)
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
	for _, l := range limits {
		if l.Algorithm == gate.SlidingLog && l.Amount > maxLogLength {
			return fmt.Errorf("%s: a sliding-log in a DynamoDB item holds at most %d calls: use sliding-window", l, maxLogLength)
		}
	}
	return nil
}

func (s *Store) read(ctx context.Context, key string, now gate.Instant) (*item, error) {
	raw, err := s.table.Get(ctx, itemKey(key))
	if err != nil {
		return nil, classify(err)
	}
	return s.remember(key, raw, now)
}

func (s *Store) apply(ctx context.Context, key string, w *write, now gate.Instant) (*item, bool, error) {
	w.listUnder(key)
	raw, applied, err := s.table.Update(ctx, itemKey(key), &w.Update)
	if err != nil {
		return nil, false, classify(err)
	}
	it, err := s.remember(key, raw, now)
	return it, applied && err == nil, err
}

// copyOf returns the last copy seen; failing that, it guesses that the key is unused.
func (s *Store) copyOf(key string) *item {
	s.mu.Lock()
	defer s.mu.Unlock()
	it := s.copies[key]
	if it != nil {
		return it
	}
	return &item{}
}

func (s *Store) remember(key string, raw table.Item, now gate.Instant) (*item, error) {
	it, err := decode(raw, now)
	if err != nil {
		return nil, gate.Permanent(err)
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	old, known := s.copies[key]
	if known && old.birth == it.birth && old.state.Writes > it.state.Writes {
		return it, nil // answers overtook each other
	}
	for other := range s.copies {
		if known || len(s.copies) < maxCopies {
			break
		}
		delete(s.copies, other)
	}
	s.copies[key] = it
	return it, nil
}

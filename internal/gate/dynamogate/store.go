// Package dynamogate keeps gate state in DynamoDB, one item a key.
//
// One conditional UpdateItem acquires every limit and the lease, or nothing. No
// read comes first: each write is planned from a snapshot of the item that the
// last write returned, and a refused write returns the item too.
//
// Start with store.go. item.go describes the item's layout, and write.go restates
// the decisions of package gate as condition expressions.
package dynamogate

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/aws/aws-sdk-go-v2/service/dynamodb"

	"github.com/sluice/sluice/internal/gate"
	"github.com/sluice/sluice/internal/table"
)

const (
	// refusalTTL is how long a refusal is repeated from a snapshot without a request,
	// and so how long a refund or a raised limit can go unseen.
	refusalTTL = 30 * time.Second
	// maxSnapshots bounds memory. An evicted snapshot costs one refused write.
	maxSnapshots = 10_000
	// maxAttempts bounds the writes of one call when others keep winning the race.
	maxAttempts = 12
	// contendedWait is the wait that Acquire gives once it has used up its attempts.
	contendedWait = 10 * time.Millisecond

	// These keep an item small, since a write is billed by the item's size, and one
	// item takes only 1,000 KB of writes a second.
	maxLimits      = 12
	maxLogLength   = 1000
	maxConcurrency = 1000
)

// Client is the part of the DynamoDB client that a [Store] uses. Only
// [Store.Names] makes a query.
type Client interface {
	table.Client
	dynamodb.QueryAPIClient
}

var errContended = errors.New("the key is written too often for this change to apply")

// Store is a [gate.Store]. Its decisions are dated by the caller's clock.
type Store struct {
	table  table.Table
	client *datedClient

	mu        sync.Mutex
	snapshots map[string]*snapshot
}

// New returns a store on a table with the string keys "pk" and "sk".
func New(client Client, name string) *Store {
	dated := &datedClient{Client: client}
	return &Store{
		table:     table.Table{Client: dated, Name: name},
		client:    dated,
		snapshots: map[string]*snapshot{},
	}
}

// Acquire implements [gate.Store]. It decides on its snapshot, and writes a grant
// under conditions that DynamoDB checks against the item itself. If they fail, it
// decides again on the item that came back.
func (s *Store) Acquire(ctx context.Context, key string, req gate.Request, now gate.Instant) (gate.Decision, error) {
	snap := s.cached(key)
	fresh := false // whether snap came from the table during this call
	for range maxAttempts {
		decision := snap.state.Decide(&req, now)
		var final bool
		var err error
		switch {
		case decision.Verdict != gate.Granted || snap.state.Holds(req.Lease):
			// There is nothing to write: the request is refused, or its lease is there
			// already because the SDK retried a write that had been applied. A cached
			// snapshot is checked with a read, since refused writes are billed.
			outOfQuota := decision.Verdict == gate.Full || decision.Verdict == gate.Capped
			final = fresh || (outOfQuota && now.Sub(snap.readAt) < refusalTTL)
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

	// Other workers are being granted, so this is contention and not an error.
	decision := gate.Decision{
		Verdict:     gate.Busy,
		Wait:        contendedWait,
		At:          now,
		ClockOffset: s.client.clockOffset(),
	}
	snap.state.Describe(&decision, &req)
	return decision, nil
}

// Settle implements [gate.Store].
func (s *Store) Settle(ctx context.Context, key string, settlement gate.Settlement, now gate.Instant) error {
	lease := settlement.Grant.Lease
	onlyReleases := lease != "" && !settlement.Unsent && settlement.Actual == nil
	if onlyReleases {
		_, _, err := s.apply(ctx, key, planRelease(&settlement), now)
		return err
	}

	hasGrant := func(snap *snapshot) bool {
		return snap.exists() && (lease == "" || snap.state.Holds(lease))
	}
	snap := s.cached(key)
	var err error
	if !hasGrant(snap) || snap.readAt < settlement.At {
		snap, err = s.read(ctx, key, now)
	}
	for range maxAttempts {
		if err != nil || !hasGrant(snap) {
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
		after, applied, err := s.apply(ctx, key, planAmend(snap, amendment, now), now)
		if err != nil {
			return "", err
		}
		if applied || !after.state.Accepts(amendment) {
			return after.state.Control, nil
		}
		snap = after
	}
	return "", errContended
}

// Replace implements [gate.Store].
func (s *Store) Replace(ctx context.Context, key string, next gate.State, now gate.Instant) (replaced bool, err error) {
	snap := s.cached(key)
	if snap.state.Writes != next.Writes {
		snap, err = s.read(ctx, key, now)
		if err != nil || snap.state.Writes != next.Writes {
			return false, err
		}
	}
	_, replaced, err = s.apply(ctx, key, planReplace(snap, &next, now), now)
	return replaced, err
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
			return fmt.Errorf("%s: a sliding-log in a DynamoDB item holds at most %d calls: use sliding-window",
				limit, maxLogLength)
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

// apply sends w, and returns the item as it then stands, whether or not the
// conditions were met.
func (s *Store) apply(
	ctx context.Context, key string, w *write, now gate.Instant,
) (after *snapshot, applied bool, err error) {
	w.addToIndex(key)
	raw, applied, err := s.table.Update(ctx, itemKey(key), &w.Update)
	if err != nil {
		return nil, false, classify(err)
	}
	after, err = s.decodeAndCache(key, raw, now)
	if err != nil {
		return nil, false, err
	}
	return after, applied, nil
}

// cached returns the key's last snapshot. If there is none, it guesses that the key
// is unused.
func (s *Store) cached(key string) *snapshot {
	s.mu.Lock()
	defer s.mu.Unlock()
	if snap, ok := s.snapshots[key]; ok {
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
	// Responses can arrive out of order, and the cache must keep the later state.
	old, known := s.snapshots[key]
	outdated := known && old.incarnation == snap.incarnation && old.state.Writes > snap.state.Writes
	if outdated {
		return snap, nil
	}
	if !known && len(s.snapshots) >= maxSnapshots {
		s.evictAny()
	}
	s.snapshots[key] = snap
	return snap, nil
}

// evictAny drops a snapshot at random. An LRU cache would do worse: keys take a shared
// limit in rotation, so it would always drop the snapshot that is needed next.
func (s *Store) evictAny() {
	for key := range s.snapshots {
		delete(s.snapshots, key)
		return
	}
}

package tiergate

import (
	"context"
	"slices"

	"github.com/sluice/sluice/internal/gate"
)

// maxCopiedBuckets is the most buckets that a replaced meter brings to the back store.
// Only a short limit's log has more, and the back store has no use for that.
const maxCopiedBuckets = 1000

// Load implements [gate.Store]. Each limit shows as in the tier that has seen
// more of it spent, where other processes' blocks count as spent.
func (s *Store) Load(ctx context.Context, key string, now gate.Instant) (gate.State, error) {
	cache := s.quotaCache(key)
	if err := cache.flush(ctx); err != nil {
		return gate.State{}, err
	}
	front, back, err := s.loadBoth(ctx, key, now)
	if err != nil {
		return gate.State{}, err
	}
	cache.snapshot.Store(&back)
	mergeState(&front, &back, now)
	return front, nil
}

func (s *Store) loadBoth(ctx context.Context, key string, now gate.Instant) (front, back gate.State, err error) {
	front, err = s.front.Load(ctx, key, now)
	if err == nil {
		back, err = s.back.Load(ctx, key, now)
	}
	return front, back, err
}

// Replace implements [gate.Store]. The front store's write decides; the back
// store then takes the meters, and keeps its own control and leases.
func (s *Store) Replace(ctx context.Context, key string, next gate.State, now gate.Instant) (bool, error) {
	front, back, err := s.loadBoth(ctx, key, now)
	if err != nil || front.Writes+back.Writes != next.Writes {
		return false, err
	}
	next.Writes = front.Writes
	if replaced, err := s.front.Replace(ctx, key, next, now); err != nil || !replaced {
		return false, err
	}
	defer s.quotaCache(key).snapshot.Store(nil)

	carried := next.Clone()
	carried.Meters = slices.DeleteFunc(carried.Meters, func(meter gate.Meter) bool { return len(meter.Buckets) > maxCopiedBuckets })
	if back.Writes == 0 {
		back.Control = next.Control
	}
	for range maxAttempts {
		for i := range carried.Meters {
			meter := &carried.Meters[i]
			meter.Spent = max(meter.Spent, back.Meter(meter.ID).Spent)
		}
		back.Meters = carried.Meters
		back.Until = max(back.Until, next.Until)
		if replaced, err := s.back.Replace(ctx, key, back, now); err != nil || replaced {
			return replaced, err
		}
		// Someone drew quota meanwhile, which must stay spent.
		back, err = s.back.Load(ctx, key, now)
		if err != nil {
			return false, err
		}
		mergeState(carried, &back, now)
	}
	return false, errContended
}

// mergeState adds to front what back knows better. Spent stays the front's, since
// that is where ceilings are checked.
func mergeState(front, back *gate.State, now gate.Instant) {
	if front.Writes == 0 {
		front.Control = back.Control
	}
	front.Writes = front.Writes + back.Writes
	front.Until = max(front.Until, back.Until)
	for _, theirs := range back.Meters {
		ours := front.Meter(theirs.ID)
		if theirs.Full <= max(ours.Full, now) && windowUsage(&theirs, now) <= windowUsage(ours, now) {
			continue
		}
		theirs.Spent, theirs.Buckets = ours.Spent, slices.Clone(theirs.Buckets)
		front.Meters = slices.DeleteFunc(front.Meters, func(meter gate.Meter) bool { return meter.ID == theirs.ID })
		front.Meters = append(front.Meters, theirs)
	}
}

// windowUsage is what counts against a meter's window; zero for a bucket's.
func windowUsage(meter *gate.Meter, now gate.Instant) int64 {
	return meter.Used(&gate.Limit{Algorithm: gate.SlidingWindow}, now)
}

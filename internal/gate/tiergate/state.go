package tiergate

import (
	"context"
	"slices"

	"github.com/sluice/sluice/internal/gate"
)

// maxCopiedBuckets is the most buckets that a replaced meter brings to the back store.
// Only a short limit's log has more, and the back store has no use for that.
const maxCopiedBuckets = 1000

// Load implements [gate.Store]. Each limit comes from the tier in which more of it
// is spent. Other processes' blocks count as spent.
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
func (s *Store) Replace(ctx context.Context, key string, next gate.State, now gate.Instant) (replaced bool, err error) {
	front, back, err := s.loadBoth(ctx, key, now)
	if err != nil || front.Writes+back.Writes != next.Writes {
		return false, err
	}
	next.Writes = front.Writes
	replaced, err = s.front.Replace(ctx, key, next, now)
	if err != nil || !replaced {
		return false, err
	}
	cache := s.quotaCache(key)
	defer cache.snapshot.Store(nil)

	copied := next.Clone()
	copied.Meters = slices.DeleteFunc(copied.Meters, func(meter gate.Meter) bool {
		return len(meter.Buckets) > maxCopiedBuckets
	})
	if back.Writes == 0 {
		back.Control = next.Control
	}
	for range maxAttempts {
		for i := range copied.Meters {
			meter := &copied.Meters[i]
			meter.Spent = max(meter.Spent, back.Meter(meter.ID).Spent)
		}
		back.Meters = copied.Meters
		back.Until = max(back.Until, next.Until)
		replaced, err = s.back.Replace(ctx, key, back, now)
		if err != nil || replaced {
			return replaced, err
		}

		// Another worker acquired quota meanwhile, which must stay spent.
		back, err = s.back.Load(ctx, key, now)
		if err != nil {
			return false, err
		}
		mergeState(copied, &back, now)
	}
	return false, errContended
}

// mergeState copies into front each meter that has more in use in back. Spent stays
// the front's, since that is where ceilings are checked.
func mergeState(front, back *gate.State, now gate.Instant) {
	if front.Writes == 0 {
		front.Control = back.Control
	}
	front.Writes += back.Writes
	front.Until = max(front.Until, back.Until)
	for _, backMeter := range back.Meters {
		frontMeter := front.Meter(backMeter.ID)
		fullLater := backMeter.FullAt > max(frontMeter.FullAt, now)
		usedMore := windowUsage(&backMeter, now) > windowUsage(frontMeter, now)
		if !fullLater && !usedMore {
			continue
		}
		backMeter.Spent = frontMeter.Spent
		backMeter.Buckets = slices.Clone(backMeter.Buckets)
		front.Meters = slices.DeleteFunc(front.Meters, func(meter gate.Meter) bool { return meter.ID == backMeter.ID })
		front.Meters = append(front.Meters, backMeter)
	}
}

// windowUsage is what counts against a meter's window. It is zero for a token or
// leaky bucket.
func windowUsage(meter *gate.Meter, now gate.Instant) int64 {
	return meter.Used(&gate.Limit{Algorithm: gate.SlidingWindow}, now)
}

package embedded

import (
	"context"
	"slices"
	"time"

	"github.com/sluice/sluice/internal/gate"
)

// The first sweep comes soon, since most runs are short.
const (
	firstSweep = 2 * time.Second
	sweepEvery = time.Hour
)

// keepSweeping drops what has expired, as TTL does in DynamoDB.
func (s *Store) keepSweeping(ctx context.Context) {
	for wait := firstSweep; ; wait = sweepEvery {
		select {
		case <-time.After(wait):
			s.sweep(ctx, gate.At(time.Now()))
		case <-ctx.Done():
			return
		}
	}
}

// sweep ignores errors: nothing depends on it, and the next writer meets them too.
func (s *Store) sweep(ctx context.Context, now gate.Instant) {
	s.gates.sweep(now)
	s.mu.Lock()
	shelves := slices.Clone(s.shelves)
	s.mu.Unlock()
	for _, sh := range shelves {
		for it, err := range sh.Scan(ctx, "") {
			if err != nil || ctx.Err() != nil {
				return
			}
			if it.Expires != 0 && it.Expires <= now {
				_, _ = sh.Delete(ctx, it.Key, it.Rev)
			}
		}
	}
}

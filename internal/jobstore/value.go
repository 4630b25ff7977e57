package jobstore

import (
	"bytes"
	"context"
	"time"

	"github.com/sluice/sluice/internal/gate"
	"github.com/sluice/sluice/internal/kv"
)

func valueKey(name string) kv.Key {
	return kv.Key{Partition: partition("note", name), Sort: soleItem}
}

// Value returns the small shared value under name, such as a token or a permit that
// is out; nil if there is none. Its format is its author's business.
func (s *Store) Value(ctx context.Context, name string) ([]byte, error) {
	item, err := s.Values.Get(ctx, valueKey(name))
	return item.Value, err
}

// CompareAndSwapValue stores next (nil deletes) if the value is still old (nil:
// absent), durably, and returns the value there afterwards. It may be dropped after
// until, unless that is zero.
func (s *Store) CompareAndSwapValue(ctx context.Context, name string, old, next []byte, until time.Time) ([]byte, error) {
	key := valueKey(name)
	var rev int64
	creates := old == nil && next != nil
	if !creates {
		current, err := s.Values.Get(ctx, key)
		if err != nil || !bytes.Equal(current.Value, old) {
			return current.Value, err
		}
		rev = current.Rev
	}

	if next == nil {
		deleted, err := s.Values.Delete(ctx, key, rev)
		if err != nil {
			return nil, err
		}
		if !deleted {
			return s.Value(ctx, name)
		}
		return nil, s.Values.Sync(ctx)
	}

	item := kv.Item{Key: key, Rev: s.nextRev(rev), Value: next}
	if !until.IsZero() {
		item.Expires = gate.At(until)
	}
	current, _, err := s.Values.CompareAndSwap(ctx, item, rev)
	if err != nil {
		return nil, err
	}
	return current.Value, s.Values.Sync(ctx)
}

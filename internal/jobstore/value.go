package jobstore

import (
	"bytes"
	"context"
	"time"

	"github.com/sluice/sluice/internal/gate"
	"github.com/sluice/sluice/internal/kv"
)

func valueKey(name string) kv.Key { return kv.Key{Partition: join("note", name), Sort: only} }

// Value returns the value under name; nil if there is none. A note's format is
// its author's business.
func (l *Store) Value(ctx context.Context, name string) ([]byte, error) {
	it, err := l.Values.Get(ctx, valueKey(name))
	return it.Value, err
}

// CompareAndSwapValue stores next (nil deletes) if the value is still old (nil: absent),
// durably, and returns the value there afterwards. It may be dropped after
// until, unless that is zero.
func (l *Store) CompareAndSwapValue(ctx context.Context, name string, old, next []byte, until time.Time) ([]byte, error) {
	it := kv.Item{Key: valueKey(name)}
	var err error
	if old != nil || next == nil {
		if it, err = l.Values.Get(ctx, it.Key); err != nil || !bytes.Equal(it.Value, old) {
			return it.Value, err
		}
	}
	if next == nil {
		if deleted, err := l.Values.Delete(ctx, it.Key, it.Rev); err != nil {
			return nil, err
		} else if !deleted {
			return l.Value(ctx, name)
		}
		return nil, l.Values.Sync(ctx)
	}
	stored := kv.Item{Key: it.Key, Rev: l.nextRev(it.Rev), Value: next}
	if !until.IsZero() {
		stored.Expires = gate.At(until)
	}
	if it, _, err = l.Values.CompareAndSwap(ctx, stored, it.Rev); err != nil {
		return nil, err
	}
	return it.Value, l.Values.Sync(ctx)
}

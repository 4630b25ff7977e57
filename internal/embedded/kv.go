package embedded

import (
	"bytes"
	"context"
	"encoding/binary"
	"iter"
	"math"
	"strings"

	"go.etcd.io/bbolt"

	"github.com/sluice/sluice/internal/gate"
	"github.com/sluice/sluice/internal/kv"
)

// A long walk reads pageSize items, or about pageBytes, before it lets others in.
const (
	pageSize  = 500
	pageBytes = 4 << 20
)

// KV is a [kv.KV].
type KV struct {
	store *Store
	// items maps Part NUL Sort to an item. wakes has a key for each item with a
	// Wake: that instant, then the item's key.
	items, wakes []byte
}

func itemsBucket(name string) []byte { return []byte("items/" + name) }
func wakesBucket(name string) []byte { return []byte("wakes/" + name) }

func (s *Store) newKV(name string) *KV {
	return &KV{store: s, items: itemsBucket(name), wakes: wakesBucket(name)}
}

// KV opens the shelf of that name.
func (s *Store) KV(name string) (*KV, error) {
	store := s.newKV(name)
	return store, s.write(1, func(tx *bbolt.Tx) error {
		if _, err := tx.CreateBucketIfNotExists(store.items); err != nil {
			return err
		}
		_, err := tx.CreateBucketIfNotExists(store.wakes)
		return err
	})
}

func itemKey(k kv.Key) []byte { return []byte(k.Partition + "\x00" + k.Sort) }

func wakeKey(item *kv.Item) []byte {
	return append(sortableKey(uint64(item.Wake)), itemKey(item.Key)...)
}

func keyOf(raw []byte) kv.Key {
	partition, sort, _ := strings.Cut(string(raw), "\x00")
	return kv.Key{Partition: partition, Sort: sort}
}

// decodeItem leaves the item's Value in the transaction's memory.
func decodeItem(key kv.Key, raw []byte) (kv.Item, error) {
	if raw == nil {
		return kv.Item{Key: key}, nil
	}
	d := decoder{rest: raw}
	item := kv.Item{Key: key, Rev: d.int(), Wake: gate.Instant(d.int()), Expires: gate.Instant(d.int())}
	item.Value = d.rest
	return item, d.err
}

func (s *KV) get(tx *bbolt.Tx, key kv.Key) (kv.Item, error) {
	return decodeItem(key, tx.Bucket(s.items).Get(itemKey(key)))
}

// replace stores next in place of old, or removes old if next is nil.
func (s *KV) replace(tx *bbolt.Tx, old, next *kv.Item) error {
	if old.Wake != 0 {
		if err := tx.Bucket(s.wakes).Delete(wakeKey(old)); err != nil {
			return err
		}
	}
	if next == nil {
		return tx.Bucket(s.items).Delete(itemKey(old.Key))
	}
	if next.Wake != 0 {
		if err := tx.Bucket(s.wakes).Put(wakeKey(next), []byte{}); err != nil {
			return err
		}
	}
	e := make(encoder, 0, 3*binary.MaxVarintLen64+len(next.Value))
	e.int(next.Rev)
	e.int(int64(next.Wake))
	e.int(int64(next.Expires))
	return tx.Bucket(s.items).Put(itemKey(next.Key), append(e, next.Value...))
}

// Get implements [kv.Store].
func (s *KV) Get(_ context.Context, key kv.Key) (item kv.Item, err error) {
	err = s.store.read(func(tx *bbolt.Tx) error {
		item, err = s.get(tx, key)
		item.Value = bytes.Clone(item.Value)
		return err
	})
	return item, err
}

// Size implements [kv.Sizer].
func (s *KV) Size(key kv.Key) (size int64) {
	// If the store has failed, Get says so.
	_ = s.store.read(func(tx *bbolt.Tx) error {
		size = int64(len(tx.Bucket(s.items).Get(itemKey(key))))
		return nil
	})
	return size
}

// CompareAndSwap implements [kv.Store].
func (s *KV) CompareAndSwap(_ context.Context, next kv.Item, rev int64) (current kv.Item, swapped bool, err error) {
	err = s.store.write(1, func(tx *bbolt.Tx) error {
		old, err := s.get(tx, next.Key)
		if err != nil || old.Rev != rev {
			current = old
			swapped = old.Rev == next.Rev && bytes.Equal(old.Value, next.Value)
			current.Value = bytes.Clone(old.Value)
			return err
		}
		current = next
		swapped = true
		return s.replace(tx, &old, &next)
	})
	return current, swapped && err == nil, err
}

// Put implements [kv.Store].
func (s *KV) Put(_ context.Context, items []kv.Item) error {
	return s.store.write(len(items), func(tx *bbolt.Tx) error {
		for i := range items {
			old, err := s.get(tx, items[i].Key)
			if err == nil {
				err = s.replace(tx, &old, &items[i])
			}
			if err != nil {
				return err
			}
		}
		return nil
	})
}

// Delete implements [kv.Store].
func (s *KV) Delete(_ context.Context, key kv.Key, rev int64) (deleted bool, err error) {
	err = s.store.write(1, func(tx *bbolt.Tx) error {
		old, err := s.get(tx, key)
		deleted = old.Value != nil && (rev == kv.AnyRev || rev == old.Rev)
		if err != nil || !deleted {
			return err
		}
		return s.replace(tx, &old, nil)
	})
	return deleted && err == nil, err
}

// Add implements [kv.Store].
func (s *KV) Add(_ context.Context, key kv.Key, n int64) error {
	return s.store.write(1, func(tx *bbolt.Tx) error {
		old, err := s.get(tx, key)
		if err != nil {
			return err
		}
		return s.replace(tx, &old, &kv.Item{Key: key, Rev: old.Rev + n})
	})
}

// List implements [kv.Store].
func (s *KV) List(_ context.Context, partition, after string, limit int) ([]kv.Item, error) {
	return s.page(itemKey(kv.Key{Partition: partition}), itemKey(kv.Key{Partition: partition, Sort: after}), limit, math.MaxInt)
}

// page reads up to limit items whose keys start with prefix and come after a key.
// It ends early once it has read maxBytes.
func (s *KV) page(prefix, after []byte, limit, maxBytes int) (items []kv.Item, err error) {
	size := 0
	err = s.store.read(func(tx *bbolt.Tx) error {
		for key, raw := range walk(tx.Bucket(s.items), after) {
			if !bytes.HasPrefix(key, prefix) || len(items) == limit || size >= maxBytes {
				break
			}
			size += len(raw)
			item, err := decodeItem(keyOf(key), bytes.Clone(raw))
			if err != nil {
				return err
			}
			items = append(items, item)
		}
		return nil
	})
	return items, err
}

// walk yields a bucket's entries whose keys come after the given one.
func walk(bucket *bbolt.Bucket, after []byte) iter.Seq2[[]byte, []byte] {
	return func(yield func(key, value []byte) bool) {
		c := bucket.Cursor()
		key, value := c.Seek(append(bytes.Clone(after), 0))
		for key != nil && yield(key, value) {
			key, value = c.Next()
		}
	}
}

// Scan implements [kv.Store].
func (s *KV) Scan(_ context.Context, prefix string) iter.Seq2[kv.Item, error] {
	return pages(func(last *kv.Item) ([]kv.Item, error) {
		if last == nil {
			return s.page([]byte(prefix), []byte(prefix), pageSize, pageBytes)
		}
		return s.page([]byte(prefix), itemKey(last.Key), pageSize, pageBytes)
	})
}

// Due implements [kv.Store].
func (s *KV) Due(_ context.Context, until gate.Instant) iter.Seq2[kv.Item, error] {
	return pages(func(last *kv.Item) (items []kv.Item, err error) {
		var after []byte
		if last != nil {
			after = wakeKey(last)
		}
		err = s.store.read(func(tx *bbolt.Tx) error {
			for key := range walk(tx.Bucket(s.wakes), after) {
				wake := gate.Instant(binary.BigEndian.Uint64(key))
				if wake > until || len(items) == pageSize {
					break
				}
				items = append(items, kv.Item{Key: keyOf(key[8:]), Wake: wake})
			}
			return nil
		})
		return items, err
	})
}

// pages yields the items of one page after another, holding no lock meanwhile.
func pages(read func(last *kv.Item) ([]kv.Item, error)) iter.Seq2[kv.Item, error] {
	return func(yield func(kv.Item, error) bool) {
		for last := (*kv.Item)(nil); ; {
			items, err := read(last)
			if err != nil {
				yield(kv.Item{}, err)
				return
			}
			for _, item := range items {
				if !yield(item, nil) {
					return
				}
			}
			if len(items) == 0 {
				return
			}
			last = &items[len(items)-1]
		}
	}
}

// Sync implements [kv.Store].
func (s *KV) Sync(ctx context.Context) error { return s.store.durableWaiter()(ctx) }

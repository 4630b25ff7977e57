package credential

import (
	"bytes"
	"context"
	"sync"
	"time"
)

// A ValueStore is where workers share tokens. Names and values reveal no secret.
type ValueStore interface {
	// Value returns the value under name, or nil if there is none.
	Value(ctx context.Context, name string) ([]byte, error)
	// CompareAndSwapValue durably stores next if the value is still old, and returns
	// the value that is there afterwards. A nil old means absent, and a nil next deletes.
	// The store may drop the value after until, unless that is zero.
	CompareAndSwapValue(ctx context.Context, name string, old, next []byte, until time.Time) ([]byte, error)
}

// MemoryValues is a [ValueStore] that ends with the process, and so is no place for a
// rotating token that matters. The zero value is ready to use.
type MemoryValues struct {
	mu     sync.Mutex
	values map[string][]byte
}

// Value implements [ValueStore].
func (m *MemoryValues) Value(_ context.Context, name string) ([]byte, error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.values[name], nil
}

// CompareAndSwapValue implements [ValueStore].
func (m *MemoryValues) CompareAndSwapValue(
	_ context.Context, name string, old, next []byte, _ time.Time,
) ([]byte, error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if !bytes.Equal(m.values[name], old) {
		return m.values[name], nil
	}
	switch {
	case next == nil:
		delete(m.values, name)
	case m.values == nil:
		m.values = map[string][]byte{name: next}
	default:
		m.values[name] = next
	}
	return m.values[name], nil
}

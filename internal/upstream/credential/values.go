package credential

import (
	"bytes"
	"context"
	"sync"
	"time"
)

// ValueStore is where workers share tokens. Names and values reveal no secret.
type ValueStore interface {
	// Value returns the value under name; nil if there is none.
	Value(ctx context.Context, name string) ([]byte, error)
	// CompareAndSwapValue stores next (nil deletes) if the value is still old (nil:
	// absent), durably, and returns the value there afterwards. It may be
	// dropped after until (zero: never).
	CompareAndSwapValue(ctx context.Context, name string, old, next []byte, until time.Time) ([]byte, error)
}

// MemoryValues is [Notes] that end with the process, and so are no place for a
// rotating token that matters. The zero value is ready to use.
type MemoryValues struct {
	mu     sync.Mutex
	values map[string][]byte
}

// Value implements [Notes].
func (m *MemoryValues) Value(_ context.Context, name string) ([]byte, error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.values[name], nil
}

// CompareAndSwapValue implements [Notes].
func (m *MemoryValues) CompareAndSwapValue(_ context.Context, name string, old, next []byte, _ time.Time) ([]byte, error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	switch {
	case !bytes.Equal(m.values[name], old):
	case next == nil:
		delete(m.values, name)
	case m.values == nil:
		m.values = map[string][]byte{name: next}
	default:
		m.values[name] = next
	}
	return m.values[name], nil
}

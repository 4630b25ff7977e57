// Package gateclient connects the library and the inbound limits to a gate store.
// It adds what both need and the engine does not: a namespace, a clock, a
// deadline on each call, and quick failure while the store is down.
//
// Start with client.go.
package gateclient

import (
	"github.com/sluice/sluice/internal/gate"
	"github.com/sluice/sluice/internal/gate/tiergate"
)

// A Store is what lies behind limiter.Store. That type is defined as this one, so
// packages of this module can convert between the two while users see no methods.
type Store struct {
	cached gate.Store
	direct gate.Store
	close  func() error
}

// NewStore wraps store. The function closer may be nil.
func NewStore(store gate.Store, closer func() error) *Store {
	return &Store{cached: tiergate.CacheRefusals(store), direct: store, close: closer}
}

// Direct returns the wrapped store itself, or nil for a nil Store.
func (s *Store) Direct() gate.Store {
	if s == nil {
		return nil
	}
	return s.direct
}

// Gate returns the wrapped store behind a cache of refusals, or nil for a nil Store.
func (s *Store) Gate() gate.Store {
	if s == nil {
		return nil
	}
	return s.cached
}

// Close closes the store's connections.
func (s *Store) Close() error {
	if s == nil || s.close == nil {
		return nil
	}
	return s.close()
}

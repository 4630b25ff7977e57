// Package gateclient connects the library and the inbound limits to a gate store.
// It adds what both need and the engine does not: a namespace, a clock, a
// deadline on each call, and quick failure while the store is down.
package gateclient

import (
	"fmt"
	"regexp"

	"github.com/sluice/sluice/internal/gate"
	"github.com/sluice/sluice/internal/gate/tiergate"
	"github.com/sluice/sluice/internal/reply"
)

// A Store is what lies behind limiter.Store. That type is defined as this one,
// so packages of this module convert between the two, and users see no method.
type Store struct {
	gate, direct gate.Store
	close        func() error
}

// NewStore wraps g. The function closer may be nil.
func NewStore(g gate.Store, closer func() error) *Store {
	return &Store{gate: tiergate.Remember(g), direct: g, close: closer}
}

// Direct returns the wrapped store itself; nil for a nil Store.
func (s *Store) Direct() gate.Store {
	if s == nil {
		return nil
	}
	return s.direct
}

// Gate returns the wrapped store behind a memory of refusals; nil for a nil Store.
func (s *Store) Gate() gate.Store {
	if s == nil {
		return nil
	}
	return s.gate
}

// Close lets go of the store's connections.
func (s *Store) Close() error {
	if s == nil || s.close == nil {
		return nil
	}
	return s.close()
}

// A name holds no colon, so a prefix made from it begins no other name's keys.
var namePattern = regexp.MustCompile(`^[\w./-]{0,64}$`)

// CheckName says why name cannot be part of [Options.Prefix], if it cannot.
func CheckName(name string) error {
	if !namePattern.MatchString(name) {
		return fmt.Errorf("the name %q must be at most 64 ASCII letters, digits and any of . _ - /", name)
	}
	return nil
}

// Replies is what lies behind limiter.Replies, in the same way as [Store].
type Replies struct{ rules *reply.Rules }

// NewReplies wraps rules.
func NewReplies(rules *reply.Rules) *Replies { return &Replies{rules: rules} }

// Rules returns the wrapped rules; nil, the general rules, for a nil Replies.
func (r *Replies) Rules() *reply.Rules {
	if r == nil {
		return nil
	}
	return r.rules
}

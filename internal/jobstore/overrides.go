package jobstore

import (
	"context"

	"github.com/sluice/sluice/internal/gate"
	"github.com/sluice/sluice/internal/kv"
	"github.com/sluice/sluice/internal/permit/control"
)

// Overrides are the pauses and limits that operators have set for one API. They
// never expire.
type Overrides struct {
	version
	// Override holds for every key; one in Keys adds to it.
	Override
	Keys map[string]Override `json:"keys,omitempty"`
	// Shared overrides the limits that bind all keys together.
	Shared *control.Terms `json:"shared,omitempty"`
	// Changed is when an override of limits last changed.
	Changed gate.Instant `json:"changed,omitempty"`
}

// An Override pauses calls, or replaces the configured limits, or both.
type Override struct {
	Paused bool           `json:"paused,omitempty"`
	Terms  *control.Terms `json:"terms,omitempty"`
}

// For returns the override that holds for key.
func (o *Overrides) For(key string) Override {
	override := o.Keys[key]
	override.Paused = override.Paused || o.Paused
	if override.Terms == nil {
		override.Terms = o.Terms
	}
	return override
}

func overridesKey(api string) kv.Key {
	return kv.Key{Partition: partition("orders", api), Sort: soleItem}
}

// Overrides returns an API's overrides.
func (s *Store) Overrides(ctx context.Context, api string) (*Overrides, error) {
	item, err := s.Lines.Get(ctx, overridesKey(api))
	if err != nil {
		return nil, err
	}
	overrides := new(Overrides)
	return overrides, decode(item, overrides)
}

// ChangeOverrides applies change to an API's overrides, durably. It calls change
// again if another operator got in first.
func (s *Store) ChangeOverrides(ctx context.Context, api string, change func(*Overrides)) error {
	item, err := s.Lines.Get(ctx, overridesKey(api))
	for range maxRounds {
		if err != nil {
			return err
		}
		overrides := &Overrides{Keys: map[string]Override{}}
		if err := decode(item, overrides); err != nil {
			return err
		}
		change(overrides)

		next := kv.Item{Key: overridesKey(api), Rev: s.nextRev(item.Rev), Value: encode(overrides)}
		var swapped bool
		item, swapped, err = s.Lines.CompareAndSwap(ctx, next, item.Rev)
		if swapped {
			return s.Lines.Sync(ctx)
		}
	}
	return errContended
}

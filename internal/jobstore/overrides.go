package jobstore

import (
	"context"

	"github.com/sluice/sluice/internal/gate"
	"github.com/sluice/sluice/internal/kv"
	"github.com/sluice/sluice/internal/permit/control"
)

// Overrides are what operators have said about one API. They never expire.
type Overrides struct {
	version
	// Order holds for every key; an order in Keys adds to it.
	Override
	Keys map[string]Override `json:"keys,omitempty"`
	// Shared overrides the limits that bind all keys together.
	Shared *control.Terms `json:"shared,omitempty"`
	// Changed is when an override last changed.
	Changed gate.Instant `json:"changed,omitempty"`
}

// An Override pauses calls, or overrides the configured limits, or both.
type Override struct {
	Paused bool           `json:"paused,omitempty"`
	Terms  *control.Terms `json:"terms,omitempty"`
}

// For returns the order that holds for key.
func (o *Overrides) For(key string) Override {
	override := o.Keys[key]
	override.Paused = override.Paused || o.Paused
	if override.Terms == nil {
		override.Terms = o.Terms
	}
	return override
}

func overridesKey(api string) kv.Key { return kv.Key{Partition: join("orders", api), Sort: only} }

// Overrides returns an API's orders.
func (l *Store) Overrides(ctx context.Context, api string) (*Overrides, error) {
	it, err := l.Lines.Get(ctx, overridesKey(api))
	if err != nil {
		return nil, err
	}
	overrides := new(Overrides)
	return overrides, decode(it, overrides)
}

// ChangeOverrides applies change to an API's orders, durably.
func (l *Store) ChangeOverrides(ctx context.Context, api string, change func(*Overrides)) error {
	it, err := l.Lines.Get(ctx, overridesKey(api))
	for range maxRounds {
		if err != nil {
			return err
		}
		overrides := &Overrides{Keys: map[string]Override{}}
		if err := decode(it, overrides); err != nil {
			return err
		}
		change(overrides)
		var swapped bool
		next := kv.Item{Key: overridesKey(api), Rev: l.nextRev(it.Rev), Value: encode(overrides)}
		if it, swapped, err = l.Lines.CompareAndSwap(ctx, next, it.Rev); swapped {
			return l.Lines.Sync(ctx)
		}
	}
	return errContended
}

package jobstore

import (
	"context"

	"github.com/sluice/sluice/internal/gate"
	"github.com/sluice/sluice/internal/kv"
	"github.com/sluice/sluice/internal/permit/control"
)

// Orders are what operators have said about one API. They never expire.
type Orders struct {
	version
	// Order holds for every key; an order in Keys adds to it.
	Order
	Keys map[string]Order `json:"keys,omitempty"`
	// Shared overrides the limits that bind all keys together.
	Shared *control.Terms `json:"shared,omitempty"`
	// Changed is when an override last changed.
	Changed gate.Instant `json:"changed,omitempty"`
}

// An Order pauses calls, or overrides the configured limits, or both.
type Order struct {
	Paused bool           `json:"paused,omitempty"`
	Terms  *control.Terms `json:"terms,omitempty"`
}

// For returns the order that holds for key.
func (o *Orders) For(key string) Order {
	order := o.Keys[key]
	order.Paused = order.Paused || o.Paused
	if order.Terms == nil {
		order.Terms = o.Terms
	}
	return order
}

func ordersKey(api string) kv.Key { return kv.Key{Part: join("orders", api), Sort: only} }

// Orders returns an API's orders.
func (l *Ledger) Orders(ctx context.Context, api string) (*Orders, error) {
	it, err := l.Lines.Get(ctx, ordersKey(api))
	if err != nil {
		return nil, err
	}
	orders := new(Orders)
	return orders, decode(it, orders)
}

// ChangeOrders applies change to an API's orders, durably.
func (l *Ledger) ChangeOrders(ctx context.Context, api string, change func(*Orders)) error {
	it, err := l.Lines.Get(ctx, ordersKey(api))
	for range maxRounds {
		if err != nil {
			return err
		}
		orders := &Orders{Keys: map[string]Order{}}
		if err := decode(it, orders); err != nil {
			return err
		}
		change(orders)
		var swapped bool
		next := kv.Item{Key: ordersKey(api), Rev: l.nextRev(it.Rev), Value: encode(orders)}
		if it, swapped, err = l.Lines.Swap(ctx, next, it.Rev); swapped {
			return l.Lines.Sync(ctx)
		}
	}
	return errContended
}

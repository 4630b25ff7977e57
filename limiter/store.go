package limiter

import (
	"errors"

	"github.com/sluice/sluice/internal/gate"
	"github.com/sluice/sluice/internal/gate/gateclient"
	"github.com/sluice/sluice/internal/gate/tiergate"
)

// ErrStoreDown is wrapped, along with the cause, by each error that comes from a
// [Store] that failed or did not answer in time.
var ErrStoreDown = gateclient.ErrDown

// A Store keeps limits where several processes can share them. Get one from the
// packages redisstore and dynamostore, or from [Tiered]. Any number of limiters
// may use one Store.
//
// A Store repeats a refusal from memory for up to a second, so a flood on one key
// costs it about one request a second.
type Store gateclient.Store

// Tiered puts a fast store in front of a durable one: Valkey in front of DynamoDB.
// The fast one decides. Long limits, such as a day's, are also drawn from the
// durable one in small blocks, so losing the fast one cannot reset them.
//
// Closing the result gives back what was drawn and not used, and closes both.
func Tiered(fast, durable *Store) *Store {
	front := (*gateclient.Store)(fast).Direct()
	back := (*gateclient.Store)(durable).Direct()
	if front == nil || back == nil {
		return new(Store) // which New refuses
	}
	tiers := tiergate.New(front, back)
	return (*Store)(gateclient.NewStore(tiers, func() error {
		return errors.Join(tiers.Close(), fast.Close(), durable.Close())
	}))
}

// Close closes the connections that the Store opened.
func (s *Store) Close() error { return (*gateclient.Store)(s).Close() }

func (s *Store) gate() gate.Store { return (*gateclient.Store)(s).Gate() }

package limiter

import (
	"errors"
	"fmt"
	"time"

	"github.com/sluice/sluice/internal/gate"
	"github.com/sluice/sluice/internal/gate/gateclient"
)

const (
	defaultLease = time.Minute
	defaultGrace = 2 * time.Second
	// defaultStoreTimeout leaves time for a first connection, with its handshake.
	defaultStoreTimeout = time.Second
)

// A Config describes a [Limiter]. It needs Limits or Concurrency.
type Config struct {
	// Limits bind each key. A permit is granted under all of them or under none.
	Limits []Limit
	// Concurrency is how many permits a key may hold at once. Zero is any number.
	Concurrency int
	// Lease is how long a permit that is never released counts against
	// Concurrency, as after a crash. Zero is one minute.
	Lease time.Duration
	// Grace is how long a call that timed out or was cancelled still counts against
	// Concurrency, since the API may go on working on it. Zero is two seconds.
	Grace time.Duration
	// Margin pads every window, so that calls which bunch up on their way are
	// still within the limits when they arrive. It should cover the time from
	// asking to arriving, and the difference between your machines' clocks.
	// 250ms suits most remote APIs.
	Margin time.Duration

	// Store shares the limits between processes. Nil keeps them in this
	// Limiter's own memory.
	Store *Store
	// Name says whose quota this is, and is required with a Store. Limiters with
	// the same Name spend one quota, and should have the same Limits.
	Name string
	// StoreTimeout bounds each call to the Store. Zero is one second. After three
	// failures in a row, only one call a second waits for the Store.
	StoreTimeout time.Duration
	// WhenDown decides while the Store does not. The default is [FailClosed].
	WhenDown Fallback
	// OnStoreError, if set, is told of each failed call to the Store.
	OnStoreError func(error)

	// MaxKeys bounds the keys held in memory; set it if strangers choose them.
	// Near the bound, a new key displaces a little-used one, whose limits start
	// afresh. Zero is no bound. Idle keys are dropped either way.
	MaxKeys int
}

// A Fallback says what a [Limiter] does while its store is down.
type Fallback struct {
	open      bool
	share     bool
	processes int
}

// FailClosed grants nothing, and returns an error that wraps [ErrStoreDown].
// [Limiter.Wait] first waits for the store to come back.
func FailClosed() Fallback { return Fallback{} }

// FailOpen grants everything.
func FailOpen() Fallback { return Fallback{open: true} }

// LocalShare decides in memory, with the limits and the concurrency divided
// between that many processes (each gets at least 1). The share starts unspent,
// and the store never learns what it granted.
func LocalShare(processes int) Fallback { return Fallback{share: true, processes: processes} }

func (c *Config) check() error {
	switch {
	case len(c.Limits) == 0 && c.Concurrency == 0:
		return errors.New("set Limits or Concurrency")
	case c.Concurrency < 0 || c.MaxKeys < 0:
		return errors.New("neither Concurrency nor MaxKeys can be negative")
	case min(c.Lease, c.Grace, c.Margin, c.StoreTimeout) < 0 || max(c.Lease, c.Grace, c.Margin) > gate.MaxPeriod:
		return errors.New("each of Lease, Grace, Margin and StoreTimeout must be from zero to 10 years")
	case c.Lease != 0 && c.Lease < time.Millisecond:
		return fmt.Errorf("a Lease of %s is too short to hold anything", c.Lease)
	case c.WhenDown.share && c.WhenDown.processes < 1:
		return errors.New("LocalShare needs at least 1 process")
	case c.Store != nil && c.Store.gate() == nil:
		return errors.New("the Store is empty: get one from redisstore, dynamostore or Tiered")
	case c.Store != nil && c.Name == "":
		return errors.New("a limiter with a Store needs a Name, to keep its keys apart from others'")
	}
	return gateclient.CheckName(c.Name)
}

// localShare is the configuration of the limiter that stands in for the store.
func (c *Config) localShare() Config {
	n := int64(c.WhenDown.processes)
	// Zero stays zero, and anything else leaves at least 1.
	divide := func(v int64) int64 { return min(v, max(1, v/n)) }
	share := Config{
		Concurrency: int(divide(int64(c.Concurrency))),
		Lease:       c.Lease,
		Grace:       c.Grace,
		Margin:      c.Margin,
		MaxKeys:     c.MaxKeys,
	}
	for _, l := range c.Limits {
		l.Amount = divide(l.Amount)
		l.Burst = divide(l.Burst)
		share.Limits = append(share.Limits, l)
	}
	return share
}

package tiergate

import (
	"context"
	"hash/maphash"
	"sync"
	"time"

	"github.com/sluice/sluice/internal/gate"
)

const (
	// refusalTTL is how long a refusal is repeated without asking, and so how
	// long another process's refund or raised limit can go unseen.
	refusalTTL = time.Second
	// The refusals take about shardCount × shardBytes of memory at most: 16 MB.
	shardCount = 64
	shardBytes = 256 << 10
)

// CacheRefusals returns a store that repeats shared's Full refusals from memory, so
// that a flood on a key costs shared one request a second. It grants nothing by
// itself, and sees its own refunds and amendments at once.
func CacheRefusals(shared gate.Store) gate.Store {
	return &refusalCache{Store: shared, seed: maphash.MakeSeed()}
}

type refusalCache struct {
	gate.Store
	seed   maphash.Seed
	shards [shardCount]shard
}

// A shard is bounded by bytes, since states differ greatly in size. An LRU library
// would bound only their number.
type shard struct {
	sync.Mutex
	refusals map[string]*refusal
	bytes    int
	// generation counts the events that may have made room. A refusal that was on
	// its way during one is out of date when it arrives, and is not cached.
	generation uint64
}

// A refusal is the state that refused a request. Others can only have spent more
// since, refunds aside, so whatever it has no room for is still refused.
type refusal struct {
	state *gate.State
	// The time of the refusal on both clocks, since the store may have its own.
	callerTime  gate.Instant
	storeTime   gate.Instant
	clockOffset time.Duration
	bytes       int
}

// storeNow converts the caller's time to the store's.
func (r *refusal) storeNow(now gate.Instant) gate.Instant { return r.storeTime + now - r.callerTime }

func (c *refusalCache) shard(key string) *shard {
	return &c.shards[maphash.String(c.seed, key)%shardCount]
}

func (c *refusalCache) Acquire(
	ctx context.Context, key string, req gate.Request, now gate.Instant,
) (gate.Decision, error) {
	sh := c.shard(key)
	cached, generation := sh.get(key)
	if cached != nil && now.Sub(cached.callerTime).Abs() < refusalTTL {
		decision := cached.state.Decide(&req, cached.storeNow(now))
		if decision.Verdict == gate.Full {
			cached.state.Describe(&decision, &req)
			decision.ClockOffset = cached.clockOffset
			return decision, nil
		}
	}

	wantsState := req.Report
	req.Report = true
	decision, err := c.Store.Acquire(ctx, key, req, now)
	if err == nil && decision.Verdict == gate.Full {
		refused := &refusal{
			state:       decision.State.Clone(),
			callerTime:  now,
			storeTime:   decision.At,
			clockOffset: decision.ClockOffset,
		}
		sh.put(key, refused, generation)
	} else if cached != nil {
		sh.invalidate(key)
	}
	if !wantsState {
		decision.State = nil
	}
	return decision, err
}

// Peek implements [gate.Peeker], by the key's last refusal, however old.
func (c *refusalCache) Peek(key string, req gate.Request, now gate.Instant) (decision gate.Decision) {
	cached, _ := c.shard(key).get(key)
	if cached != nil {
		decision = cached.state.Decide(&req, cached.storeNow(now))
	}
	return decision
}

func (c *refusalCache) Settle(ctx context.Context, key string, settlement gate.Settlement, now gate.Instant) error {
	if settlement.Unsent || settlement.Actual != nil {
		defer c.shard(key).invalidate(key)
	}
	return c.Store.Settle(ctx, key, settlement, now)
}

func (c *refusalCache) Load(ctx context.Context, key string, now gate.Instant) (gate.State, error) {
	defer c.shard(key).invalidate(key)
	return c.Store.Load(ctx, key, now)
}

func (c *refusalCache) Amend(
	ctx context.Context, key string, amendment gate.Amendment, now gate.Instant,
) (string, error) {
	defer c.shard(key).invalidate(key)
	return c.Store.Amend(ctx, key, amendment, now)
}

func (c *refusalCache) Replace(
	ctx context.Context, key string, state gate.State, now gate.Instant,
) (replaced bool, err error) {
	defer c.shard(key).invalidate(key)
	return c.Store.Replace(ctx, key, state, now)
}

func (sh *shard) get(key string) (cached *refusal, generation uint64) {
	sh.Lock()
	defer sh.Unlock()
	return sh.refusals[key], sh.generation
}

// put caches a refusal, unless the shard has changed generation since get.
func (sh *shard) put(key string, r *refusal, generation uint64) {
	r.bytes = len(key) + footprint(r.state)
	sh.Lock()
	defer sh.Unlock()
	if generation != sh.generation {
		return
	}
	sh.remove(key)
	for other := range sh.refusals { // in no particular order
		if sh.bytes+r.bytes <= shardBytes {
			break
		}
		sh.remove(other)
	}
	if sh.refusals == nil {
		sh.refusals = map[string]*refusal{}
	}
	sh.refusals[key] = r
	sh.bytes += r.bytes
}

func (sh *shard) invalidate(key string) {
	sh.Lock()
	defer sh.Unlock()
	sh.generation++
	sh.remove(key)
}

func (sh *shard) remove(key string) {
	r := sh.refusals[key]
	if r != nil {
		sh.bytes -= r.bytes
		delete(sh.refusals, key)
	}
}

// footprint estimates the bytes that a cached state takes.
func footprint(state *gate.State) int {
	const (
		overhead  = 200
		perMeter  = 64
		perBucket = 16
		perLease  = 48
	)
	bytes := overhead + len(state.Control) + len(state.Leases)*perLease
	for i := range state.Meters {
		bytes += perMeter + len(state.Meters[i].Buckets)*perBucket
	}
	return bytes
}

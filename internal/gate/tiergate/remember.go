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

// Remember returns a store that repeats shared's Full refusals from memory, so
// that a flood on a key costs shared one request a second. It grants nothing by
// itself, and sees its own refunds and amendments at once.
func Remember(shared gate.Store) gate.Store {
	return &refusalCache{Store: shared, seed: maphash.MakeSeed()}
}

type refusalCache struct {
	gate.Store
	seed   maphash.Seed
	shards [shardCount]shard
}

type shard struct {
	sync.Mutex
	refusals map[string]*refusal
	bytes    int
	// generation counts the events that may have made room. A refusal that was on
	// its way during one is out of date on arrival.
	generation uint64
}

// A refusal is the state that refused. Others can only have spent more since,
// refunds aside, so whatever it has no room for is still refused.
type refusal struct {
	state *gate.State
	// callerTime is the caller's time and at the store's, which may have its own clock.
	callerTime, storeTime gate.Instant
	clockOffset           time.Duration
	bytes                 int
}

func (m *refusalCache) shard(key string) *shard {
	return &m.shards[maphash.String(m.seed, key)%shardCount]
}

func (m *refusalCache) Acquire(ctx context.Context, key string, req gate.Request, now gate.Instant) (gate.Decision, error) {
	sh := m.shard(key)
	known, generation := sh.get(key)
	if known != nil && now.Sub(known.callerTime).Abs() < refusalTTL {
		decision := known.state.Decide(&req, known.storeTime+now-known.callerTime)
		if decision.Verdict == gate.Full {
			known.state.Describe(&decision, &req)
			decision.ClockOffset = known.clockOffset
			return decision, nil
		}
	}

	wanted := req.Report
	req.Report = true
	decision, err := m.Store.Acquire(ctx, key, req, now)
	if err == nil && decision.Verdict == gate.Full {
		sh.put(key, &refusal{state: decision.State.Clone(), callerTime: now, storeTime: decision.At, clockOffset: decision.ClockOffset}, generation)
	} else if known != nil {
		sh.invalidate(key)
	}
	if !wanted {
		decision.State = nil
	}
	return decision, err
}

// Peek implements [gate.Peeker], by the key's last refusal, however old.
func (m *refusalCache) Peek(key string, req gate.Request, now gate.Instant) (decision gate.Decision) {
	known, _ := m.shard(key).get(key)
	if known != nil {
		decision = known.state.Decide(&req, known.storeTime+now-known.callerTime)
	}
	return decision
}

func (m *refusalCache) Settle(ctx context.Context, key string, settlement gate.Settlement, now gate.Instant) error {
	if settlement.Unsent || settlement.Actual != nil {
		defer m.shard(key).invalidate(key)
	}
	return m.Store.Settle(ctx, key, settlement, now)
}

func (m *refusalCache) Load(ctx context.Context, key string, now gate.Instant) (gate.State, error) {
	defer m.shard(key).invalidate(key)
	return m.Store.Load(ctx, key, now)
}

func (m *refusalCache) Amend(ctx context.Context, key string, amendment gate.Amendment, now gate.Instant) (string, error) {
	defer m.shard(key).invalidate(key)
	return m.Store.Amend(ctx, key, amendment, now)
}

func (m *refusalCache) Replace(ctx context.Context, key string, state gate.State, now gate.Instant) (bool, error) {
	defer m.shard(key).invalidate(key)
	return m.Store.Replace(ctx, key, state, now)
}

func (sh *shard) get(key string) (known *refusal, generation uint64) {
	sh.Lock()
	defer sh.Unlock()
	return sh.refusals[key], sh.generation
}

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

// footprint estimates the bytes that remembering s takes.
func footprint(state *gate.State) int {
	const overhead, perMeter, perBucket, perLease = 200, 64, 16, 48
	bytes := overhead + len(state.Control) + len(state.Leases)*perLease
	for i := range state.Meters {
		bytes += perMeter + len(state.Meters[i].Buckets)*perBucket
	}
	return bytes
}

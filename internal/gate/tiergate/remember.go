package tiergate

import (
	"context"
	"hash/maphash"
	"sync"
	"time"

	"github.com/sluice/sluice/internal/gate"
)

const (
	// rememberFor is how long a refusal is repeated without asking, and so how
	// long another process's refund or raised limit can go unseen.
	rememberFor = time.Second
	// The refusals take about shardCount × shardBytes of memory at most: 16 MB.
	shardCount = 64
	shardBytes = 256 << 10
)

// Remember returns a store that repeats shared's Full refusals from memory, so
// that a flood on a key costs shared one request a second. It grants nothing by
// itself, and sees its own refunds and amendments at once.
func Remember(shared gate.Store) gate.Store {
	return &memory{Store: shared, seed: maphash.MakeSeed()}
}

type memory struct {
	gate.Store
	seed   maphash.Seed
	shards [shardCount]shard
}

type shard struct {
	sync.Mutex
	refusals map[string]*refusal
	bytes    int
	// forgotten counts the events that may have made room. A refusal that was on
	// its way during one is out of date on arrival.
	forgotten uint64
}

// A refusal is the state that refused. Others can only have spent more since,
// refunds aside, so whatever it has no room for is still refused.
type refusal struct {
	state *gate.State
	// asked is the caller's time and at the store's, which may have its own clock.
	asked, at   gate.Instant
	clockOffset time.Duration
	bytes       int
}

func (m *memory) shard(key string) *shard { return &m.shards[maphash.String(m.seed, key)%shardCount] }

func (m *memory) Acquire(ctx context.Context, key string, r gate.Request, now gate.Instant) (gate.Decision, error) {
	sh := m.shard(key)
	known, forgotten := sh.recall(key)
	if known != nil && now.Sub(known.asked).Abs() < rememberFor {
		d := known.state.Decide(&r, known.at+now-known.asked)
		if d.Verdict == gate.Full {
			known.state.Describe(&d, &r)
			d.ClockOffset = known.clockOffset
			return d, nil
		}
	}

	wanted := r.Report
	r.Report = true
	d, err := m.Store.Acquire(ctx, key, r, now)
	if err == nil && d.Verdict == gate.Full {
		sh.keep(key, &refusal{state: d.State.Clone(), asked: now, at: d.At, clockOffset: d.ClockOffset}, forgotten)
	} else if known != nil {
		sh.forget(key)
	}
	if !wanted {
		d.State = nil
	}
	return d, err
}

// Peek implements [gate.Peeker], by the key's last refusal, however old.
func (m *memory) Peek(key string, r gate.Request, now gate.Instant) (d gate.Decision) {
	known, _ := m.shard(key).recall(key)
	if known != nil {
		d = known.state.Decide(&r, known.at+now-known.asked)
	}
	return d
}

func (m *memory) Settle(ctx context.Context, key string, s gate.Settlement, now gate.Instant) error {
	if s.Unsent || s.Actual != nil {
		defer m.shard(key).forget(key)
	}
	return m.Store.Settle(ctx, key, s, now)
}

func (m *memory) Load(ctx context.Context, key string, now gate.Instant) (gate.State, error) {
	defer m.shard(key).forget(key)
	return m.Store.Load(ctx, key, now)
}

func (m *memory) Amend(ctx context.Context, key string, a gate.Amendment, now gate.Instant) (string, error) {
	defer m.shard(key).forget(key)
	return m.Store.Amend(ctx, key, a, now)
}

func (m *memory) Replace(ctx context.Context, key string, s gate.State, now gate.Instant) (bool, error) {
	defer m.shard(key).forget(key)
	return m.Store.Replace(ctx, key, s, now)
}

func (sh *shard) recall(key string) (known *refusal, forgotten uint64) {
	sh.Lock()
	defer sh.Unlock()
	return sh.refusals[key], sh.forgotten
}

func (sh *shard) keep(key string, r *refusal, forgotten uint64) {
	r.bytes = len(key) + footprint(r.state)
	sh.Lock()
	defer sh.Unlock()
	if forgotten != sh.forgotten {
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

func (sh *shard) forget(key string) {
	sh.Lock()
	defer sh.Unlock()
	sh.forgotten++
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
func footprint(s *gate.State) int {
	const overhead, perMeter, perBucket, perLease = 200, 64, 16, 48
	bytes := overhead + len(s.Control) + len(s.Leases)*perLease
	for i := range s.Meters {
		bytes += perMeter + len(s.Meters[i].Buckets)*perBucket
	}
	return bytes
}

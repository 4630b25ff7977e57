package memgate

import (
	"iter"
	"math"
	"sync"
	"sync/atomic"

	"github.com/sluice/sluice/internal/gate"
)

// chainCount keeps the chains of a full shard about one entry long.
const chainCount = maxBusy

// An entry is a key that is ready for use.
//
// When several cores decide, most of their time goes on fetching the cache lines
// that another has written. So the fields are laid out to put what a decision
// writes in one line: the end of State, the lock, and the start of first.
type entry struct {
	gate.State
	sync.Mutex // guards all but hash, key and next
	// used is when the key was last asked for, or gone.
	used gate.Instant
	// first backs State.Meters while there is only one.
	first [1]gate.Meter

	hash uint64
	key  string
	next atomic.Pointer[entry]
}

// gone marks an entry that was packed or dropped.
const gone gate.Instant = math.MinInt64

// busy is a small hash table of entries. Unlike a map it can be read without a
// lock, and can use the hash that chose its shard. Changes need the shard's lock.
type busy struct {
	chains atomic.Pointer[[chainCount]atomic.Pointer[entry]] // nil until needed
	len    int
}

// chainOf uses the high bits of hash; the low ones chose the shard.
func chainOf(hash uint64) uint64 { return hash >> 32 % chainCount }

// get may return an entry that is gone, unless the caller has the shard's lock.
func (b *busy) get(hash uint64, key string) *entry {
	chains := b.chains.Load()
	if chains == nil {
		return nil
	}
	e := chains[chainOf(hash)].Load()
	for e != nil && (e.hash != hash || e.key != key) {
		e = e.next.Load()
	}
	return e
}

func (b *busy) insert(e *entry) {
	if b.chains.Load() == nil {
		b.chains.Store(new([chainCount]atomic.Pointer[entry]))
	}
	chain := &b.chains.Load()[chainOf(e.hash)]
	e.next.Store(chain.Load())
	chain.Store(e)
	b.len++
}

// remove needs e's lock too. It leaves e.next, for readers that are passing by.
func (b *busy) remove(e *entry) {
	link := &b.chains.Load()[chainOf(e.hash)]
	for link.Load() != e {
		link = &link.Load().next
	}
	link.Store(e.next.Load())
	e.used = gone
	b.len--
}

// from yields every entry, locked, beginning at the chain that start picks.
func (b *busy) from(start uint64) iter.Seq[*entry] {
	return func(yield func(*entry) bool) {
		for i := uint64(0); i < chainCount && b.len > 0; i++ {
			for e := b.chains.Load()[(start+i)%chainCount].Load(); e != nil; e = e.next.Load() {
				e.Lock()
				more := yield(e)
				e.Unlock()
				if !more {
					return
				}
			}
		}
	}
}

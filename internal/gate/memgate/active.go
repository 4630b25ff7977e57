package memgate

import (
	"iter"
	"math"
	"sync"
	"sync/atomic"

	"github.com/sluice/sluice/internal/gate"
)

// slotCount gives a full shard about one entry in each slot of its table.
const slotCount = maxActive

// An entry is a key that is ready for use.
//
// When several cores decide, most of their time goes on fetching the cache lines
// that another has written. So the fields are laid out to put what a decision
// writes in one line: the end of State, the lock, and the start of firstMeter.
type entry struct {
	gate.State
	sync.Mutex // guards all but hash, key and next
	// lastUsed is when the key was last looked up, or the constant removed.
	lastUsed gate.Instant
	// firstMeter backs State.Meters while there is only one.
	firstMeter [1]gate.Meter

	hash uint64
	key  string
	next atomic.Pointer[entry]
}

// removed marks an entry that was packed or dropped.
const removed gate.Instant = math.MinInt64

// An activeTable is a small hash table, with a linked list of entries in each slot.
// Unlike a map it can be read without a lock, and can reuse the hash that chose its
// shard. Changes need the shard's lock.
type activeTable struct {
	slots atomic.Pointer[[slotCount]atomic.Pointer[entry]] // nil until needed
	len   int
}

// slotOf uses the high bits of hash; the low ones chose the shard.
func slotOf(hash uint64) uint64 { return hash >> 32 % slotCount }

// get may return an entry that has been removed, unless the caller has the shard's lock.
func (t *activeTable) get(hash uint64, key string) *entry {
	slots := t.slots.Load()
	if slots == nil {
		return nil
	}
	e := slots[slotOf(hash)].Load()
	for e != nil && (e.hash != hash || e.key != key) {
		e = e.next.Load()
	}
	return e
}

func (t *activeTable) insert(e *entry) {
	if t.slots.Load() == nil {
		t.slots.Store(new([slotCount]atomic.Pointer[entry]))
	}
	slot := &t.slots.Load()[slotOf(e.hash)]
	e.next.Store(slot.Load())
	slot.Store(e)
	t.len++
}

// remove needs e's lock as well as the shard's. It leaves e.next as it is, because
// a reader may be walking the list.
func (t *activeTable) remove(e *entry) {
	link := &t.slots.Load()[slotOf(e.hash)]
	for link.Load() != e {
		link = &link.Load().next
	}
	link.Store(e.next.Load())
	e.lastUsed = removed
	t.len--
}

// all yields every entry, locked, beginning at the slot that start picks.
func (t *activeTable) all(start uint64) iter.Seq[*entry] {
	return func(yield func(*entry) bool) {
		for i := uint64(0); i < slotCount && t.len > 0; i++ {
			for e := t.slots.Load()[(start+i)%slotCount].Load(); e != nil; e = e.next.Load() {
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

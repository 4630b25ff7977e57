package memgate

import (
	"maps"
	"math/rand/v2"
	"strings"
	"sync"

	"github.com/sluice/sluice/internal/gate"
)

const (
	// maxActive is how many of a shard's keys are kept ready for use. The others
	// are packed, which takes half the memory but costs an allocation to unpack.
	maxActive = 128
	// sampleSize is how many keys are compared to choose one to pack or to drop.
	// A few random ones come close to the best choice, with no list to keep.
	sampleSize = 5
)

// A shard holds each of its keys either active or packed. Its lock is taken before
// an entry's, and only to add, pack or drop a key.
type shard struct {
	sync.Mutex
	active  activeTable
	packed  map[string]packed
	maxKeys int
	// peak is the most keys that packed has held; Go's maps never shrink.
	peak int

	_ [16]byte // a cache line to itself
}

func (sh *shard) len() int { return sh.active.len + len(sh.packed) }

// activate returns the key's entry, locked. For a key with no state it makes one if
// create is set, and otherwise returns nil.
func (sh *shard) activate(hash uint64, key string, create bool, now gate.Instant) *entry {
	sh.Lock()
	defer sh.Unlock()
	existing := sh.active.get(hash, key)
	if existing != nil {
		existing.Lock()
		return existing
	}
	p, known := sh.packed[key]
	if !known && !create {
		return nil
	}

	// The key is cloned because the caller's may be part of a much larger string.
	e := &entry{hash: hash, key: strings.Clone(key), lastUsed: now}
	e.Meters = e.firstMeter[:0]
	if known {
		delete(sh.packed, key)
		p.unpack(&e.State)
	} else if sh.maxKeys > 0 && sh.len() >= sh.maxKeys {
		sh.evict()
	}
	if sh.active.len >= maxActive {
		sh.pack(sh.removeLeastRecent(), now)
	}
	e.Lock()
	sh.active.insert(e)
	return e
}

// pack keeps a removed entry in packed form, unless it has expired.
func (sh *shard) pack(e *entry, now gate.Instant) {
	if e.Until <= now {
		return
	}
	if sh.packed == nil {
		sh.packed = map[string]packed{}
	}
	// One allocation for the key and its state is smaller than two, and leaves the
	// heap less fragmented.
	buffer := append(make([]byte, 0, 128), e.key...)
	both := string(pack(buffer, &e.State))
	sh.packed[both[:len(e.key)]] = packed(both[len(e.key):])
	sh.peak = max(sh.peak, len(sh.packed))
}

// removeLeastRecent removes the least recently used of a few active keys.
func (sh *shard) removeLeastRecent() *entry {
	var (
		oldest   *entry
		lastUsed gate.Instant
		seen     int
	)
	for e := range sh.active.all(rand.Uint64()) {
		if oldest == nil || e.lastUsed < lastUsed {
			oldest = e
			lastUsed = e.lastUsed
		}
		seen++
		if seen == sampleSize {
			break
		}
	}
	oldest.Lock()
	defer oldest.Unlock()
	sh.active.remove(oldest)
	return oldest
}

// evict makes room by dropping the first to expire of a few packed keys.
func (sh *shard) evict() {
	if len(sh.packed) == 0 {
		sh.removeLeastRecent()
		return
	}
	var (
		victim string
		first  gate.Instant
		seen   int
	)
	for key, p := range sh.packed {
		until := p.until()
		if seen == 0 || until < first {
			victim = key
			first = until
		}
		seen++
		if seen == sampleSize {
			break
		}
	}
	delete(sh.packed, victim)
}

// sweep drops the keys that no longer matter, and gives their memory back.
func (sh *shard) sweep(now gate.Instant) {
	for e := range sh.active.all(0) {
		if e.Until <= now {
			sh.active.remove(e)
		}
	}
	if sh.active.len == 0 {
		sh.active.slots.Store(nil)
	}
	maps.DeleteFunc(sh.packed, func(_ string, p packed) bool { return p.until() <= now })
	if len(sh.packed) < sh.peak/4 {
		sh.packed = maps.Collect(maps.All(sh.packed))
		sh.peak = len(sh.packed)
	}
}

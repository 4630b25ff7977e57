package memgate

import (
	"maps"
	"strings"
	"sync"

	"github.com/sluice/sluice/internal/gate"
)

const (
	// maxBusy is how many of a shard's keys are kept ready for use. The others
	// are packed, which takes half the memory but costs an allocation to undo.
	maxBusy = 256
	// sampleSize is how many keys are compared to choose one to pack or to drop.
	// A few random ones come close to the best choice, with no list to keep.
	sampleSize = 5
)

// A shard holds each of its keys in one of two maps.
type shard struct {
	sync.Mutex
	busy    map[string]*entry
	packed  map[string]packed
	maxKeys int
	// peak is the most keys that the maps have held; Go's maps never shrink.
	peak int

	_ [24]byte // a cache line to itself
}

type entry struct {
	gate.State
	used gate.Instant
}

// find returns the key's state, or nil.
func (sh *shard) find(key string, now gate.Instant) *gate.State {
	if e := sh.busy[key]; e != nil {
		e.used = now
		return &e.State
	}
	p, ok := sh.packed[key]
	if !ok {
		return nil
	}
	delete(sh.packed, key)
	state := sh.add(key, now)
	p.unpack(state)
	return state
}

// ensure returns the key's state, making it if need be.
func (sh *shard) ensure(key string, now gate.Instant) *gate.State {
	if state := sh.find(key, now); state != nil {
		return state
	}
	if sh.maxKeys > 0 && len(sh.busy)+len(sh.packed) >= sh.maxKeys {
		sh.displace()
	}
	return sh.add(key, now)
}

func (sh *shard) add(key string, now gate.Instant) *gate.State {
	if sh.busy == nil {
		sh.busy, sh.packed = map[string]*entry{}, map[string]packed{}
	}
	if len(sh.busy) >= maxBusy {
		idle := earliest(sh.busy, (*entry).lastUse)
		if state := &sh.busy[idle].State; state.Until > now {
			sh.packed[idle] = pack(state)
		}
		delete(sh.busy, idle)
	}
	e := &entry{used: now}
	sh.busy[strings.Clone(key)] = e // the caller's key may be part of something large
	sh.peak = max(sh.peak, len(sh.busy)+len(sh.packed))
	return &e.State
}

// displace drops a key to make room for another.
func (sh *shard) displace() {
	if len(sh.packed) > 0 {
		delete(sh.packed, earliest(sh.packed, packed.until))
	} else {
		delete(sh.busy, earliest(sh.busy, (*entry).lastUse))
	}
}

func (e *entry) lastUse() gate.Instant { return e.used }

// earliest returns the key with the earliest instant in a random sample of m.
func earliest[V any](m map[string]V, instant func(V) gate.Instant) (best string) {
	var first gate.Instant
	seen := 0
	for key, v := range m {
		if at := instant(v); seen == 0 || at < first {
			best, first = key, at
		}
		if seen++; seen == sampleSize {
			break
		}
	}
	return best
}

// sweep drops the keys that no longer matter, and gives their memory back.
func (sh *shard) sweep(now gate.Instant) {
	if sh.peak == 0 {
		return
	}
	maps.DeleteFunc(sh.busy, func(_ string, e *entry) bool { return e.Until <= now })
	maps.DeleteFunc(sh.packed, func(_ string, p packed) bool { return p.until() <= now })
	if left := len(sh.busy) + len(sh.packed); left <= sh.peak/4 {
		sh.busy, sh.packed, sh.peak = maps.Collect(maps.All(sh.busy)), maps.Collect(maps.All(sh.packed)), left
	}
}

package limiter

import (
	"sync"
	"sync/atomic"
	"time"
)

// lines holds a line for each key that has waiters.
type lines struct {
	mu   sync.Mutex
	keys map[string]*line
}

// A line is the callers that wait for one key. Only the first of them asks the store.
type line struct {
	waiters int
	// front is a lock that the first waiter holds. A channel serves blocked senders in order.
	front chan struct{}
	// freed tells the first waiter that a permit was handed back.
	freed chan struct{}
	// ahead is what the first waiter is waiting for, and so the least that the others will wait.
	ahead  atomic.Pointer[delay]
	outage outage
}

func newLine() *line {
	return &line{front: make(chan struct{}, 1), freed: make(chan struct{}, 1)}
}

// A delay is a refusal, and the time at which it ends.
type delay struct {
	refusal Refusal
	until   time.Time
}

func (ls *lines) hasWaiters(key string) bool {
	ls.mu.Lock()
	defer ls.mu.Unlock()
	return ls.keys[key] != nil
}

func (ls *lines) join(key string) *line {
	ls.mu.Lock()
	defer ls.mu.Unlock()
	if ls.keys == nil {
		ls.keys = map[string]*line{}
	}
	if ls.keys[key] == nil {
		ls.keys[key] = newLine()
	}
	ls.keys[key].waiters++
	return ls.keys[key]
}

func (ls *lines) leave(key string, l *line) {
	ls.mu.Lock()
	defer ls.mu.Unlock()
	l.waiters--
	if l.waiters == 0 {
		delete(ls.keys, key)
	}
}

// wake has the key's first waiter ask again, if there is one.
func (ls *lines) wake(key string) {
	ls.mu.Lock()
	defer ls.mu.Unlock()
	l := ls.keys[key]
	if l == nil {
		return
	}
	select {
	case l.freed <- struct{}{}:
	default:
	}
}

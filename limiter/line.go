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

type line struct {
	waiters int
	front   chan struct{} // full while someone is first; senders queue in order
	freed   chan struct{} // tells the first that a permit was handed back
	// ahead is what the first is waiting out, and so the least that the others wait.
	ahead  atomic.Pointer[delay]
	outage outage
}

func newLine() *line {
	return &line{front: make(chan struct{}, 1), freed: make(chan struct{}, 1)}
}

type delay struct {
	refusal Refusal
	until   time.Time
}

func (ls *lines) formed(key string) bool {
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

func (ls *lines) wake(key string) {
	ls.mu.Lock()
	defer ls.mu.Unlock()
	l := ls.keys[key]
	if l != nil {
		select {
		case l.freed <- struct{}{}:
		default:
		}
	}
}

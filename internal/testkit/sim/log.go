package sim

import (
	"bytes"
	"io"
	"sync"
)

// planted is part of every secret in a simulation.
const planted = "planted-secret"

// A Log takes what every process logs. It keeps only what would trouble a judge.
type Log struct {
	mu            sync.Mutex
	bytes         int
	leaks, panics []string
	// Echo, if set, gets a copy.
	Echo io.Writer
}

// Write takes one line.
func (l *Log) Write(text []byte) (int, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.bytes += len(text)
	if bytes.Contains(text, []byte(planted)) {
		l.leaks = append(l.leaks, string(text))
	}
	if bytes.Contains(text, []byte("panic: ")) {
		l.panics = append(l.panics, string(text))
	}
	if l.Echo != nil {
		return l.Echo.Write(text)
	}
	return len(text), nil
}

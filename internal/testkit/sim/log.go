package sim

import (
	"bytes"
	"io"
	"sync"
)

// secretMarker is part of every secret in a simulation, so that a leak can be found.
const secretMarker = "planted-secret"

// A Log receives what every process logs. It keeps the size, for the bill, and for the
// judge the lines that show a secret or a panic.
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
	if bytes.Contains(text, []byte(secretMarker)) {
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

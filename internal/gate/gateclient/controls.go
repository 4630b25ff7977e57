package gateclient

import (
	"strings"
	"sync"
)

// maxControls bounds the controls remembered. A forgotten one costs a round trip.
const maxControls = 16_384

// controlCache remembers the keys whose control is not empty.
type controlCache struct {
	mu   sync.RWMutex
	seen map[string]string
}

func (c *controlCache) get(key string) string {
	c.mu.RLock()
	defer c.mu.RUnlock()
	return c.seen[key]
}

func (c *controlCache) set(key, control string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	delete(c.seen, key)
	if control == "" {
		return
	}
	if c.seen == nil {
		c.seen = map[string]string{}
	}
	if len(c.seen) >= maxControls {
		for other := range c.seen {
			delete(c.seen, other)
			break
		}
	}
	c.seen[strings.Clone(key)] = control
}

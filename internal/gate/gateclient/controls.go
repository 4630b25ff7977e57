package gateclient

import (
	"strings"

	lru "github.com/hashicorp/golang-lru/v2"
)

// maxControls bounds the controls that are cached. One that is evicted costs a
// round trip.
const maxControls = 16_384

// A controlCache holds the last control seen of each key whose control is not empty.
type controlCache struct {
	byKey *lru.Cache[string, string]
}

func newControlCache() controlCache {
	byKey, _ := lru.New[string, string](maxControls) // fails only if the size is not positive
	return controlCache{byKey: byKey}
}

// get uses Peek, which shares the lock. Get would make concurrent requests wait for
// one another.
func (c controlCache) get(key string) string {
	control, _ := c.byKey.Peek(key)
	return control
}

func (c controlCache) set(key, control string) {
	if control == "" {
		c.byKey.Remove(key)
		return
	}
	c.byKey.Add(strings.Clone(key), control)
}

package gateclient

import (
	"crypto/sha256"
	"encoding/base64"
	"fmt"
	"regexp"
	"strings"
	"unicode/utf8"
)

// namePattern allows no colon, so that one name's prefix never matches the keys of
// another name.
var namePattern = regexp.MustCompile(`^[\w./-]{0,64}$`)

// CheckName returns an error if name cannot be part of [Options.Prefix].
func CheckName(name string) error {
	if !namePattern.MatchString(name) {
		return fmt.Errorf("the name %q must be at most 64 ASCII letters, digits and any of . _ - /", name)
	}
	return nil
}

// maxKeyBytes is the longest key that is stored as it is. Keys may come from
// untrusted clients, and without this a bound on their number would not bound memory.
const maxKeyBytes = 96

// sharedKey is the key in a shared store, which may insist on UTF-8.
func (c *Client) sharedKey(key string) string {
	if !utf8.ValidString(key) {
		return c.options.Prefix + digest(key)
	}
	return c.options.Prefix + compact(key)
}

// compact bounds a key's length.
func compact(key string) string {
	if len(key) > maxKeyBytes || strings.HasPrefix(key, "#") {
		return digest(key)
	}
	return key
}

// digest stands in for a key. No key that is kept as it is begins with "#".
func digest(key string) string {
	sum := sha256.Sum256([]byte(key))
	return "#" + base64.RawURLEncoding.EncodeToString(sum[:24])
}

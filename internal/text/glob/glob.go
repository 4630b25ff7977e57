// Package glob matches text against patterns whose only special character is "*".
package glob

import "strings"

// Match reports whether all of text fits pattern, in which "*" stands for any
// text, slashes included. It never backtracks.
func Match(pattern, text string) bool {
	literal, pattern, starred := strings.Cut(pattern, "*")
	text, ok := strings.CutPrefix(text, literal)
	if !ok || !starred {
		return ok && text == ""
	}
	for {
		literal, pattern, starred = strings.Cut(pattern, "*")
		if !starred {
			return strings.HasSuffix(text, literal)
		}
		_, text, ok = strings.Cut(text, literal)
		if !ok {
			return false
		}
	}
}

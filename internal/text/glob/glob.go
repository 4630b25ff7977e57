// Package glob matches text against patterns whose only special character is "*".
//
// No library has just that syntax. [path.Match] stops a star at a slash. It and
// tidwall/match also give "?" and "\" a meaning, and the latter backtracks, which is
// slow on the long paths and replies that others supply.
package glob

import "strings"

// Match reports whether all of text fits pattern, in which "*" stands for any
// text, slashes included. It never backtracks.
func Match(pattern, text string) bool {
	prefix, pattern, hasStar := strings.Cut(pattern, "*")
	if !hasStar {
		return text == prefix
	}
	text, ok := strings.CutPrefix(text, prefix)
	if !ok {
		return false
	}

	// The earliest place of each literal leaves the most text for the others.
	for {
		literal, rest, hasStar := strings.Cut(pattern, "*")
		if !hasStar {
			return strings.HasSuffix(text, literal)
		}
		_, text, ok = strings.Cut(text, literal)
		if !ok {
			return false
		}
		pattern = rest
	}
}

package config

import (
	"path"
	"strings"

	"github.com/sluice/sluice/internal/config/yamldoc"
)

// readPaths reads one path pattern or a list, as a match for [Covers]; "" if there
// is none. A preset cannot know how much of a path the user has put in the url, so
// a pattern may also start with the url's path, or with its last segment.
func (a *API) readPaths(n yamldoc.Node) string {
	var patterns []string
	for _, item := range n.OneOrMore() {
		written := text(item)
		if !isPattern(written) {
			item.Errorf("write a path that starts with /, such as /v1/*, or /* for all")
			continue
		}
		pattern := readPattern(item, written)
		patterns = append(patterns, pattern)
		if a.URL == nil {
			continue
		}
		whole := path.Clean("/" + a.URL.EscapedPath())
		for _, base := range []string{whole, "/" + path.Base(whole)} {
			if rest, ok := below(base, pattern); ok {
				patterns = append(patterns, rest)
			}
		}
	}
	return joinSet(patterns, " ")
}

// below returns what a job's path must match for base and that path to match pattern.
func below(base, pattern string) (rest string, ok bool) {
	if strings.HasSuffix(pattern, "*") && Covers(pattern, "", base) {
		return "/*", true
	}
	rest, ok = strings.CutPrefix(pattern+"/", base+"/")
	return path.Clean("/" + rest), ok
}

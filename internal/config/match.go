package config

import (
	"path"
	"slices"
	"strings"

	"github.com/sluice/sluice/internal/config/yamldoc"
	"github.com/sluice/sluice/internal/job"
)

// readCoverage returns the Match of a limit, from its field match or except.
func readCoverage(limit yamldoc.Node) string {
	match := limit.Get("match")
	except := limit.Get("except")
	switch {
	case match.Written() && except.Written():
		except.Errorf("a limit has either match or except")
	case match.Written():
		return readEndpoints(match)
	case except.Written():
		return allBut + readEndpoints(except)
	}
	return ""
}

// readEndpoints reads {method: POST, path: /images/*}, or "POST /images/*".
func readEndpoints(node yamldoc.Node) string {
	var methods, patterns []string
	if node.IsText() {
		for word := range strings.FieldsSeq(text(node)) {
			if strings.ContainsAny(word, "/*") {
				patterns = append(patterns, readPathPattern(node, word))
			} else {
				methods = append(methods, readMethods(node, word)...)
			}
		}
	} else if checkFields(node, "method", "path") {
		for _, item := range node.Get("method").OneOrMore() {
			methods = append(methods, readMethods(item, text(item))...)
		}
		for _, item := range node.Get("path").OneOrMore() {
			patterns = append(patterns, readPathPattern(item, text(item)))
		}
		if methods == nil && patterns == nil {
			node.Errorf("needs a method or a path, as in {method: POST, path: /images/*}")
		}
	}
	if patterns == nil {
		patterns = []string{"/*"}
	}
	return strings.TrimSpace(joinSet(methods, ",") + " " + joinSet(patterns, " "))
}

// joinSet joins words in sorted order and without repeats. A changed Match starts a
// limit's history afresh, so reordering a list must not change it.
func joinSet(words []string, separator string) string {
	slices.Sort(words)
	return strings.Join(slices.Compact(words), separator)
}

// readMethods splits a list such as "GET, POST", and refuses a method that no job can
// use.
func readMethods(node yamldoc.Node, list string) []string {
	methods := strings.FieldsFunc(strings.ToUpper(list), func(r rune) bool { return r == ',' || r == ' ' })
	for _, method := range methods {
		probe := job.Job{Method: method, Path: "/"}
		if err := probe.Check(); err != nil {
			node.Errorf("%s", strings.TrimPrefix(err.Error(), "method: "))
		}
	}
	return methods
}

func readPathPattern(node yamldoc.Node, pattern string) string {
	switch {
	case strings.Contains(pattern, "://"):
		node.Errorf("a path is relative to the API's url, such as /images/*")
	case strings.ContainsAny(pattern, "{}^") || strings.Contains(pattern, "/:"):
		node.Errorf("write * for the part of a path that varies, as in /users/*/posts")
	case strings.Contains(pattern, "?"):
		node.Errorf("a limit cannot match on the query")
	}
	if !strings.HasPrefix(pattern, "*") {
		pattern = "/" + pattern
	}
	return strings.ReplaceAll(path.Clean(pattern), " ", "%20")
}

// readPaths reads one path pattern or a list, as a match for [Covers]; "" if there
// is none. A preset cannot know how much of a path the user has put in the url, so
// a pattern may also start with the url's path, or with its last segment.
func (a *API) readPaths(node yamldoc.Node) string {
	var patterns []string
	for _, item := range node.OneOrMore() {
		written := text(item)
		if !isPattern(written) {
			item.Errorf("write a path that starts with /, such as /v1/*, or /* for all")
			continue
		}
		pattern := readPathPattern(item, written)
		patterns = append(patterns, pattern)
		if a.URL == nil {
			continue
		}
		whole := path.Clean("/" + a.URL.EscapedPath())
		for _, base := range []string{whole, "/" + path.Base(whole)} {
			if rest, ok := relativePattern(base, pattern); ok {
				patterns = append(patterns, rest)
			}
		}
	}
	return joinSet(patterns, " ")
}

// relativePattern returns the part of pattern that a job's own path must match, given
// that base comes before that path.
func relativePattern(base, pattern string) (rest string, ok bool) {
	if strings.HasSuffix(pattern, "*") && Covers(pattern, "", base) {
		return "/*", true
	}
	rest, ok = strings.CutPrefix(pattern+"/", base+"/")
	return path.Clean("/" + rest), ok
}

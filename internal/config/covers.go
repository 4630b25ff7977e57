package config

import (
	"path"
	"slices"
	"strconv"
	"strings"

	"github.com/sluice/sluice/internal/config/yamldoc"
	"github.com/sluice/sluice/internal/gate"
	"github.com/sluice/sluice/internal/job"
	"github.com/sluice/sluice/internal/text/glob"
)

// A limit's Match is stored, so its form must stay readable:
//
//	["all but "] [METHOD {"," METHOD} " "] PATTERN {" " PATTERN}
//
// A pattern starts with "/" or "*".
const allBut = "all but "

// maxDecodings is as many layers of percent-encoding as a job's path may have.
const maxDecodings = 5

// Covers reports whether a limit whose Match is match binds a call. The path is
// read as a lenient server would: the query, letter case, percent-encoding and
// missing or repeated slashes make no difference.
func Covers(match, method, path string) bool {
	if match == "" {
		return true
	}
	match, inverted := strings.CutPrefix(match, allBut)
	return fits(match, method, path) != inverted
}

// Cost is what a call with these costs spends against a limit: nothing if the limit
// does not cover it, one if the limit counts calls, and else the cost that it counts.
func Cost(l *gate.Limit, method, path string, costs map[string]int64) int64 {
	switch {
	case !Covers(l.Match, method, path):
		return 0
	case l.Counts == "":
		return 1
	}
	return costs[l.Counts]
}

func fits(match, method, target string) bool {
	methods, patterns, _ := strings.Cut(match, " ")
	if !isPattern(methods) {
		if !slices.Contains(strings.Split(methods, ","), strings.ToUpper(method)) {
			return false
		}
		match = patterns
		if match == "" {
			return true
		}
	}
	target, _, _ = strings.Cut(target, "?")
	target = path.Clean("/" + strings.ToLower(decode(target)))
	for pattern := range strings.FieldsSeq(match) {
		// "/images/*" covers "/images" too.
		pattern = strings.ToLower(decode(pattern))
		if glob.Match(pattern, target) || glob.Match(pattern, target+"/") {
			return true
		}
	}
	return false
}

func isPattern(word string) bool { return strings.IndexAny(word, "/*") == 0 }

// decode undoes every layer of percent-encoding, and leaves a stray "%" alone.
func decode(s string) string {
	for layer := 0; layer < maxDecodings && strings.Contains(s, "%"); layer++ {
		var plain strings.Builder
		for i := 0; i < len(s); i++ {
			c := s[i]
			if c == '%' && i+2 < len(s) {
				b, err := strconv.ParseUint(s[i+1:i+3], 16, 8)
				if err == nil {
					c = byte(b)
					i = i + 2
				}
			}
			plain.WriteByte(c)
		}
		s = plain.String()
	}
	return s
}

// readCoverage gives the Match of a limit from its match or its except.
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
func readEndpoints(n yamldoc.Node) string {
	var methods, patterns []string
	if n.IsText() {
		for word := range strings.FieldsSeq(text(n)) {
			if strings.ContainsAny(word, "/*") {
				patterns = append(patterns, readPattern(n, word))
			} else {
				methods = append(methods, readMethods(n, word)...)
			}
		}
	} else if knownFields(n, "method", "path") {
		for _, item := range n.Get("method").OneOrMore() {
			methods = append(methods, readMethods(item, text(item))...)
		}
		for _, item := range n.Get("path").OneOrMore() {
			patterns = append(patterns, readPattern(item, text(item)))
		}
		if methods == nil && patterns == nil {
			n.Errorf("needs a method or a path, as in {method: POST, path: /images/*}")
		}
	}
	if patterns == nil {
		patterns = []string{"/*"}
	}
	return strings.TrimSpace(joinSet(methods, ",") + " " + joinSet(patterns, " "))
}

// joinSet sorts, so that reordering a list does not start a limit's history afresh.
func joinSet(words []string, separator string) string {
	slices.Sort(words)
	return strings.Join(slices.Compact(words), separator)
}

func readMethods(n yamldoc.Node, list string) []string {
	methods := strings.FieldsFunc(strings.ToUpper(list), func(r rune) bool { return r == ',' || r == ' ' })
	for _, method := range methods {
		probe := job.Job{Method: method, Path: "/"}
		if err := probe.Check(); err != nil {
			n.Errorf("%s", strings.TrimPrefix(err.Error(), "method: "))
		}
	}
	return methods
}

func readPattern(n yamldoc.Node, pattern string) string {
	switch {
	case strings.Contains(pattern, "://"):
		n.Errorf("a path is relative to the API's url, such as /images/*")
	case strings.ContainsAny(pattern, "{}^") || strings.Contains(pattern, "/:"):
		n.Errorf("write * for the part of a path that varies, as in /users/*/posts")
	case strings.Contains(pattern, "?"):
		n.Errorf("a limit cannot match on the query")
	}
	if !strings.HasPrefix(pattern, "*") {
		pattern = "/" + pattern
	}
	return strings.ReplaceAll(path.Clean(pattern), " ", "%20")
}

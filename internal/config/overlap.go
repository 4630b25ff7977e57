package config

import (
	"slices"
	"strings"

	"github.com/sluice/sluice/internal/text/glob"
)

// Disjoint reports whether no call can be covered by both matches. In doubt it
// answers false.
func Disjoint(a, b string) bool {
	first := splitMatch(a)
	second := splitMatch(b)
	switch {
	case first.except && second.except:
		return false
	case first.except:
		return second.endpoints.within(first.endpoints)
	case second.except:
		return first.endpoints.within(second.endpoints)
	}
	return !first.endpoints.overlaps(second.endpoints)
}

// Within reports whether every call that match covers is covered by one of the
// others too. In doubt it answers false.
func Within(match string, others ...string) bool {
	// The others cover what they list, and all that lies outside any one exception.
	var listed endpoints
	var exceptions []endpoints
	for _, other := range others {
		outer := splitMatch(other)
		if outer.except {
			exceptions = append(exceptions, outer.endpoints)
		} else {
			listed = append(listed, outer.endpoints...)
		}
	}

	inner := splitMatch(match)
	if inner.except {
		// What another leaves out must be left out here too, or be listed by a third.
		harmless := slices.Concat(listed, inner.endpoints)
		return slices.ContainsFunc(exceptions, func(e endpoints) bool { return e.within(harmless) })
	}
	for _, e := range inner.endpoints {
		single := endpoints{e}
		leavesCovered := func(exception endpoints) bool {
			return !exception.overlaps(single) || exception.within(listed)
		}
		if !single.within(listed) && !slices.ContainsFunc(exceptions, leavesCovered) {
			return false
		}
	}
	return true
}

// A coverage is a limit's Match, taken apart. It covers its endpoints or, if except is
// set, all other calls. A limit on all calls has except set and no endpoints.
type coverage struct {
	except    bool
	endpoints endpoints
}

// An endpoint is one method, or any if that is empty, and one pattern.
type endpoint struct{ method, pattern string }

type endpoints []endpoint

func splitMatch(match string) coverage {
	if match == "" {
		return coverage{except: true}
	}
	match, except := strings.CutPrefix(match, allBut)
	patterns := strings.Fields(match)
	methods := []string{""}
	if len(patterns) > 0 && !isPattern(patterns[0]) {
		methods = strings.Split(patterns[0], ",")
		patterns = patterns[1:]
	}
	if len(patterns) == 0 {
		patterns = []string{"/*"}
	}

	result := coverage{except: except}
	for _, method := range methods {
		for _, pattern := range patterns {
			if pattern == "*" {
				pattern = "/*" // every path starts with a slash
			}
			pattern = strings.ToLower(percentDecode(pattern))
			result.endpoints = append(result.endpoints, endpoint{method: method, pattern: pattern})
		}
	}
	if !except && slices.Contains(result.endpoints, endpoint{pattern: "/*"}) {
		return coverage{except: true}
	}
	return result
}

func (list endpoints) within(outer endpoints) bool {
	for _, e := range list {
		if !slices.ContainsFunc(outer, e.within) {
			return false
		}
	}
	return true
}

func (list endpoints) overlaps(others endpoints) bool {
	for _, e := range list {
		if slices.ContainsFunc(others, e.overlaps) {
			return true
		}
	}
	return false
}

// within reports whether outer covers every call that e does. It matches e's pattern as
// if it were a path, so that only a star in outer can match a star in e.
func (e endpoint) within(outer endpoint) bool {
	if outer.method != "" && outer.method != e.method {
		return false
	}
	if outer.pattern == "/*" || glob.Match(outer.pattern, e.pattern) {
		return true
	}
	// "/images/*" covers "/images" too.
	endsInName := !strings.HasSuffix(e.pattern, "*") && !strings.HasSuffix(e.pattern, "/")
	return endsInName && glob.Match(outer.pattern, e.pattern+"/")
}

func (e endpoint) overlaps(other endpoint) bool {
	if e.method != "" && other.method != "" && e.method != other.method {
		return false
	}
	return patternsOverlap(e.pattern, other.pattern) ||
		patternsOverlap(e.pattern+"/", other.pattern) ||
		patternsOverlap(e.pattern, other.pattern+"/")
}

// patternsOverlap reports whether some text fits both patterns. If both have a
// star, only their ends can disagree.
func patternsOverlap(a, b string) bool {
	aParts := strings.Split(a, "*")
	bParts := strings.Split(b, "*")
	if len(aParts) == 1 {
		return glob.Match(b, a)
	}
	if len(bParts) == 1 {
		return glob.Match(a, b)
	}
	aEnd := aParts[len(aParts)-1]
	bEnd := bParts[len(bParts)-1]
	startsAgree := strings.HasPrefix(aParts[0], bParts[0]) || strings.HasPrefix(bParts[0], aParts[0])
	endsAgree := strings.HasSuffix(aEnd, bEnd) || strings.HasSuffix(bEnd, aEnd)
	return startsAgree && endsAgree
}

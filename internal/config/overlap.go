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
	return !first.endpoints.meets(second.endpoints)
}

// Within reports whether every call that match covers is covered by one of the
// others too. In doubt it answers false.
func Within(match string, others ...string) bool {
	inner := splitMatch(match)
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
	if inner.except {
		// What another leaves out must be left out here too, or be listed by a third.
		spared := slices.Concat(listed, inner.endpoints)
		return slices.ContainsFunc(exceptions, func(e endpoints) bool { return e.within(spared) })
	}
	for _, e := range inner.endpoints {
		one := endpoints{e}
		missesOne := func(exception endpoints) bool { return !exception.meets(one) || exception.within(listed) }
		if !one.within(listed) && !slices.ContainsFunc(exceptions, missesOne) {
			return false
		}
	}
	return true
}

// A coverage is a limit's Match, taken apart. A limit on all calls excepts nothing.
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
	c := coverage{except: except}
	for _, method := range methods {
		for _, pattern := range patterns {
			if pattern == "*" {
				pattern = "/*" // every path starts with a slash
			}
			c.endpoints = append(c.endpoints, endpoint{method, strings.ToLower(decode(pattern))})
		}
	}
	if !except && slices.Contains(c.endpoints, endpoint{pattern: "/*"}) {
		return coverage{except: true}
	}
	return c
}

func (inner endpoints) within(outer endpoints) bool {
	for _, e := range inner {
		if !slices.ContainsFunc(outer, e.within) {
			return false
		}
	}
	return true
}

func (inner endpoints) meets(others endpoints) bool {
	return slices.ContainsFunc(inner, func(e endpoint) bool { return slices.ContainsFunc(others, e.meets) })
}

// within reads e's pattern as a path, in which only a star can match a star.
func (e endpoint) within(outer endpoint) bool {
	if outer.method != "" && outer.method != e.method {
		return false
	}
	if outer.pattern == "/*" || glob.Match(outer.pattern, e.pattern) {
		return true
	}
	// "/images/*" covers "/images" too.
	return !strings.HasSuffix(e.pattern, "*") && !strings.HasSuffix(e.pattern, "/") && glob.Match(outer.pattern, e.pattern+"/")
}

func (e endpoint) meets(other endpoint) bool {
	if e.method != "" && other.method != "" && e.method != other.method {
		return false
	}
	return patternsMeet(e.pattern, other.pattern) ||
		patternsMeet(e.pattern+"/", other.pattern) ||
		patternsMeet(e.pattern, other.pattern+"/")
}

// patternsMeet reports whether some text fits both patterns. If both have a
// star, only their ends can disagree.
func patternsMeet(a, b string) bool {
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

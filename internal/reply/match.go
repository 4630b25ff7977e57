package reply

import (
	"slices"
	"strings"

	"github.com/sluice/sluice/internal/text/glob"
)

// A Match selects the replies that have one of its Statuses and answer one of
// its Methods, if it lists any, and pass all of its Tests. A request whose
// method is not known may have had any.
type Match struct {
	Statuses []StatusRange
	Methods  []string
	Tests    []Test
}

// A StatusRange includes both ends.
type StatusRange struct{ From, To int }

// A Test passes if a value at its Source fits one of the Patterns, in which "*"
// is any text and letter case does not matter.
type Test struct {
	Source   Source
	Patterns []string
	// Larger and Than, if set, take the place of Patterns. They are two words in
	// the value, and the number after the first must exceed that after the second.
	Larger, Than string
}

// mayMatch reports whether resp passes every part of m that does not look in the body.
func (m *Match) mayMatch(resp *Response) bool {
	hasStatus := func(s StatusRange) bool { return s.contains(resp.Status) }
	if len(m.Statuses) > 0 && !slices.ContainsFunc(m.Statuses, hasStatus) {
		return false
	}
	method := resp.Request.Method
	if method != "" && len(m.Methods) > 0 && !slices.Contains(m.Methods, method) {
		return false
	}
	return !slices.ContainsFunc(m.Tests, func(t Test) bool { return !inBody(t.Source) && t.fails(resp) })
}

func (s StatusRange) contains(status int) bool { return s.From <= status && status <= s.To }

func (m *Match) readsBody() bool {
	return slices.ContainsFunc(m.Tests, func(t Test) bool { return inBody(t.Source) })
}

func (m *Match) matches(resp *Response) bool {
	failsInBody := func(t Test) bool { return inBody(t.Source) && t.fails(resp) }
	return m.mayMatch(resp) && !slices.ContainsFunc(m.Tests, failsInBody)
}

func (t *Test) fails(resp *Response) bool {
	return !slices.ContainsFunc(t.Source.values(resp), t.passes)
}

func (t *Test) passes(value string) bool {
	value = strings.ToLower(strings.TrimSpace(value))
	if t.Larger != "" {
		larger, ok := numberAfter(value, t.Larger)
		than, thanOK := numberAfter(value, t.Than)
		return ok && thanOK && larger > than
	}
	return slices.ContainsFunc(t.Patterns, func(pattern string) bool {
		return glob.Match(strings.ToLower(pattern), value) || sameNumber(pattern, value)
	})
}

// sameNumber lets the pattern "0" fit a count of "0.0".
func sameNumber(a, b string) bool {
	x, ok := parseNumber(a)
	y, alsoOK := parseNumber(b)
	return ok && alsoOK && x == y
}

// numberAfter finds the first mention of word that a number follows.
func numberAfter(text, word string) (n float64, ok bool) {
	for _, rest := range strings.Split(text, strings.ToLower(word))[1:] {
		rest = strings.TrimLeft(rest, " :=")
		afterDigits := strings.TrimLeft(rest, "0123456789,")
		digits := rest[:len(rest)-len(afterDigits)]
		if n, ok := parseNumber(strings.ReplaceAll(digits, ",", "")); ok {
			return n, true
		}
	}
	return 0, false
}

package glob

import (
	"regexp"
	"strings"
	"testing"

	"pgregory.net/rapid"
)

func TestMatchAgreesWithARegularExpression(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		pattern := rapid.StringMatching(`[ab/*]{0,6}`).Draw(t, "pattern")
		peer := regexp.MustCompile("^" + strings.ReplaceAll(pattern, "*", ".*") + "$")
		for _, text := range rapid.SliceOfN(rapid.StringMatching(`[ab/]{0,6}`), 30, 30).Draw(t, "texts") {
			got := Match(pattern, text)
			want := peer.MatchString(text)
			if got != want {
				t.Fatalf("Match(%q, %q) = %t", pattern, text, got)
			}
		}
	})
}

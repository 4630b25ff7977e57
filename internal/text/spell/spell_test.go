package spell

import (
	"slices"
	"strings"
	"testing"
)

func TestNearest(t *testing.T) {
	known := []string{"url", "limits", "retry", "timeout", "path", "auth"}
	for word, want := range map[string]string{
		"limit": "limits", "TIMEOUT": "timeout", "paht": "path", "retry_policy": "retry", "uri": "url", "base_url": "url", "authentication": "auth",
	} {
		if got := Nearest(word, known); got != want {
			t.Errorf("Nearest(%q) = %q, want %q", word, got, want)
		}
	}
	if got := Nearest("x", nil); got != "" {
		t.Errorf("with nothing known, got %q", got)
	}
}

func TestOneTypo(t *testing.T) {
	for word, want := range map[string]bool{"methd": true, "mehtod": true, "methods": true, "method": false, "meth": false} {
		if got := OneTypo(word, "method"); got != want {
			t.Errorf("OneTypo(%q) = %v", word, got)
		}
	}
}

func TestNearestIgnoresSeparators(t *testing.T) {
	for _, word := range []string{"requestsperunit", "requestsPerUnit", "requests-per-unit"} {
		if got := Nearest(word, []string{"unit", "requests_per_unit"}); got != "requests_per_unit" {
			t.Errorf("%s: got %s", word, got)
		}
	}
}

func TestFarWordsAreNotSuggested(t *testing.T) {
	known := []string{"path", "api", "key", "id", "cost", "body", "timeout"}
	for _, word := range []string{"custom_id", "rate", "capital", "monkey", "x", "", "colour", strings.Repeat("z", 1000)} {
		if got := Nearest(word, known); got != "" {
			t.Errorf("Nearest(%.20q) = %q", word, got)
		}
	}
}

func TestHint(t *testing.T) {
	for _, tt := range []struct {
		word  string
		known []string
		want  string
	}{
		{"retries", []string{"url", "retry"}, `did you mean "retry"?`},
		{"max_timeout", []string{"url", "timeout"}, `did you mean "timeout"?`},
		{"colour", []string{"url", "retry"}, "choose from url, retry"},
		{"colour", nil, "there are none"},
		{"colour", slices.Repeat([]string{"a"}, maxListed+7), "choose from " + strings.Repeat("a, ", maxListed-1) + "a and 7 more"},
	} {
		if got := Hint(tt.word, tt.known); got != tt.want {
			t.Errorf("Hint(%q) = %s, want %s", tt.word, got, tt.want)
		}
	}
}

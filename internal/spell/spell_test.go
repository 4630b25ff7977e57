package spell

import "testing"

func TestNearest(t *testing.T) {
	known := []string{"url", "limits", "retry", "timeout", "path", "auth"}
	for word, want := range map[string]string{
		"limit": "limits", "TIMEOUT": "timeout", "paht": "path", "retry_policy": "retry", "uri": "url", "authentication": "auth",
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

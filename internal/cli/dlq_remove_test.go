package cli

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"path"
	"strings"
	"testing"
)

func TestAPurgeThatAsksNothingDeletesNothing(t *testing.T) {
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if path.Base(r.URL.Path) != "letters" {
			t.Errorf("the command asked for %s", r.URL.Path)
		}
		fmt.Fprint(w, `{"letters": [], "partial": true}`) // another reader has them just now
	}))
	defer server.Close()

	got := execute(t, "", "dlq", "purge", "--server", server.URL).exits(0).out
	if !strings.Contains(got, "Purged 0 jobs.") || !strings.Contains(got, partialDLQMessage) {
		t.Errorf("printed %q", got)
	}
}

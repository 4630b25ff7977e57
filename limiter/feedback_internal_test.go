package limiter

import (
	"strconv"
	"testing"
	"time"

	"github.com/sluice/sluice/internal/reply"
)

func TestOnlyScopesThatMatterAreKept(t *testing.T) {
	var h heeded
	call := func(path string, pause time.Duration) bool {
		in := scopesOf("host", "key", path)
		n, ok := h.begin(in)
		if ok {
			h.end(in, n, reply.Verdict{Scope: reply.Endpoint}, pause)
		}
		return ok
	}
	call("/paused", time.Hour)
	for i := range 1000 {
		call("/"+strconv.Itoa(i), 0)
	}
	if went := call("/paused", 0); went || len(h.standings) > 20 {
		t.Errorf("%d scopes are kept; a call to the paused path went: %t", len(h.standings), went)
	}
}

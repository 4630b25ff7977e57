package limiter

import (
	"strconv"
	"testing"
	"time"

	"github.com/sluice/sluice/internal/reply"
)

func TestOnlyScopesThatMatterAreKept(t *testing.T) {
	var f feedback
	call := func(path string, pause time.Duration) bool {
		in := scopesOf("host", "key", path)
		n, ok := f.begin(in)
		if ok {
			f.end(in, n, reply.Verdict{Scope: reply.Endpoint}, pause)
		}
		return ok
	}
	call("/paused", time.Hour)
	for i := range 1000 {
		call("/"+strconv.Itoa(i), 0)
	}
	if went := call("/paused", 0); went || len(f.states) > 20 {
		t.Errorf("%d scopes are kept; a call to the paused path went: %t", len(f.states), went)
	}
}

package cli

import (
	"fmt"
	"strings"
	"testing"

	"github.com/sluice/sluice/internal/admin"
)

func TestTheDeepestJobThatIsAcceptedCanBeReadBackAndRedriven(t *testing.T) {
	t.Parallel()
	const deepest = 9900
	nested := func(depth int) string {
		return `{"a":` + strings.Repeat("[", depth-1) + strings.Repeat("]", depth-1) + "}"
	}
	s := newSite(t)
	d := s.serve()
	s.flags = []string{"--server", d.url}
	for i, field := range []string{"body", "metadata"} {
		deepJob := func(depth int) string {
			return fmt.Sprintf(`{"id": %q, "path": "/broken", %q: %s}`, field, field, nested(depth))
		}
		holdsAll(t, d.answers(400, "POST", "/v1/jobs", deepJob(deepest+1)), field+": nests more than")
		d.answers(202, "POST", "/v1/jobs", "["+deepJob(deepest)+"]")
		s.await("it is dead", func(status admin.Status) bool { return status.Dead == i+1 })
		s.do("get --json " + field).exits(0)
		s.prints("dlq list", field)
		for _, show := range []string{"dlq show ", "dlq show --json "} {
			if out := s.do(show + field).exits(0).out; !strings.Contains(out, nested(deepest)) {
				t.Errorf("%s%s printed %d bytes, without the JSON as it was sent", show, field, len(out))
			}
		}
	}
	s.mended.Store(true)
	s.prints("dlq redrive", "Redrove 2 jobs")
	for _, id := range []string{"body", "metadata"} {
		until(t, id+" has succeeded", func() bool { return strings.Contains(s.do("get "+id).out, "succeeded") })
	}
}

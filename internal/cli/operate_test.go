package cli

import (
	"encoding/json"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/sluice/sluice/internal/admin"
	"github.com/sluice/sluice/internal/cli/strictapi"
	"github.com/sluice/sluice/internal/job"
)

// A site is a Sluice at work, and the flags that name it. Its API refuses paths
// that end in /broken until it is mended.
type site struct {
	*project
	flags  []string
	submit func(jobs string)
	mended atomic.Bool
}

const siteLimits = "limits: [100/hour, 5000/day], concurrency: 3"

func newSite(t *testing.T) *site {
	s := &site{}
	s.project = newProject(t, answering(func(w http.ResponseWriter, r *http.Request) {
		if strings.HasSuffix(r.URL.Path, "/broken") && !s.mended.Load() {
			http.Error(w, "no such shelf", http.StatusNotFound)
		}
	}), siteLimits)
	return s
}

func servedSite(t *testing.T) *site {
	s := newSite(t)
	d := s.serve()
	s.flags = []string{"--server", d.url}
	s.submit = func(jobs string) { d.answers(202, "POST", "/v1/jobs", jobs) }
	return s
}

// answer runs a command with text on its standard input.
func (s *site) answer(text, command string) ending {
	return execute(s.t, text, append(strings.Fields(command), s.flags...)...)
}

func (s *site) do(command string) ending { return s.answer("", command) }

// prints checks that a command succeeds and prints each of the texts, however they are aligned.
func (s *site) prints(command string, texts ...string) {
	s.t.Helper()
	holdsAll(s.t, strings.Join(strings.Fields(s.do(command).exits(0).out), " "), texts...)
}

func decoded[T any](e ending) (v T) {
	e.t.Helper()
	if err := json.Unmarshal([]byte(e.exits(0).out), &v); err != nil {
		e.t.Fatalf("%v: %s", err, e.out)
	}
	return v
}

func (s *site) await(what string, holds func(admin.Status) bool) {
	s.t.Helper()
	until(s.t, what, func() bool { return holds(decoded[admin.Status](s.do("status --json"))) })
}

func (s *site) awaitBacklog(n int) {
	s.t.Helper()
	s.await("the backlog is as expected", func(st admin.Status) bool { return st.APIs[0].Backlog == n && st.Queue == 0 })
}

func (s *site) awaitDead(n int) {
	s.t.Helper()
	s.await("the DLQ is as expected", func(st admin.Status) bool { return st.Dead == n && st.Queue == 0 })
}

func (s *site) managesABacklog() {
	s.prints("status", "books (none) 0 of 100/hour, 0 of 5000/day 0 of 3 0 - ok", "DLQ: 0 dead jobs")
	s.prints("pause", "Paused books.")
	s.submit(`[{"id": "a1", "key": "a", "path": "/1"}, {"id": "a2", "key": "a", "path": "/2"}, {"id": "a3", "key": "a", "path": "/3"},
		{"id": "a4", "key": "a", "path": "/4"}, {"id": "a5", "key": "a", "path": "/5"}, {"id": "b1", "key": "b", "path": "/6"},
		{"id": "b2", "key": "b", "path": "/7"}, {"id": "b3", "key": "b", "path": "/8", "not_before": "2100-01-01T00:00:00Z"}]`)
	s.awaitBacklog(7)
	s.prints("status", "0 of 3 5 - paused by an operator", "2 + 1 scheduled", "(all keys) - 7 + 1 scheduled")
	s.prints("get a1 --key a", "State queued", "Waiting for an operator to resume it")
	s.do("get a1").exits(1, "--key")
	s.do("resume --key a").exits(1, "all of books is paused")
	s.do("pause boks").exits(2, "books")

	s.prints("cancel a5 --key a", "Cancelled a5.")
	s.do("cancel").exits(2, "--all")
	s.answer("n\n", "cancel --key b").exits(1, `Cancel 3 queued jobs of key "b" of books?`, "--yes")
	s.do("cancel --key b").exits(1, "nothing was changed")
	s.awaitBacklog(6)
	holdsAll(s.t, s.answer("y\n", "cancel --key b").exits(0).out, "Cancelled 3 jobs")
	s.awaitBacklog(4)
	s.prints("get b3 --key b", "State cancelled")
	s.called(0)

	s.do("limit set 2/fortnight").exits(2, "fortnight")
	s.prints("limit set 2/hour --key a", "a 2/hour, 5000/day, 3 at once overridden; configured: 100/hour")
	s.prints("resume", "Resumed books.")
	s.await("two calls are made", func(st admin.Status) bool {
		k := st.APIs[0].Keys[0]
		return k.Limits[0].Used == 2 && k.InFlight == 0 && k.Backlog == 2 && st.Queue == 0
	})
	s.prints("status", "2 of 2/hour, 2 of 5000/day (overridden)", "waiting for the limit of 2/hour until")
	s.prints("get a4 --key a", "Waiting for the limit of 2/hour")
	if plan := decoded[admin.Plan](s.do("plan --jobs 3 --key a --json")); plan.Ahead != 2 || int(plan.Seconds/3600+0.5) != 3 {
		s.t.Errorf("3 jobs behind 2, with this hour's 2 spent: got %+v", plan)
	}
	s.do("cancel a1 --key a").exits(1, "succeeded")
	s.called(2)

	s.prints("limit show", "(each key) 100/hour, 5000/day, 3 at once configured", "a 2/hour")
	s.prints("limit clear --key a", "a 100/hour, 5000/day, 3 at once configured")
	until(s.t, "the rest are called", func() bool {
		return decoded[job.Result](s.do("get a3 --key a --json")).State == job.Succeeded && decoded[job.Result](s.do("get a4 --key a --json")).State == job.Succeeded
	})
	s.prints("status", "a 4 of 100/hour, 4 of 5000/day 0 of 3 0 - ok")
	s.called(4)
}

func (s *site) managesTheDead() {
	s.prints("dlq list", "No dead jobs.")
	s.submit(`[{"id": "d1", "path": "/broken", "body": {"total": 12.50}}, {"id": "d2", "key": "k", "path": "/broken"},
		{"id": "d3", "path": "/late", "expires_at": "2001-01-01T00:00:00Z"}]`)
	s.awaitDead(3)
	s.prints("dlq list", "d1 books -", "POST /broken rejected", "d2 books k", "GET /late expired")
	if list := decoded[admin.DeadLetters](s.do("dlq list --reason REJECTED --json")); len(list.DeadLetters) != 2 || list.Partial {
		s.t.Errorf("the listing before took dead letters away, or the filter is wrong: %+v", list)
	}
	s.prints("dlq show d1", "Code rejected", "Status 404", "no such shelf", `"total": 12.50`)
	s.prints("get d1", "State dead", "Reason rejected:", "dlq redrive")
	s.do("dlq redrive d9").exits(1, "the DLQ has no d9")

	s.mended.Store(true)
	s.prints("dlq redrive d1", "Redrove 1 job.")
	if r := decoded[job.Result](s.do("get d1 --json")); r.State == job.Dead {
		s.t.Errorf("just after the redrive: %+v", r)
	}
	s.do("dlq purge").exits(1, "Delete 2 dead jobs for good?", "nothing was changed")
	holdsAll(s.t, s.answer("yes\n", "dlq purge --reason expired").exits(0).out, "Purged 1 job.")
	s.prints("dlq redrive", "Redrove 1 job.")
	s.awaitDead(0)
	for _, which := range []string{"d1", "d2 --key k"} {
		s.prints("get "+which, "State succeeded Attempts 1")
	}
	s.prints("get d3", "State dead")
}

func TestOperatingAServer(t *testing.T) {
	t.Parallel()
	servedSite(t).managesABacklog()
}

func TestAServersDeadJobs(t *testing.T) {
	t.Parallel()
	servedSite(t).managesTheDead()
}

func TestPausesAndOverridesOutlastARestart(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	d := s.serve()
	s.flags = []string{"--server", strings.TrimPrefix(d.url, "http://")}
	s.prints("pause --key a")
	s.prints("limit set --shared 7/minute")
	d.stop().exits(0)
	s.do("status").exits(1, "is 'sluice serve' running")
	s.flags = []string{"--server", s.serve().url + "/"}
	s.prints("status", "paused by an operator", "(all keys) 0 of 7/minute (overridden)")
}

func TestStatusWatchesAndServesThePage(t *testing.T) {
	t.Parallel()
	s := servedSite(t)
	watching := startDaemon(t, append([]string{"status", "--watch", "--json"}, s.flags...)...)
	holdsAll(t, watching.first, `"limit":"100/hour"`)
	watching.stop().exits(0)

	web := startDaemon(t, append([]string{"status", "--web"}, s.flags...)...)
	address, token, _ := strings.Cut(web.url, "/#token=")
	web.url = address
	holdsAll(t, web.answers(200, "GET", "/", ""), "<title>Sluice</title>")
	web.answers(401, "POST", "/v1/admin/pause", "{}")
	web.answers(200, "POST", "/v1/admin/pause", "{}", "Authorization", "Bearer "+token)
	s.prints("status", "paused by an operator")
	web.stop().exits(0)
}

func TestOperatorsMistakesSayWhatToDo(t *testing.T) {
	t.Parallel()
	other := httptest.NewServer(http.NotFoundHandler())
	defer other.Close()
	execute(t, "", "status").exits(2, "--server URL", "--stack NAME")
	execute(t, "", "status", "--server", "ftp://127.0.0.1").exits(2, "http://")
	execute(t, "", "status", "--server", other.URL).exits(1, "404", "the address that 'sluice serve' prints")
	execute(t, "", "dlq", "redrve", "--server", other.URL).exits(2, "list, show, redrive, purge")
	execute(t, "", "limit", "30/minute").exits(2, "set, show, clear")
	execute(t, "", "completion", "tcsh").exits(2, "bash, fish, powershell, zsh")
	holdsAll(t, execute(t, "", "completion", "bash").exits(0).out, "__start_sluice")
	for _, flag := range []string{"--api", "--reason"} {
		execute(t, "", "dlq", "purge", "--yes", "--server", other.URL, flag, "").exits(2, flag+" is empty")
	}
}

func TestAMistypedFilterDoesNotPassForAnEmptyDLQ(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	d := s.serve()
	d.answers(200, "POST", "/v1/calls", `{"id": "gone", "path": "/broken"}`)
	for _, verb := range []string{"list", "redrive", "purge"} {
		execute(t, "", "dlq", verb, "--server", d.url, "--api", "boks").exits(2, `did you mean "books"`)
	}
	holdsAll(t, execute(t, "", "dlq", "list", "--server", d.url, "--reason", "rejcted").exits(0).out, "No dead job matches.")

	// An API that has left the configuration still has its dead letters.
	d.stop().exits(0)
	s.write("sluice.yaml", "apis: {other: {url: 'http://127.0.0.1', limits: [1/hour]}}")
	holdsAll(t, execute(t, "", "dlq", "purge", "--yes", "--server", s.serve().url, "--api", "books").exits(0).out, "Purged 1 job.")
}

func TestTextFromOutsideCannotCommandTheTerminal(t *testing.T) {
	if got := blankControls("a\x1b[2J\tb\r\nc\u202ed\u009b é"); got != "a [2J b  c d  é" {
		t.Errorf("got %q", got)
	}
}

func TestPlanNeedsOnlyTheConfiguration(t *testing.T) {
	t.Parallel()
	p := newProject(t, strictapi.Options{}, "limits: [60/minute, 5000/day], concurrency: 3")
	holdsAll(t, p.sluice("plan", "--jobs", "9000").exits(0).out, "(in 1d1h)", "the limit of 5000/day", "DynamoDB write units", "about $0.0")
	holdsAll(t, p.sluice("plan", "--jobs", "900", "--latency", "8s").exits(0).out, "(in 40m5s)", "the limit of 3 at once")
	p.sluice("plan").exits(2, "jobs")
	p.sluice("plan", "--jobs", "0").exits(2, "--jobs")
	p.called(0)
}

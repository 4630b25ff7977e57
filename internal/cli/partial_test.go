package cli

import (
	"encoding/json"
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/sluice/sluice/internal/admin"
	"github.com/sluice/sluice/internal/cli/strictapi"
)

func TestAPartIsNeverPrintedAsTheWhole(t *testing.T) {
	outlook := admin.Outlook{Backlog: 900, Partial: true, Scheduled: 7, ScheduledPartial: true}
	answers := map[string]any{
		"status":  admin.Status{APIs: []admin.APIStatus{{Name: "books", Keys: []admin.KeyStatus{{Outlook: outlook}}}}},
		"letters": admin.DeadLetters{Partial: true},
		"redrive": admin.Removed{Partial: true},
		"purge":   admin.Removed{Partial: true},
	}
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		_ = json.NewEncoder(w).Encode(answers[strings.TrimPrefix(r.URL.Path, "/v1/admin/")])
	}))
	defer server.Close()
	s := &site{project: &project{t: t}, flags: []string{"--server", server.URL}}
	s.prints("status", "at least 900 + at least 7 scheduled")
	s.prints("dlq list --reason 404", "Only a part of the DLQ")
	s.prints("dlq redrive --reason 404", "Only a part of the DLQ")
	for _, command := range []string{"dlq show a", "dlq redrive a", "dlq purge --yes a"} {
		s.do(command).exits(1, "may still be dead")
	}
}

func TestTheMetricsSayWhichGaugesLeaveKeysOut(t *testing.T) {
	t.Parallel()
	d := newProject(t, strictapi.Options{}, "limits: [{rate: 1/day, scope: api}]").serve()
	var jobs []string
	for i := range 150 {
		jobs = append(jobs, fmt.Sprintf(`{"key": "key%d", "path": "/"}`, i))
	}
	d.answers(202, "POST", "/v1/jobs", "["+strings.Join(jobs, ",")+"]")
	until(t, "the jobs are in line", func() bool {
		return strings.Contains(d.answers(200, "GET", "/metrics", ""), `sluice_backlog_jobs{api="books"} 149`)
	})
	holdsAll(t, d.answers(200, "GET", "/metrics", ""),
		`sluice_gauges_partial{api="books",gauge="sluice_backlog_jobs"} 0`, `sluice_gauges_partial{api="books",gauge="sluice_quota_used_ratio"} 1`)
}

func TestServeKeepsSpendingWhenALimitMovesToAllKeys(t *testing.T) {
	t.Parallel()
	p := newProject(t, strictapi.Options{}, "limits: [3/day]")
	d := p.serve()
	for _, key := range []string{"a", "a", "b"} {
		d.answers(200, "POST", "/v1/calls?key="+key, `{"path": "/"}`)
	}
	d.stop()
	p.configure("limits: [{rate: 4/day, scope: api}]")
	d = p.serve()
	d.answers(200, "POST", "/v1/calls?key=c", `{"path": "/"}`)
	d.answers(202, "POST", "/v1/calls?key=c", `{"path": "/"}`)
	p.called(4)
}

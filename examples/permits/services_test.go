//go:build services

package permits

import (
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/sluice/sluice/internal/cli/strictapi"
	"github.com/sluice/sluice/internal/stack/intake"
	"github.com/sluice/sluice/internal/testkit/apitest"
)

// The margin covers an interpreter's first connection on a busy machine.
const config = "apis:\n  books: {url: 'https://books.test', limits: [3/2s], concurrency: 1, margin: 2s}\n"

func TestTheExamplesKeepToTheLimitAndObeyAThrottle(t *testing.T) {
	for program, script := range map[string]string{"python3": "demo.py", "node": "demo.mjs"} {
		for _, how := range []string{"http", "invoke"} {
			t.Run(program+" "+how, func(t *testing.T) {
				t.Parallel()
				var calls atomic.Int32
				site := apitest.New(t, apitest.Options{Config: config, Provider: strictapi.Options{
					Limits: []strictapi.Limit{{Calls: 3, Per: 2 * time.Second}},
					Answer: http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
						if calls.Add(1) == 1 {
							w.Header().Set("Retry-After", "2")
							w.WriteHeader(http.StatusTooManyRequests)
						}
					}),
				}})
				sluice := site.Listen()
				provider := httptest.NewServer(site.Provider)
				defer provider.Close()
				if how == "invoke" {
					sluice = lambdaEndpoint(t, intake.New(site.Engine, site, intake.Options{}))
				}
				demo := exec.CommandContext(t.Context(), program, script, how, sluice, provider.URL, "5")
				demo.Env = append(os.Environ(), "PYTHONDONTWRITEBYTECODE=1", "no_proxy=127.0.0.1")
				if out, err := demo.CombinedOutput(); err != nil || string(out) != strings.Repeat("200\n", 5) {
					t.Fatalf("%v\n%s", err, out)
				}
				report := site.Provider.Report()
				if pause := report.Calls[1].At.Sub(report.Calls[0].At); report.Refused > 0 || len(report.Calls) != 6 || pause < 2*time.Second {
					t.Errorf("%d calls, %d over the limit, and a pause of %s", len(report.Calls), report.Refused, pause)
				}
			})
		}
	}
}

func lambdaEndpoint(t *testing.T, producer *intake.Intake) string {
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		payload, _ := io.ReadAll(r.Body)
		answer, err := producer.Invoke(r.Context(), payload)
		if err != nil {
			t.Errorf("%s: %v", payload, err)
		}
		_, _ = w.Write(answer)
	}))
	t.Cleanup(server.Close)
	return server.URL
}

func TestTheExamplesReportEachFailureAsWhatItIs(t *testing.T) {
	for _, command := range [][]string{{"node", "--test", "permits.test.mjs"}, {"python3", "-m", "unittest", "test_permits"}} {
		tests := exec.CommandContext(t.Context(), command[0], command[1:]...)
		tests.Env = append(os.Environ(), "PYTHONDONTWRITEBYTECODE=1", "no_proxy=127.0.0.1")
		if out, err := tests.CombinedOutput(); err != nil {
			t.Errorf("%s: %v\n%s", command[0], err, out)
		}
	}
}

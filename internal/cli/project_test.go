package cli

import (
	"encoding/json"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/sluice/sluice/internal/cli/strictapi"
	"github.com/sluice/sluice/internal/job"
)

// A project is a folder with a configuration for a strict API on loopback.
type project struct {
	t   *testing.T
	dir string
	api *strictapi.API
	url string
}

func newProject(t *testing.T, o strictapi.Options, settings string) *project {
	p := &project{t: t, dir: t.TempDir(), api: strictapi.New(o)}
	server := httptest.NewServer(p.api)
	t.Cleanup(server.Close)
	p.url = server.URL
	p.configure(settings)
	return p
}

func (p *project) configure(settings string) {
	p.write("sluice.yaml", fmt.Sprintf("apis: {books: {url: '%s/v2', %s}}", p.url, settings))
}

func (p *project) write(name, text string) (path string) {
	path = filepath.Join(p.dir, name)
	if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
		p.t.Fatal(err)
	}
	return path
}

// An ending is what a command printed, and its exit code.
type ending struct {
	t           *testing.T
	code        int
	out, errOut string
}

func execute(t *testing.T, stdin string, args ...string) ending {
	var out, errOut strings.Builder
	code := Main(t.Context(), args, strings.NewReader(stdin), &out, &errOut)
	return ending{t, code, out.String(), errOut.String()}
}

// sluice runs a command on the project's configuration.
func (p *project) sluice(command string, args ...string) ending {
	return execute(p.t, "", append([]string{command, "--config", filepath.Join(p.dir, "sluice.yaml")}, args...)...)
}

// exits checks the exit code, and that standard error holds each of the texts.
func (e ending) exits(code int, texts ...string) ending {
	e.t.Helper()
	for _, text := range texts {
		if !strings.Contains(e.errOut, text) {
			e.t.Errorf("standard error lacks %q:\n%s", text, e.errOut)
		}
	}
	if e.code != code {
		e.t.Fatalf("exit code %d, want %d:\n%s%s", e.code, code, e.out, e.errOut)
	}
	return e
}

// results returns the n results that were printed, by id.
func (e ending) results(n int) map[string]job.Result {
	e.t.Helper()
	results := map[string]job.Result{}
	for line := range strings.Lines(e.out) {
		var r job.Result
		if err := json.Unmarshal([]byte(line), &r); err != nil {
			e.t.Fatalf("%v: %s", err, line)
		}
		results[r.ID] = r
	}
	if len(results) != n || strings.Count(e.out, "\n") != n {
		e.t.Fatalf("want %d results, one a line:\n%s", n, e.out)
	}
	return results
}

// called checks the number of calls so far, all within the limits, and returns them.
func (p *project) called(n int) []strictapi.Call {
	p.t.Helper()
	report := p.api.Report()
	if len(report.Calls) != n || report.Refused != 0 {
		p.t.Fatalf("%d calls, %d of them refused; want %d and none", len(report.Calls), report.Refused, n)
	}
	return report.Calls
}

func answering(answer http.HandlerFunc) strictapi.Options { return strictapi.Options{Answer: answer} }

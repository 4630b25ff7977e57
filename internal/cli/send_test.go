package cli

import (
	"bytes"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/sluice/sluice/internal/testkit/apitest"
)

// sendFile runs the command on a file with the given content, always at one path.
func sendFile(t *testing.T, dir, content string, flags ...string) (code int, stdout, stderr string) {
	t.Helper()
	path := filepath.Join(dir, "jobs")
	if err := os.WriteFile(path, []byte(content), 0o600); err != nil {
		t.Fatal(err)
	}
	var out, errOut bytes.Buffer
	code = Main(t.Context(), append([]string{"send", path}, flags...), nil, &out, &errOut)
	return code, out.String(), errOut.String()
}

func TestSendWaitsAndPrintsResults(t *testing.T) {
	t.Setenv("SLUICE_TOKEN", "sesame")
	site := apitest.New(t, apitest.Options{Token: "sesame"}).Run()
	dir := t.TempDir()
	flags := []string{"--server", strings.TrimPrefix(site.Listen(), "http://"), "--wait", "--path", "/status/{code}", "--id", "{name}"}
	code, stdout, stderr := sendFile(t, dir, "\ufeffname;code\r\na/b;200\r\nc;422\r\n", flags...)
	if code != exitFailed || !strings.Contains(stdout, `{"id":"a/b","api":"books","state":"succeeded"`) || !strings.Contains(stderr, "1 dead") {
		t.Errorf("exit %d\n%s%s", code, stdout, stderr)
	}
	code, stdout, stderr = sendFile(t, dir, "name;code\na/b;200\nc;201\n", append(flags, "--retry-dead")...)
	if calls := len(site.Provider.Report().Calls); code != 0 || strings.Count(stdout, "succeeded") != 2 || calls != 3 {
		t.Errorf("exit %d after %d calls\n%s%s", code, calls, stdout, stderr)
	}
}

func TestSendChecksTheWholeFileFirst(t *testing.T) {
	site := apitest.New(t, apitest.Options{Token: "sesame"})
	server := site.Listen()
	good := strings.Repeat(`{"path": "/"}`+"\n", sendJobs+5)
	for last, want := range map[string]string{
		`{"pth": "/"}`:                fmt.Sprintf("jobs:%d: pth: unknown field", sendJobs+6),
		`{"path": "/", "api": "crm"}`: fmt.Sprintf("jobs:%d: api: ", sendJobs+6),
	} {
		if code, _, stderr := sendFile(t, t.TempDir(), good+last, "--server", server, "--token", "sesame"); code != exitUsage || !strings.Contains(stderr, want) {
			t.Errorf("exit %d: %s\nwant %s", code, stderr, want)
		}
	}
	if code, _, stderr := sendFile(t, t.TempDir(), good, "--server", server, "--token", "wrong"); code != exitUsage || !strings.Contains(stderr, "--token") {
		t.Errorf("exit %d: %s", code, stderr)
	}
	if queued := len(site.Drain(site.Engine.Queue)); queued != 0 {
		t.Errorf("%d jobs were queued", queued)
	}
}

func TestAnInterruptedSendMakesNoJobTwice(t *testing.T) {
	site := apitest.New(t, apitest.Options{}).Run()
	dir := t.TempDir()
	var batches atomic.Int32
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.URL.Query().Get("dry_run") == "false" && batches.Add(1) == 2 {
			w.WriteHeader(http.StatusGone)
			return
		}
		site.ServeHTTP(w, r)
	}))
	defer server.Close()
	const jobs = sendJobs + 5
	file := strings.Repeat(`{"path": "/same"}`+"\n", jobs)
	code, stdout, stderr := sendFile(t, dir, file, "--server", server.URL)
	if code != exitFailed || strings.Count(stdout, "\n") != sendJobs || !strings.Contains(stderr, fmt.Sprintf("%d of %d jobs sent", sendJobs, jobs)) {
		t.Errorf("exit %d: %s", code, stderr)
	}
	code, stdout, stderr = sendFile(t, dir, file, "--server", server.URL, "--wait")
	if calls := len(site.Provider.Report().Calls); code != 0 || strings.Count(stdout, "\n") != jobs || calls != jobs {
		t.Errorf("exit %d after %d calls: %s", code, calls, stderr)
	}
}

package main

import (
	"bufio"
	"bytes"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/sluice/sluice/internal/cli/strictapi"
)

// asCommand makes the test binary act as the command, so that it can be killed.
const asCommand = "SLUICE_TEST_AS_COMMAND"

func TestMain(m *testing.M) {
	if os.Getenv(asCommand) != "" {
		main()
	}
	os.Exit(m.Run())
}

// project writes a configuration and n identical jobs without ids.
func project(tb testing.TB, url, settings string, n int) (dir string) {
	dir = tb.TempDir()
	for name, text := range map[string]string{
		"sluice.yaml": fmt.Sprintf("apis: {books: {url: %q, %s}}", url, settings),
		"jobs.jsonl":  strings.Repeat(`{"path": "/invoices", "body": {"total": 12.50}}`+"\n", n),
	} {
		if err := os.WriteFile(filepath.Join(dir, name), []byte(text), 0o600); err != nil {
			tb.Fatal(err)
		}
	}
	return dir
}

func sluice(tb testing.TB, dir string, args ...string) *exec.Cmd {
	self, err := os.Executable()
	if err != nil {
		tb.Fatal(err)
	}
	cmd := exec.CommandContext(tb.Context(), self, args...)
	cmd.Dir = dir
	cmd.Env = append(os.Environ(), asCommand+"=1")
	return cmd
}

// stallingAPI holds its nth call until released, and says when that arrives.
func stallingAPI(t *testing.T, o strictapi.Options, nth int64) (api *strictapi.API, url string, arrived, release chan struct{}) {
	var calls atomic.Int64
	arrived = make(chan struct{})
	release = make(chan struct{})
	o.Answer = http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if calls.Add(1) == nth {
			close(arrived)
			select {
			case <-release:
			case <-r.Context().Done():
			}
		}
		fmt.Fprint(w, "{}")
	})
	api = strictapi.New(o)
	server := httptest.NewServer(api)
	t.Cleanup(server.Close)
	return api, server.URL, arrived, release
}

func callsByKey(api *strictapi.API) map[string]int {
	calls := map[string]int{}
	for _, c := range api.Report().Calls {
		calls[c.Header.Get("Idempotency-Key")]++
	}
	return calls
}

func TestAKilledRunResumesAndWhatWasSpentStaysSpent(t *testing.T) {
	t.Parallel()
	limits := strictapi.Options{Limits: []strictapi.Limit{{Calls: 5, Per: 3 * time.Second}}, Concurrency: 1}
	api, url, arrived, _ := stallingAPI(t, limits, 4)
	dir := project(t, url, "limits: [5/3s], concurrency: 1, timeout: 1s, margin: 1s", 8)

	first := sluice(t, dir, "run", "jobs.jsonl")
	if err := first.Start(); err != nil {
		t.Fatal(err)
	}
	<-arrived
	if err := first.Process.Kill(); err != nil {
		t.Fatal(err)
	}
	_ = first.Wait()

	out, err := sluice(t, dir, "run", "jobs.jsonl").Output()
	if n := bytes.Count(out, []byte(`"state":"succeeded"`)); err != nil || n != 8 {
		t.Fatalf("the second run printed %d successes, want 8: %v\n%s", n, err, out)
	}
	// The call that was cut off is made again, under the same idempotency key.
	report := api.Report()
	keys := callsByKey(api)
	if report.Refused != 0 || len(keys) != 8 || len(report.Calls) < 9 {
		t.Errorf("%d calls under %d keys, %d refused; want at least 9 under 8, none refused", len(report.Calls), len(keys), report.Refused)
	}
}

func TestAnInterruptedRunFinishesItsCallAndASecondRunWaitsForIt(t *testing.T) {
	if runtime.GOOS == "windows" {
		t.Skip("Windows cannot send Ctrl-C to one process")
	}
	t.Parallel()
	api, url, arrived, release := stallingAPI(t, strictapi.Options{Concurrency: 1}, 2)
	dir := project(t, url, "concurrency: 1, timeout: 1m", 5)

	// start returns a function that reads the run's standard error up to some text.
	start := func() (*exec.Cmd, *bytes.Buffer, func(string)) {
		cmd := sluice(t, dir, "run", "jobs.jsonl")
		out := new(bytes.Buffer)
		cmd.Stdout = out
		pipe, err := cmd.StderrPipe()
		if err == nil {
			err = cmd.Start()
		}
		if err != nil {
			t.Fatal(err)
		}
		lines := bufio.NewScanner(pipe)
		return cmd, out, func(text string) {
			for lines.Scan() {
				if strings.Contains(lines.Text(), text) {
					return
				}
			}
			t.Fatalf("the run never said %q", text)
		}
	}
	first, firstOut, firstSays := start()
	<-arrived
	second, secondOut, secondSays := start()
	secondSays("another sluice process is using")

	if err := first.Process.Signal(os.Interrupt); err != nil {
		t.Fatal(err)
	}
	firstSays("Stopping")
	close(release)
	firstSays("3 unfinished; run the same command again")
	_ = first.Wait()
	if first.ProcessState.ExitCode() != 130 || strings.Count(firstOut.String(), "\n") != 2 {
		t.Errorf("the first run exited %d, want 130 after two results:\n%s", first.ProcessState.ExitCode(), firstOut)
	}
	secondSays("5 of 5 jobs succeeded")
	if err := second.Wait(); err != nil || strings.Count(secondOut.String(), "\n") != 5 {
		t.Errorf("the second run: %v, want five results:\n%s", err, secondOut)
	}
	if calls := api.Report().Calls; len(calls) != 5 {
		t.Errorf("%d calls, want 5", len(calls))
	}
}

func TestAClosedPipeCutsOffNoCall(t *testing.T) {
	t.Parallel()
	api, url, _, _ := stallingAPI(t, strictapi.Options{Latency: 20 * time.Millisecond}, 0)
	dir := project(t, url, "concurrency: 3, on_unknown: dead", 20)
	unread, stdout, err := os.Pipe()
	if err != nil {
		t.Fatal(err)
	}
	defer stdout.Close()
	unread.Close()
	first := sluice(t, dir, "run", "jobs.jsonl")
	first.Stdout = stdout
	if err := first.Run(); first.ProcessState.ExitCode() != 1 {
		t.Errorf("the first run ended with %v, want exit status 1", err)
	}
	if err := sluice(t, dir, "run", "jobs.jsonl").Run(); err != nil || len(api.Report().Calls) != 20 {
		t.Errorf("the second run: %v after %d calls in all, want 20", err, len(api.Report().Calls))
	}
}

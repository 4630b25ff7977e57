package cli

import (
	"bufio"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/sluice/sluice/internal/cli/strictapi"
)

// A daemon is a command that runs until it is stopped.
type daemon struct {
	t *testing.T
	// first is the first line that it printed, and url the address in that.
	first, url string
	stop       func() ending
}

func startDaemon(t *testing.T, args ...string) *daemon {
	t.Helper()
	ctx, cancel := context.WithCancel(context.Background())
	printed, out := io.Pipe()
	var errOut strings.Builder
	code := make(chan int, 1)
	go func() {
		defer out.Close()
		code <- Main(ctx, args, strings.NewReader(""), out, &errOut)
	}()
	rest := bufio.NewReader(printed)
	d := &daemon{t: t, stop: sync.OnceValue(func() ending {
		cancel()
		more, _ := io.ReadAll(rest)
		return ending{t, <-code, string(more), errOut.String()}
	})}
	t.Cleanup(func() { d.stop() })
	var err error
	d.first, err = rest.ReadString('\n')
	if err != nil {
		t.Fatalf("%v printed nothing: %s", args, d.stop().errOut)
	}
	d.url = regexp.MustCompile(`http://\S+`).FindString(d.first)
	return d
}

func (p *project) serve(flags ...string) *daemon {
	return startDaemon(p.t, append([]string{"serve", "--config", filepath.Join(p.dir, "sluice.yaml"), "--listen", "127.0.0.1:0"}, flags...)...)
}

// request makes a request, whose headers come as names and values, and returns the answer.
func (d *daemon) request(method, path, body string, headers ...string) (int, string) {
	request, err := http.NewRequest(method, d.url+path, strings.NewReader(body))
	if err != nil {
		d.t.Error(err)
		return 0, ""
	}
	for ; len(headers) > 0; headers = headers[2:] {
		request.Header.Set(headers[0], headers[1])
	}
	request.Close = true
	response, err := http.DefaultClient.Do(request)
	if err != nil {
		return 0, err.Error()
	}
	defer response.Body.Close()
	text, _ := io.ReadAll(response.Body)
	return response.StatusCode, string(text)
}

func (d *daemon) answers(status int, method, path, body string, headers ...string) string {
	d.t.Helper()
	got, text := d.request(method, path, body, headers...)
	if got != status {
		d.t.Fatalf("%s %s: got %d %s, want %d", method, path, got, text, status)
	}
	return text
}

// until waits for something that happens in another goroutine or process.
func until(t *testing.T, what string, holds func() bool) {
	t.Helper()
	giveUp := time.After(90 * time.Second)
	for again := time.Tick(20 * time.Millisecond); !holds(); {
		select {
		case <-again:
		case <-giveUp:
			t.Fatal("gave up waiting until " + what)
		}
	}
}

func holdsAll(t *testing.T, text string, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if !strings.Contains(text, part) {
			t.Errorf("%q is missing from:\n%s", part, text)
		}
	}
}

func TestServeEndsItsCallsBeforeItStopsAndGoesOnAtTheNextStart(t *testing.T) {
	t.Parallel()
	arrived := make(chan struct{}, 2)
	release := make(chan struct{})
	p := newProject(t, answering(func(http.ResponseWriter, *http.Request) {
		arrived <- struct{}{}
		<-release
	}), "concurrency: 1")
	d := p.serve()
	d.answers(202, "POST", "/v1/jobs", `[{"id": "first", "path": "/a"}, {"id": "second", "path": "/b"}]`)
	<-arrived
	go d.stop()
	until(t, "the server stops listening", func() bool {
		status, _ := d.request("GET", "/healthz", "")
		return status == 0
	})
	close(release)
	calls := 0
	for line := range strings.Lines(d.stop().exits(0).errOut) {
		var entry struct{ Msg, ID string }
		if err := json.Unmarshal([]byte(line), &entry); err != nil {
			t.Errorf("a log line is not JSON: %s", line)
		} else if entry.Msg == "call" && entry.ID == "first" {
			calls++
		}
	}
	p.called(1)
	if calls != 1 {
		t.Errorf("%d log lines for the one call", calls)
	}

	d = p.serve()
	holdsAll(t, d.answers(200, "GET", "/v1/jobs/first", ""), `"succeeded"`)
	until(t, "the second job succeeds", func() bool { return strings.Contains(d.answers(200, "GET", "/v1/jobs/second", ""), `"succeeded"`) })
	p.called(2)
}

func TestServeNeedsATokenOffLoopbackAndThenEverywhere(t *testing.T) {
	p := newProject(t, strictapi.Options{}, "limits: [60/minute]")
	t.Setenv("SLUICE_TOKEN", "")
	for _, address := range []string{":0", "0.0.0.0:0", "[::]:0"} {
		p.sluice("serve", "--listen", address).exits(2, "SLUICE_TOKEN")
	}
	p.sluice("serve", "--listen", "8080").exits(2, "HOST:PORT")

	t.Setenv("SLUICE_TOKEN", "sesame\n")
	d := p.serve()
	d.answers(401, "POST", "/v1/jobs", `{"path": "/a"}`)
	d.answers(202, "POST", "/v1/jobs", `{"path": "/a"}`, "Authorization", "Bearer sesame")
	execute(t, "", "status", "--server", d.url).exits(0)
	execute(t, "", "status", "--server", d.url, "--token", "other").exits(1, "--token")
	if log := d.stop().exits(0).errOut; strings.Contains(log, "sesame") {
		t.Errorf("the token is in the log: %s", log)
	}
}

func rulesFor(perHour int) string {
	return fmt.Sprintf("domain: web\ndescriptors: [{key: user, rate_limit: {unit: hour, requests_per_unit: %d}}]", perHour)
}

func TestServeWithOnlyRulesNeedsNoFolderAndReloadsThem(t *testing.T) {
	p := &project{t: t, dir: t.TempDir()}
	t.Chdir(p.dir)
	p.write("rules.yaml", rulesFor(2))
	first := startDaemon(t, "serve", "--rules", "rules.yaml", "--listen", "127.0.0.1:0")
	p.write("sluice.yaml", "apis: {}")
	second := startDaemon(t, "serve", "--rules", "rules.yaml", "--listen", "127.0.0.1:0")
	const check = "/v1/check?domain=web&user=ann"
	for _, status := range []int{200, 200, 429} {
		first.answers(status, "GET", check, "")
	}
	second.answers(200, "GET", check, "")
	holdsAll(t, first.answers(404, "POST", "/v1/jobs", "{}"), "no apis")
	holdsAll(t, first.answers(200, "GET", "/metrics", ""), `sluice_rule_decisions_total{decision="refused",rule="web.user"} 1`)

	p.write("rules.yaml", rulesFor(3))
	until(t, "the raised limit admits one more", func() bool {
		status, _ := first.request("GET", check, "")
		return status == 200
	})
	first.answers(429, "GET", check, "")
	if _, err := os.Stat(".sluice"); err == nil {
		t.Error("a data folder was made")
	}

	execute(t, "", "serve", "--rules", "rules.yaml", "--config", "missing.yaml").exits(2, "missing.yaml")
	p.write("sluice.yaml", "books: {url: 'http://127.0.0.1'}")
	execute(t, "", "serve", "--rules", "rules.yaml").exits(2, "sluice.yaml")
}

func TestRulesLimitSendersButNotOperators(t *testing.T) {
	t.Parallel()
	p := newProject(t, strictapi.Options{}, "limits: [60/minute]")
	d := p.serve("--rules", p.write("rules.yaml", "domain: sluice\ndescriptors: [{key: sender, rate_limit: {unit: hour, requests_per_unit: 1}}]"))
	d.answers(202, "POST", "/v1/jobs", `{"path": "/a"}`)
	d.answers(429, "POST", "/v1/jobs", `{"path": "/a"}`)
	execute(t, "", "pause", "--server", d.url).exits(0)
}

func TestTheDashboardAndTheManualUseTheMetricsThatThereAre(t *testing.T) {
	t.Parallel()
	p := newProject(t, strictapi.Options{}, "limits: [1/hour]")
	d := p.serve("--rules", p.write("rules.yaml", rulesFor(1)))
	d.answers(200, "POST", "/v1/calls", `{"key": "tenant-7", "path": "/a"}`)
	d.answers(202, "POST", "/v1/jobs", `{"key": "tenant-7", "path": "/b"}`)
	var scrape string
	// A scrape is no snapshot: it may read the counters before the job is refused, and the gauges after.
	until(t, "the second job is parked, and its wait counted", func() bool {
		scrape = d.answers(200, "GET", "/metrics", "")
		return strings.Contains(scrape, `sluice_backlog_jobs{api="books"} 1`) && strings.Contains(scrape, "sluice_queue_messages 0") &&
			!strings.Contains(scrape, `cause="limit"} 0`)
	})
	holdsAll(t, scrape, `sluice_calls_total{api="books",outcome="ok"} 1`, `sluice_jobs_finished_total{api="books",state="succeeded"} 1`,
		`sluice_quota_used_ratio{api="books",limit="1/hour",scope="key"} 1`, `sluice_backlog_finish_seconds{api="books"} 3`, "sluice_store_up 1")
	if strings.Contains(scrape, "tenant-7") {
		t.Errorf("a key is a label:\n%s", scrape)
	}

	read := func(path string) []byte {
		text, err := os.ReadFile(filepath.Join("..", "..", path))
		if err != nil {
			t.Fatal(err)
		}
		return text
	}
	var dashboard struct {
		Panels []struct {
			Targets []struct{ Expr, LegendFormat string }
		}
	}
	board := read("examples/grafana/sluice.json")
	manual := read("docs/operations.md")
	if err := json.Unmarshal(board, &dashboard); err != nil {
		t.Fatal(err)
	}
	names := regexp.MustCompile(`sluice_\w+`)
	for _, panel := range dashboard.Panels {
		for _, target := range panel.Targets {
			checkQuery(t, scrape, names.FindString(target.Expr), target.Expr+target.LegendFormat)
		}
	}
	for _, name := range names.FindAllString(string(manual), -1) {
		holdsAll(t, scrape, "# TYPE "+name+" ")
	}
	for _, family := range regexp.MustCompile(`# TYPE (sluice_\w+)`).FindAllStringSubmatch(scrape, -1) {
		holdsAll(t, string(board), family[1])
		holdsAll(t, string(manual), "`"+family[1]+"`")
	}
}

// checkQuery checks that a metric has the labels, and values, by which a query selects or groups.
func checkQuery(t *testing.T, scrape, name, query string) {
	t.Helper()
	series := strings.Join(regexp.MustCompile(`(?m)^`+name+`[{ ].*`).FindAllString(scrape, -1), "\n")
	if name == "" || series == "" {
		t.Errorf("no series for %s", query)
	}
	for _, m := range regexp.MustCompile(`by \(([^)]+)\)|\{\{(\w+)\}\}|(\w+)=~|(\w+="[^"]*")`).FindAllStringSubmatch(query, -1) {
		for label := range strings.SplitSeq(m[1]+m[2]+m[3], ", ") {
			holdsAll(t, series, strings.TrimPrefix(label+`="`, `="`), m[4])
		}
	}
}

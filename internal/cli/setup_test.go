package cli

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/tidwall/gjson"

	"github.com/sluice/sluice/internal/cli/strictapi"
	"github.com/sluice/sluice/internal/config"
)

func TestDemoShowsWhatItsAPICounted(t *testing.T) {
	t.Parallel()
	execute(t, "", "demo").exits(0, "most in any 3s", "refused with 429         0").results(demoJobs)
}

func TestInitWritesWhatCheckAcceptsAndOverwritesNothing(t *testing.T) {
	for _, preset := range append(config.Presets(), "") {
		path := filepath.Join(t.TempDir(), "sluice.yaml")
		execute(t, "", "check", "--config", path).exits(2, "sluice init")
		execute(t, "", "init", "--config", path, "--preset", preset).exits(0)
		execute(t, "", "check", "--config", path).exits(0)
		execute(t, "", "init", "--config", path).exits(2, "--force")
	}
	execute(t, "", "init", "--config", filepath.Join(t.TempDir(), "x"), "--preset", "xeroo").exits(2, "xero")
}

func TestInitWritesAStackAndKeepsTheUsersFiles(t *testing.T) {
	p := newProject(t, strictapi.Options{}, roomy)
	settings := p.write("samconfig.toml", "# mine")
	p.sluice("init", "--sam").exits(0)
	stale := p.write("sluice-src/stale.go", "")
	p.sluice("init", "--sam").exits(2, "template.yaml", "--force")
	p.sluice("init", "--sam", "--force").exits(0)

	for _, name := range []string{"template.yaml", "Makefile", "sluice-src/go.mod", "sluice-src/functions/consumer/main.go"} {
		if !exists(filepath.Join(p.dir, name)) {
			t.Errorf("%s was not written", name)
		}
	}
	if kept, _ := os.ReadFile(settings); string(kept) != "# mine" || exists(stale) || !strings.Contains(p.sluice("check").out, "1000/second") {
		t.Error("--force must renew the source and leave sluice.yaml and samconfig.toml alone")
	}
}

func TestInitWritesAnAPIDestinationAndNamesWhatItCannotEnforce(t *testing.T) {
	p := newProject(t, strictapi.Options{}, roomy)
	p.write("sluice.yaml", `apis: {books: {url: "https://api.example.com", limits: [60/minute, 5000/day], concurrency: 3, auth: {bearer: "${env:TOKEN}"}}}`)
	out := p.sluice("init", "--api-destination").exits(0).out
	if text, _ := os.ReadFile(filepath.Join(p.dir, destinationFile)); !strings.Contains(string(text), "AWS::Events::ApiDestination") || !strings.Contains(out, "5000/day") {
		t.Errorf("got %s", out)
	}
	p.sluice("init", "--api-destination", "--force", "--api", "boks").exits(2, "--api", "books")
}

func TestCheckShowsWhatItUnderstood(t *testing.T) {
	p := newProject(t, strictapi.Options{}, "limits: [60 per Min, {rate: 100/10s, scope: api}], concurrency: 3")
	out := p.sluice("check", p.write("jobs.jsonl", `{"path": "/x"}`)).exits(0).out
	if !strings.Contains(out, "books: 60/minute, 3 at once for each key; 100/10s for all keys together") || !strings.Contains(out, "1 job") {
		t.Errorf("got:\n%s", out)
	}
	p.sluice("check", p.write("jobs.jsonl", `{"path": "//other.example"}`)).exits(2, "jobs.jsonl:1: path")

	rules := "domain: web\ndescriptors:\n  - key: ip\n    rate_limit: {unit: minute, requests_per_unit: 5}\n"
	execute(t, "", "check", "--rules", p.write("rules.yaml", rules)).exits(0)
	execute(t, "", "check", "--rules", p.write("rules.yaml", strings.Replace(rules, "minute", "fortnight", 1))).exits(2, "rules.yaml:4")
}

func TestCheckPrintsTheJobsThatAnEventWouldMake(t *testing.T) {
	p := newProject(t, strictapi.Options{}, roomy)
	p.write("sluice.yaml", `apis: {books: {url: "https://api.example.com", limits: [1/s]}}
routes: [{match: {source: shop}, id: "{detail.id}", path: "/orders/{detail.id}"}]`)
	event := `{"version": "0", "id": "e1", "source": "shop", "detail-type": "Order", "detail": {"id": "a/b"}}`
	if out := p.sluice("check", "--event", p.write("event.json", event)).exits(0).out; strings.Count(out, "\n") != 1 || !strings.Contains(out, `"path":"/orders/a%2Fb"`) {
		t.Errorf("got %s", out)
	}
	p.sluice("check", "--event", p.write("event.json", strings.Replace(event, "shop", "other", 1))).exits(2, "event.json")
}

func TestExplain(t *testing.T) {
	const exhausted = "HTTP/2 403\r\nx-ratelimit-remaining: 0\r\nx-ratelimit-reset: 1768480200\r\n\r\n{}"
	for _, c := range []struct{ preset, response, want string }{
		{"github", exhausted, `{"outcome":"throttled","wait_s":1800,`},
		{"google", "HTTP/2 429\n\n" + `[{"error": {"details": [{"retryDelay": "1.5s"}]}}]`, `{"outcome":"throttled","wait_s":1.5,`},
		{"", "HTTP/1.1 429 Too Many Requests\n", `{"outcome":"throttled","wait_s":null,`},
		{"", "\ufeffHTTP/1.1 503 Busy\nRetry-After: 9999999999\n\n", `{"outcome":"retry","wait_s":`},
		{"", "HTTP/1.1 200 OK\n\n\xff\xd8\xff", `{"outcome":"ok","wait_s":null,`},
	} {
		if out := execute(t, c.response, "explain", "--preset", c.preset, "--now", "2026-01-15T12:00:00Z", "-").exits(0).out; !strings.HasPrefix(out, c.want) {
			t.Errorf("got %s, want %s…", out, c.want)
		}
	}
	execute(t, "hello", "explain", "-").exits(2)
	execute(t, exhausted, "explain", "--method", "GTE", "-").exits(2, "--method")
	execute(t, exhausted, "explain", "--now", "noon", "-").exits(2, "--now")
}

func TestExplainReadsARedirectAsACallWould(t *testing.T) {
	for _, c := range []struct{ status, location, flags, want string }{
		{"301", "/widgets/", "", "ok not_done"},
		{"308", "https://api.github.com/repositories/7", "--preset github --method PATCH", "ok not_done"},
		{"301", "https://elsewhere.example/", "--preset github", "fail not_done"},
		{"301", "/v2/other", "--preset notion", "fail not_done"},
		{"301", "", "", "fail not_done"},
		{"302", "next", "", "ok not_done"},
		{"302", "next", "--method post", "fail unknown"},
	} {
		response := "HTTP/1.1 " + c.status + "\nLocation: " + c.location + "\n\n"
		out := execute(t, response, strings.Fields("explain - "+c.flags)...).exits(0).out
		if got := gjson.Get(out, "outcome").Str + " " + gjson.Get(out, "effect").Str; got != c.want {
			t.Errorf("%+v: %s", c, out)
		}
	}
}

//go:build services

package cli

import (
	"context"
	"flag"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/chromedp/cdproto/emulation"
	"github.com/chromedp/chromedp"

	"github.com/sluice/sluice/internal/admin"
)

var screenshots = flag.String("screenshots", "", "save the status page in this `folder`, light and dark")

// A tab is Chromium, which can reach only 127.0.0.1.
type tab struct {
	t   *testing.T
	ctx context.Context
}

func openTab(t *testing.T) tab {
	program, err := exec.LookPath("chromium")
	if err != nil {
		t.Fatal(err)
	}
	options := []chromedp.ExecAllocatorOption{
		chromedp.ExecPath(program), chromedp.Headless, chromedp.DisableGPU, chromedp.NoFirstRun, chromedp.WindowSize(1200, 900),
		chromedp.Flag("host-resolver-rules", "MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"), chromedp.Flag("no-sandbox", os.Geteuid() == 0),
	}
	for _, name := range []string{"disable-quic", "disable-background-networking", "disable-component-update", "disable-sync", "disable-dev-shm-usage", "no-proxy-server"} {
		options = append(options, chromedp.Flag(name, true))
	}
	ctx, giveUp := context.WithTimeout(context.Background(), 2*time.Minute)
	t.Cleanup(giveUp)
	ctx, end := chromedp.NewExecAllocator(ctx, options...)
	t.Cleanup(end)
	ctx, closeTab := chromedp.NewContext(ctx)
	t.Cleanup(closeTab)
	return tab{t, ctx}
}

func (b tab) do(steps ...chromedp.Action[chromedp.Void]) {
	b.t.Helper()
	if err := chromedp.Do(b.ctx, steps...); err != nil {
		b.t.Fatal(err)
	}
}

func (b tab) eval(expression string) string {
	b.t.Helper()
	text, err := chromedp.Run(b.ctx, chromedp.Evaluate[string]("(async () => String(await ("+expression+")))()", chromedp.EvalAwaitPromise))
	if err != nil {
		b.t.Fatal(err)
	}
	return text
}

func (b tab) shows(texts ...string) {
	b.t.Helper()
	for _, text := range texts {
		until(b.t, "the page shows "+text, func() bool { return strings.Contains(b.eval("document.body.innerText"), text) })
	}
}

// press clicks a button in the row, or else the card, that holds the text.
func (b tab) press(label, beside string) {
	b.t.Helper()
	b.do(chromedp.Click(fmt.Sprintf(`(//tr | //div[@class="title"])[contains(., %q)]//button[.=%q]`, beside, label)))
}

func (b tab) scheme(name string) {
	if _, err := chromedp.Call(b.ctx, emulation.SetEmulatedMedia, emulation.SetEmulatedMediaParams{
		Features: []*emulation.MediaFeature{{Name: "prefers-color-scheme", Value: name}},
	}); err != nil {
		b.t.Fatal(err)
	}
}

func TestThePageShowsAndActs(t *testing.T) {
	const markup = `<img src=x onerror=alert(1)>`
	s := servedSite(t)
	s.prints("limit set 2/hour --key slow")
	s.submit(`[{"key": "slow", "path": "/1"}, {"key": "slow", "path": "/2"}, {"key": "slow", "path": "/3"},
		{"id": "invoice-9", "path": "/broken"}, {"id": "` + markup + `", "key": "` + markup + `", "path": "/broken"}]`)
	s.awaitDead(2)
	b := openTab(t)
	complaints := make(chan string, 100)
	messages := chromedp.Console(b.ctx)
	go func() {
		for m, err := range messages {
			if err == nil && m.Type != "debug" && len(complaints) < cap(complaints) {
				complaints <- m.String()
			}
		}
	}()
	b.do(chromedp.Navigate(s.flags[1]))
	b.shows("2 of 2/hour", "Overridden", "for the limit of 2/hour", "limit 2", "invoice-9", "404", markup)
	if n := b.eval(`document.querySelectorAll("main img").length`); n != "0" {
		t.Errorf("a job's text became %s elements", n)
	}
	if got := b.eval(`document.querySelector(".chart .used").getAttribute("d")`); !strings.Contains(got, ",0.0") {
		t.Errorf("the chart does not reach the limit: %q", got)
	}

	b.press("Pause", "slow")
	b.shows("a backlog waits to be resumed")
	s.prints("status --key slow", "paused by an operator")
	b.press("Resume", "slow")
	b.shows("for the limit of 2/hour")
	b.press("Pause all", "books")
	b.press("Resume all", "books")

	s.mended.Store(true)
	b.press("Redrive", markup)
	b.shows("Redrove 1 job.")
	s.awaitDead(1)
	s.prints("dlq list", "invoice-9")

	b.scheme("light")
	light := b.eval("getComputedStyle(document.body).backgroundColor")
	b.scheme("dark")
	if light == b.eval("getComputedStyle(document.body).backgroundColor") {
		t.Error("the page has no dark scheme")
	}
	if outside := b.eval(`performance.getEntriesByType("resource").map(r => r.name).filter(name => !name.startsWith(location.origin))`); outside != "" {
		t.Errorf("the page loaded %s", outside)
	}
	if len(complaints) > 0 {
		t.Errorf("the console says: %s", <-complaints)
	}
	if got := b.eval(`Promise.resolve().then(() => document.body.innerHTML = "<b>").catch(e => e.name)`); got != "TypeError" {
		t.Errorf("the policy let text become markup: %s", got)
	}

	elsewhere := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, "<p>another site") }))
	defer elsewhere.Close()
	b.do(chromedp.Navigate(elsewhere.URL))
	if got := b.eval(`fetch("` + s.flags[1] + `/v1/admin/purge", {method: "POST", mode: "no-cors", body: "{}"}).then(r => r.type)`); got != "opaque" {
		t.Fatalf("the other site's request was not answered: %s", got)
	}
	s.prints("dlq list", "invoice-9")
}

func TestThePagePromptsForTheTokenAndSaysWhenTheServerIsGone(t *testing.T) {
	d := newSite(t).serve("--token", "sesame+/=")
	b := openTab(t)
	b.do(chromedp.Navigate(d.url))
	b.shows("This server needs its token.")
	b.do(chromedp.SendKeys("#token", "sesame\r"))
	b.shows("That is not the server's token.")
	b.do(chromedp.SendKeys("#token", "+/=\r"))
	b.shows("0 of 100/hour")

	b.eval("sessionStorage.clear()")
	b.do(chromedp.Navigate("about:blank"), chromedp.Navigate(d.url+"/#token=sesame+/="))
	b.shows("0 of 100/hour")
	if address := b.eval("location.href"); strings.Contains(address, "sesame") {
		t.Errorf("the token stays in the address: %s", address)
	}
	d.stop().exits(0)
	b.shows("What is shown may be out of date")
}

// TestScreenshots makes docs/status.png, and takes a minute for the chart to fill.
func TestScreenshots(t *testing.T) {
	if *screenshots == "" {
		t.Skip("needs -screenshots")
	}
	s := newSite(t)
	s.configure("limits: [20/10s, 5000/day], concurrency: 3, keys: {trial: {limits: [20/10s, 60/day]}}")
	d := s.serve()
	b := openTab(t)
	s.flags = []string{"--server", d.url}
	submit := func(key string, n int) {
		d.answers(202, "POST", "/v1/jobs", "["+strings.Repeat(`{"key": "`+key+`", "path": "/invoices"},`, n-1)+`{"key": "`+key+`", "path": "/invoices"}]`)
	}
	submit("trial", 75)
	submit("tenant-12", 14)
	d.answers(202, "POST", "/v1/jobs", `[{"id": "invoice-42", "key": "tenant-12", "method": "PUT", "path": "/invoices/broken"},
		{"id": "reminder-7", "key": "tenant-12", "method": "POST", "path": "/reminders", "expires_at": "2026-01-01T00:00:00Z"}]`)
	b.do(chromedp.Navigate(d.url), chromedp.EmulateViewport(1180, 700))
	pace := time.Tick(time.Second)
	for i := range 62 {
		<-pace
		if i == 44 {
			submit("tenant-7", 900)
		}
		submit("tenant-7", 1+i/20%2)
		if i == 5 {
			b.press("tenant-7", "tenant-7")
		}
	}
	s.prints("pause --key tenant-12")
	s.await("there is a backlog", func(st admin.Status) bool { return st.APIs[0].Backlog > 800 })
	b.shows("by an operator")
	for _, name := range []string{"light", "dark"} {
		b.scheme(name)
		picture, err := chromedp.Run(b.ctx, chromedp.FullScreenshot(100))
		if err == nil {
			err = os.WriteFile(filepath.Join(*screenshots, name+".png"), picture, 0o600)
		}
		if err != nil {
			t.Fatal(err)
		}
	}
}

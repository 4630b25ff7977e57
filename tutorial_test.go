//go:build unix

package sluice_test

import (
	"context"
	"encoding/json"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/sluice/sluice/internal/cli/strictapi"
)

const (
	// exampleURL is where the reader fills in their own API, and the test its mock.
	exampleURL = "https://api.example.com/v1"
	// The tutorial's API allows callsPerWindow in a window, so Ctrl-C comes after that many.
	callsPerWindow = 3
	window         = 10 * time.Second
	// commandTimeout only ends a command that hangs. The slowest waits for one window.
	commandTimeout = 2 * time.Minute
)

var (
	// fileName finds the name with which the text before a file's block ends.
	fileName = regexp.MustCompile("`([\\w.]+)`:\\s*$")
	// needsNetwork matches the commands that the page may show without their being run.
	needsNetwork = regexp.MustCompile(`^(go install |aws |sam |sluice \w+ --stack )`)
)

// TestTutorial does what docs/tutorial.md tells its reader to do. It saves each
// yaml and csv block, and runs each command of a console block. The sh blocks
// need the network or AWS, and are not run.
func TestTutorial(t *testing.T) {
	page, err := os.ReadFile("docs/tutorial.md")
	if err != nil {
		t.Fatal(err)
	}
	r := newReader(t)
	prose := fence.Split(string(page), -1)
	for i, block := range fence.FindAllStringSubmatch(string(page), -1) {
		switch block[1] {
		case "console":
			steps, ok := strings.CutPrefix(strings.TrimSpace(block[2]), "$ ")
			if !ok {
				t.Fatalf("this does not start with a prompt, so it would not be run:\n%s", block[2])
			}
			for step := range strings.SplitSeq(steps, "\n$ ") {
				lines := strings.Split(step, "\n")
				r.run(lines[0], lines[1:])
			}
		case "sh":
			for command := range strings.Lines(block[2]) {
				if !needsNetwork.MatchString(command) {
					t.Errorf("%q is local, so it belongs in a console block, where it is run", command)
				}
			}
		default:
			name := fileName.FindStringSubmatch(prose[i])
			if name == nil {
				t.Fatalf("the page does not say where to save this:\n%s", block[2])
			}
			r.save(name[1], block[2])
		}
	}

	// Each of the five rows is sent once, and the corrected one once more.
	report := r.api.Report()
	if len(report.Calls) != 6 || report.Refused != 0 {
		t.Errorf("the API got %d calls, %d of them over its limit; want 6 and 0", len(report.Calls), report.Refused)
	}
	_, err = os.Stat(filepath.Join(r.dir, "template.yaml"))
	if err != nil {
		t.Errorf("there is no stack to deploy: %v", err)
	}
}

// A reader has an empty folder, the command on their PATH, and an API to call.
type reader struct {
	t        *testing.T
	dir, bin string
	api      *strictapi.API
	url      string
	// windowFull is closed once the API has had callsPerWindow calls.
	windowFull chan struct{}
	// exports holds the export commands so far, since each command has a shell of its own.
	exports string
}

func newReader(t *testing.T) *reader {
	r := &reader{t: t, dir: t.TempDir(), bin: t.TempDir(), windowFull: make(chan struct{})}
	out, err := exec.CommandContext(t.Context(), "go", "build", "-buildvcs=false", "-o", r.bin, "./cmd/sluice").CombinedOutput()
	if err != nil {
		t.Fatalf("building the command: %v\n%s", err, out)
	}

	var calls atomic.Int64
	contacts := http.NewServeMux()
	contacts.HandleFunc("PUT /v1/contacts/{id}", func(w http.ResponseWriter, request *http.Request) {
		if calls.Add(1) == callsPerWindow {
			close(r.windowFull)
		}
		storeContact(w, request)
	})
	r.api = strictapi.New(strictapi.Options{
		Limits:      []strictapi.Limit{{Calls: callsPerWindow, Per: window}},
		Concurrency: 3,
		Answer:      contacts,
	})
	server := httptest.NewServer(r.api)
	t.Cleanup(server.Close)
	r.url = server.URL + "/v1"
	return r
}

func storeContact(w http.ResponseWriter, r *http.Request) {
	var contact struct{ Email string }
	err := json.NewDecoder(r.Body).Decode(&contact)
	w.Header().Set("Content-Type", "application/json")
	switch {
	case r.Header.Get("Authorization") != "Bearer your-token":
		w.WriteHeader(http.StatusUnauthorized)
	case err != nil || !strings.Contains(contact.Email, "@"):
		w.WriteHeader(http.StatusUnprocessableEntity)
		fmt.Fprint(w, `{"error":"invalid email"}`)
	default:
		fmt.Fprint(w, `{"stored":true}`)
	}
}

func (r *reader) save(name, text string) {
	if name == "sluice.yaml" && !strings.Contains(text, "url: "+exampleURL) {
		r.t.Fatalf("this configuration would call something other than the mock:\n%s", text)
	}
	text = strings.ReplaceAll(text, exampleURL, r.url)
	if err := os.WriteFile(filepath.Join(r.dir, name), []byte(text), 0o600); err != nil {
		r.t.Fatal(err)
	}
}

// run runs a command, with Ctrl-C if the page shows ^C first, and checks its output.
// It must fail if the page shows an error, which starts "sluice: ", and only then.
func (r *reader) run(command string, shown []string) {
	if strings.HasPrefix(command, "export ") {
		r.exports += command + "\n"
		return
	}
	if pattern(shown).MatchString("") {
		r.t.Fatalf("the page shows no output for %q, so any would pass", command)
	}
	ctx, cancel := context.WithTimeout(r.t.Context(), commandTimeout)
	defer cancel()
	var out strings.Builder
	// With exec, the signal reaches the command and not its shell.
	cmd := exec.CommandContext(ctx, "sh", "-ec", r.exports+"exec "+command)
	cmd.Dir = r.dir
	cmd.Env = []string{"PATH=" + r.bin + ":" + os.Getenv("PATH"), "AWS_EC2_METADATA_DISABLED=true"}
	cmd.Stdout = &out
	cmd.Stderr = &out
	if err := cmd.Start(); err != nil {
		r.t.Fatal(err)
	}
	if len(shown) > 0 && shown[0] == "^C" {
		shown = shown[1:]
		go r.interrupt(ctx, cmd.Process)
	}
	err := cmd.Wait()

	showsError := len(shown) > 0 && strings.HasPrefix(shown[len(shown)-1], "sluice: ")
	if (err != nil) != showsError || !pattern(shown).MatchString(out.String()) {
		r.t.Fatalf("$ %s\n%s(error: %v)\n\nThe page shows:\n%s", command, &out, err, strings.Join(shown, "\n"))
	}
}

func (r *reader) interrupt(ctx context.Context, process *os.Process) {
	select {
	case <-r.windowFull:
		_ = process.Signal(os.Interrupt) // if it has ended already, its output will not match
	case <-ctx.Done():
	}
}

// pattern matches output that has these lines in order, with any text in place of
// each "…". Other lines, such as those of progress, may come between them.
func pattern(lines []string) *regexp.Regexp {
	var parts []string
	for _, line := range lines {
		parts = append(parts, "^"+strings.ReplaceAll(regexp.QuoteMeta(line), "…", ".*")+"$")
	}
	return regexp.MustCompile("(?m)" + strings.Join(parts, "(?s:.*)"))
}

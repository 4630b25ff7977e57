package main

import (
	"bufio"
	"context"
	"net/http"
	"os/exec"
	"strings"
	"testing"
	"time"

	"github.com/sluice/sluice/internal/strictapi"
)

func TestServeStopsWithAnErrorWhenItsDiskIsFull(t *testing.T) {
	t.Parallel()
	api, url, _, _ := stallingAPI(t, strictapi.Options{}, 0)
	plain := sluice(t, project(t, url, "limits: [60/minute]", 0), "serve", "--listen", "127.0.0.1:0")
	ctx, giveUp := context.WithTimeout(t.Context(), time.Minute)
	defer giveUp()
	// No file may pass 1 or 2 MB, depending on the shell's unit.
	serve := exec.CommandContext(ctx, "sh", append([]string{"-c", `ulimit -f 2048 && exec "$@"`, "sh"}, plain.Args...)...)
	var log strings.Builder
	serve.Dir, serve.Env, serve.Stderr = plain.Dir, append(plain.Env, "SLUICE_TOKEN="), &log
	out, err := serve.StdoutPipe()
	if err == nil {
		err = serve.Start()
	}
	if err != nil {
		t.Fatal(err)
	}
	first, _ := bufio.NewReader(out).ReadString('\n')
	address := strings.TrimSpace(strings.TrimPrefix(first, "listening on "))

	large := `{"path": "/a", "body": "` + strings.Repeat("x", 3<<20) + `"}`
	response, err := http.Post(address+"/v1/jobs", "application/json", strings.NewReader(large))
	if err != nil {
		t.Fatal(err)
	}
	response.Body.Close()
	if calls := len(api.Report().Calls); response.StatusCode != http.StatusServiceUnavailable || calls != 0 {
		t.Errorf("a job that could not be stored got %s and %d calls, want 503 and none", response.Status, calls)
	}
	if err := serve.Wait(); serve.ProcessState.ExitCode() != 1 || !strings.Contains(log.String(), "sluice: writing ") {
		t.Errorf("it ended with %v, want status 1 and the file's name:\n%s", err, &log)
	}
}

package main

import (
	"bufio"
	"context"
	"net/http"
	"os/exec"
	"strings"
	"testing"
	"time"

	"github.com/sluice/sluice/internal/cli/strictapi"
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
	serve.Dir = plain.Dir
	serve.Env = append(plain.Env, "SLUICE_TOKEN=")
	serve.Stderr = &log
	out, err := serve.StdoutPipe()
	if err == nil {
		err = serve.Start()
	}
	if err != nil {
		t.Fatal(err)
	}
	first, _ := bufio.NewReader(out).ReadString('\n')
	address := strings.TrimSpace(strings.TrimPrefix(first, "listening on "))

	post := func(size int, fields string) (status int) {
		job := `{"path": "/a", "body": "` + strings.Repeat("x", size) + `"` + fields + `}`
		response, err := http.Post(address+"/v1/jobs", "application/json", strings.NewReader(job))
		if err != nil {
			t.Fatal(err)
		}
		response.Body.Close()
		return response.StatusCode
	}
	// The first does not fit even in the file that receives it. The others fill the store.
	large := post(3<<20, "")
	last := http.StatusAccepted
	for i := 0; i < 100 && last == http.StatusAccepted; i++ {
		last = post(50<<10, `, "not_before": "2100-01-01T00:00:00Z"`)
	}
	if calls := len(api.Report().Calls); large != http.StatusServiceUnavailable || last != large || calls != 0 {
		t.Errorf("jobs that could not be stored got %d and %d, and %d calls; want 503 and none", large, last, calls)
	}
	if err := serve.Wait(); serve.ProcessState.ExitCode() != 1 || !strings.Contains(log.String(), "sluice: writing ") {
		t.Errorf("it ended with %v, want status 1 and the file's name:\n%s", err, &log)
	}
}

package main

import (
	"bufio"
	"context"
	"fmt"
	"io"
	"net/http/httptest"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/sluice/sluice/internal/cli"
	"github.com/sluice/sluice/internal/cli/strictapi"
)

// serve starts a server in front of api, and returns the flags that name it.
func serve(t *testing.T, api *strictapi.API) []string {
	upstream := httptest.NewServer(api)
	t.Cleanup(upstream.Close)
	config := filepath.Join(t.TempDir(), "sluice.yaml")
	if err := os.WriteFile(config, fmt.Appendf(nil, "apis: {books: {url: %q, limits: [100/second]}}", upstream.URL), 0o600); err != nil {
		t.Fatal(err)
	}
	var running sync.WaitGroup
	ctx, stop := context.WithCancel(t.Context())
	said, says := io.Pipe()
	running.Go(func() {
		cli.Main(ctx, []string{"serve", "--config", config, "--listen", "127.0.0.1:0"}, nil, says, says)
		says.Close()
	})
	t.Cleanup(func() {
		stop()
		running.Wait()
	})
	for lines := bufio.NewScanner(said); lines.Scan(); {
		if address := regexp.MustCompile(`127\.0\.0\.1:\d+`).FindString(lines.Text()); address != "" {
			running.Go(func() { _, _ = io.Copy(io.Discard, said) })
			return []string{"--server", "http://" + address}
		}
	}
	t.Fatal("the server did not start")
	return nil
}

func TestSmoke(t *testing.T) {
	for _, c := range []struct {
		path, fails   string
		passes, calls int
	}{
		{"", "", 3, 0},
		{"/ping", "", 5, 2},
		{"/status/404", "could not show that the consumer calls the API", 3, 1},
	} {
		t.Run(c.path, func(t *testing.T) {
			t.Parallel()
			var out strings.Builder
			api := strictapi.New(strictapi.Options{})
			s := smoke{target: serve(t, api), path: c.path, delay: 100 * time.Millisecond}
			err := s.run(t.Context(), &out)
			if (err != nil) != (c.fails != "") || (err != nil && !strings.Contains(err.Error(), c.fails)) {
				t.Errorf("got %v, want %q", err, c.fails)
			}
			if calls := len(api.Report().Calls); strings.Count(out.String(), "ok:") != c.passes || calls != c.calls {
				t.Errorf("%d calls, want %d, and %d steps to pass:\n%s", calls, c.calls, c.passes, out.String())
			}
			if left, err := s.sluice(t.Context(), nil, "dlq", "list"); err != nil || strings.Contains(left, "expired") {
				t.Errorf("the expired job was left in the DLQ: %v\n%s", err, left)
			}
		})
	}
}

//go:build services && unix

package nginx_test

import (
	"bufio"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"
)

const nobody = 65534

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// startNginx runs the shipped file with other ports, and returns its URL.
func startNginx(t *testing.T, application, sluice *httptest.Server) string {
	t.Helper()
	program, err := exec.LookPath("nginx")
	if err != nil {
		program = "/usr/sbin/nginx" // where Debian puts it, outside most users' PATH
	}
	listener, err := net.ListenTCP("tcp", &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1)})
	must(t, err)
	must(t, listener.Close())

	conf, err := os.ReadFile("nginx.conf")
	must(t, err)
	dir, err := os.MkdirTemp("", "nginx") // nobody could not enter t.TempDir's parent
	must(t, err)
	t.Cleanup(func() { _ = os.RemoveAll(dir) })
	must(t, os.WriteFile(filepath.Join(dir, "nginx.conf"), []byte(strings.NewReplacer(
		"127.0.0.1:8080", listener.Addr().String(),
		"127.0.0.1:8081", sluice.Listener.Addr().String(),
		"127.0.0.1:3000", application.Listener.Addr().String(),
	).Replace(string(conf))), 0o644))

	cmd := exec.Command(program, "-p", dir, "-c", "nginx.conf", "-e", "stderr", "-g", "error_log stderr notice;")
	log, err := cmd.StderrPipe()
	must(t, err)
	if os.Getuid() == 0 {
		must(t, os.Chown(dir, nobody, nobody))
		cmd.SysProcAttr = &syscall.SysProcAttr{Credential: &syscall.Credential{Uid: nobody, Gid: nobody}}
	}
	must(t, cmd.Start())
	t.Cleanup(func() {
		_ = cmd.Process.Signal(syscall.SIGTERM)
		_ = cmd.Wait()
	})
	for lines := bufio.NewScanner(log); lines.Scan(); {
		t.Log(lines.Text())
		if strings.Contains(lines.Text(), "start worker process") {
			return "http://" + listener.Addr().String()
		}
	}
	t.Fatal("nginx did not start")
	return ""
}

func TestNginx(t *testing.T) {
	var reached atomic.Int64
	application := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		reached.Add(1)
		body, _ := io.ReadAll(r.Body)
		if r.URL.Path == "/private" {
			w.WriteHeader(http.StatusForbidden)
		}
		_, _ = w.Write(body)
	}))
	defer application.Close()
	routes := http.NewServeMux()
	routes.Handle("GET /v1/check", loadRules(t))
	sluice := httptest.NewServer(routes)
	defer sluice.Close()
	site := startNginx(t, application, sluice)

	expect := func(method, path string, status int, remaining string) http.Header {
		t.Helper()
		req, err := http.NewRequestWithContext(t.Context(), method, site+path, strings.NewReader("order"))
		must(t, err)
		req.Header.Set("X-Forwarded-For", "198.51.100."+remaining)
		resp, err := http.DefaultClient.Do(req)
		must(t, err)
		defer resp.Body.Close()
		body, err := io.ReadAll(resp.Body)
		must(t, err)
		refused := status == http.StatusTooManyRequests
		if resp.StatusCode != status || resp.Header.Get("X-RateLimit-Remaining") != remaining ||
			(string(body) == "order") == refused || (resp.Header.Get("Retry-After") != "") != refused {
			t.Fatalf("%s %s: got %d %v %s, want %d with %q left", method, path, resp.StatusCode, resp.Header, body, status, remaining)
		}
		return resp.Header
	}

	expect(http.MethodGet, "/private", http.StatusForbidden, "19")
	for left := 18; left >= 0; left-- {
		expect(http.MethodPost, "/?remote_address="+strconv.Itoa(left), http.StatusOK, strconv.Itoa(left))
	}
	for _, method := range []string{http.MethodGet, http.MethodPost} {
		h := expect(method, "/page.html", http.StatusTooManyRequests, "0")
		for _, name := range []string{"X-RateLimit-Limit", "X-RateLimit-Reset", "X-RateLimit-Retry-After", "RateLimit", "RateLimit-Policy"} {
			if h.Get(name) == "" || h.Get("Content-Type") != "application/problem+json" {
				t.Errorf("%s: want a problem with %s, got %v", method, name, h)
			}
		}
	}
	if reached.Load() != 20 {
		t.Errorf("%d requests reached the application", reached.Load())
	}

	sluice.Close()
	expect(http.MethodPost, "/", http.StatusOK, "")
}

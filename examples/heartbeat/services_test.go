//go:build services

package main

import (
	"bufio"
	"encoding/json"
	"fmt"
	"log/slog"
	"net/http"
	"os"
	"os/exec"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/valkey-io/valkey-go"

	"github.com/sluice/sluice/internal/testkit/valkeytest"
	"github.com/sluice/sluice/limiter/redisstore"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func TestPagingOnValkey(t *testing.T) {
	server := valkeytest.Start(t)
	options, err := clientOptions(server.URL)
	must(t, err)
	client, err := valkey.NewClient(options)
	must(t, err)
	defer client.Close()
	seen := valkeyDevices{client}
	c := newCaller(t, redisstore.New(client), seen)
	c.reads("/devices", `{"devices":[]}`)

	longAgo := time.Date(2020, 1, 2, 3, 4, 5, 678e6, time.UTC)
	for i := range maxOffline + 100 {
		must(t, seen.record(t.Context(), fmt.Sprint("c-offline-", i), longAgo))
	}
	want := []string{"a", "b", "c", "d", "e", "f", "g"}
	for _, id := range want {
		c.beat(id, 200)
	}
	var got []string
	after := ""
	for {
		var page struct {
			Devices []sighting
			Next    string
		}
		must(t, json.NewDecoder(c.send(reader, http.MethodGet, "/devices?limit=2&after="+after, "", 200).Body).Decode(&page))
		for _, d := range page.Devices {
			got = append(got, d.ID)
			must(t, seen.record(t.Context(), d.ID, time.Now())) // a beat must not move it to a later page
		}
		after = page.Next
		if len(page.Devices) > 2 {
			t.Errorf("a page of %d", len(page.Devices))
		}
		if after == "" {
			break
		}
	}
	if !slices.Equal(got, want) {
		t.Errorf("got %v", got)
	}
	c.reads("/devices/c-offline-7", `"last_seen":"2020-01-02T03:04:05.678Z","online":false`)
	c.send(reader, http.MethodGet, "/devices/z", "", 404)
	if stats := server.Do("INFO", "commandstats"); strings.Contains(stats.String(), "scan") || strings.Contains(stats.String(), "cmdstat_keys") {
		t.Errorf("keys were scanned: %s", stats.String())
	}

	server.Stop()
	c.beat("z", 500)
}

func TestItStartsWhileValkeyIsDown(t *testing.T) {
	server := valkeytest.New(t)
	options, err := clientOptions(server.URL)
	must(t, err)
	a, err := newApp(t.Context(), testSecret, options, slog.New(slog.DiscardHandler))
	must(t, err)
	c := caller{t, a}
	c.beat("a", 500)
	c.beat("a", 500)
	c.send(reader, http.MethodGet, "/devices", "", 500)
	c.send("b", http.MethodPost, "/heartbeat", `{"device_id": "a"}`, 401)

	offline := a.routes.Load()
	server.Start()
	for deadline := time.Now().Add(time.Minute); a.routes.Load() == offline; time.Sleep(20 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatal("it never connected")
		}
	}
	c.beat("a", 200)
	c.reads("/devices/a", `"online":true`)
}

func TestOneCommandStartsIt(t *testing.T) {
	cmd := exec.Command("./run.sh")
	cmd.Env = append(os.Environ(), "LISTEN=127.0.0.1:0", "HEARTBEAT_SECRET="+string(testSecret))
	cmd.Stderr = t.Output()
	out, err := cmd.StdoutPipe()
	must(t, err)
	must(t, cmd.Start())
	defer func() {
		_ = cmd.Process.Signal(syscall.SIGTERM)
		must(t, cmd.Wait())
	}()
	url := ""
	listening := false
	for lines := bufio.NewScanner(out); !listening && lines.Scan(); {
		url, listening = strings.CutPrefix(lines.Text(), "listening on ")
	}
	if !listening {
		t.Fatal("it did not start")
	}
	for _, want := range []int{200, 429} {
		req, err := http.NewRequestWithContext(t.Context(), http.MethodPost, url+"/heartbeat", strings.NewReader(`{"device_id": "a"}`))
		must(t, err)
		req.Header.Set("Authorization", "Bearer "+testSecret.token("a"))
		resp, err := http.DefaultClient.Do(req)
		must(t, err)
		must(t, resp.Body.Close())
		if resp.StatusCode != want {
			t.Errorf("got %d, want %d", resp.StatusCode, want)
		}
	}
}

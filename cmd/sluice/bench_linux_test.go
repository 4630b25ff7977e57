package main

import (
	"bufio"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/sluice/sluice/internal/cli/strictapi"
)

// BenchmarkRun times the command with its limits out of the way, beside 64 bare
// goroutines that make the same calls and store nothing.
func BenchmarkRun(b *testing.B) {
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, `{"number":42}`) }))
	defer server.Close()
	for _, n := range []int{10_000, 100_000} {
		b.Run(fmt.Sprintf("sluice/jobs=%d", n), func(b *testing.B) {
			var peak float64
			for b.Loop() {
				peak = max(peak, peakMemory(b, sluice(b, project(b, server.URL, "limits: [1000000/second], concurrency: 64", n), "run", "jobs.jsonl"), n))
			}
			b.ReportMetric(float64(n*b.N)/b.Elapsed().Seconds(), "jobs/s")
			b.ReportMetric(peak, "peak-MB")
		})
	}
	b.Run("bare/jobs=100000", func(b *testing.B) {
		const n = 100_000
		client := &http.Client{Transport: &http.Transport{MaxIdleConnsPerHost: 64}}
		for b.Loop() {
			var workers sync.WaitGroup
			var started atomic.Int64
			for range 64 {
				workers.Go(func() {
					for started.Add(1) <= n {
						response, err := client.Post(server.URL, "application/json", strings.NewReader(`{"total":12.50}`))
						if err != nil {
							b.Error(err)
							return
						}
						_, _ = io.Copy(io.Discard, response.Body)
						response.Body.Close()
					}
				})
			}
			workers.Wait()
		}
		b.ReportMetric(float64(n*b.N)/b.Elapsed().Seconds(), "jobs/s")
	})
}

// BenchmarkRunLargeReplies reads the peak memory of 40 jobs with replies of 9 MB,
// and of the same command again, beside 40 with small ones.
func BenchmarkRunLargeReplies(b *testing.B) {
	const jobs = 40
	for _, c := range []struct {
		name, row string
		size      int
	}{{"small", "0,", 100}, {"json", `{"name":"Ann"},`, 9e6}, {"text", "\"Ann\"\n", 9e6}} {
		b.Run(c.name, func(b *testing.B) {
			reply := "[" + strings.Repeat(c.row, c.size/len(c.row)) + "0]"
			server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, reply) }))
			defer server.Close()
			var first, again float64
			for b.Loop() {
				dir := project(b, server.URL, "limits: [1000/second]", jobs)
				first = max(first, peakMemory(b, sluice(b, dir, "run", "jobs.jsonl"), jobs))
				again = max(again, peakMemory(b, sluice(b, dir, "run", "jobs.jsonl"), jobs))
			}
			b.ReportMetric(first, "peak-MB")
			b.ReportMetric(again, "again-peak-MB")
		})
	}
}

// peakMemory runs cmd, which prints n lines, and returns its peak resident memory
// in MB. It asks /proc while the process lives: rusage would include its parent's.
func peakMemory(b *testing.B, cmd *exec.Cmd, n int) (peak float64) {
	out, err := cmd.StdoutPipe()
	if err == nil {
		err = cmd.Start()
	}
	if err != nil {
		b.Fatal(err)
	}
	lines := bufio.NewScanner(out)
	lines.Buffer(nil, 64<<20)
	for read := 1; lines.Scan(); read++ {
		if read%max(1, n/100) != 0 {
			continue
		}
		status, _ := os.ReadFile(fmt.Sprintf("/proc/%d/status", cmd.Process.Pid)) // it may have just ended
		if _, rest, ok := strings.Cut(string(status), "VmHWM:"); ok {
			kB, _ := strconv.ParseFloat(strings.Fields(rest)[0], 64)
			peak = kB / 1000
		}
	}
	if err := cmd.Wait(); err != nil {
		b.Fatal(err)
	}
	return peak
}

// BenchmarkRunUnderLimits reports a run's time as a share of what the limits force.
func BenchmarkRunUnderLimits(b *testing.B) {
	const (
		jobs    = 120
		calls   = 20
		window  = 2 * time.Second
		margin  = 250 * time.Millisecond
		latency = 50 * time.Millisecond
	)
	// Five full windows, and then the last 20 calls, three at a time.
	forced := (jobs/calls-1)*(window+margin) + (calls+2)/3*latency
	for b.Loop() {
		api := strictapi.New(strictapi.Options{Limits: []strictapi.Limit{{Calls: calls, Per: window}}, Concurrency: 3, Latency: latency})
		server := httptest.NewServer(api)
		err := sluice(b, project(b, server.URL, "limits: [20/2s, 5000/day], concurrency: 3", jobs), "run", "jobs.jsonl").Run()
		server.Close()
		if err != nil || api.Report().Refused > 0 {
			b.Fatalf("%v; %d calls refused", err, api.Report().Refused)
		}
	}
	b.ReportMetric(100*b.Elapsed().Seconds()/float64(b.N)/forced.Seconds(), "%-of-forced")
}

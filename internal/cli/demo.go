package cli

import (
	"errors"
	"fmt"
	"net"
	"net/http"
	"os"
	"strings"
	"sync/atomic"
	"time"

	"github.com/spf13/cobra"

	"github.com/sluice/sluice/internal/cli/strictapi"
	"github.com/sluice/sluice/internal/config"
)

// Five windows' worth of calls take about 15 seconds.
const (
	demoCalls       = 10
	demoWindow      = 3 * time.Second
	demoConcurrency = 3
	demoJobs        = 5*demoCalls - 1 // one call fails, and is made again
	demoLatency     = 200 * time.Millisecond
	demoFailingCall = 7
)

func demoCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "demo",
		Short: "Run sample jobs against a built-in strict API",
		Long: `Run sample jobs against a built-in API that counts every call and refuses any
over its limits, then show what it counted. It takes about 15 seconds, needs no
configuration, and leaves nothing behind.`,
		Example: "  sluice demo",
		Args:    cobra.NoArgs,
		RunE:    func(cmd *cobra.Command, _ []string) error { return demo(cmd) },
	}
}

func demo(cmd *cobra.Command) error {
	api := demoAPI()
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return err
	}
	server := &http.Server{Handler: api, ReadHeaderTimeout: time.Minute}
	go func() { _ = server.Serve(listener) }() // it ends with Close
	defer server.Close()

	data, err := os.MkdirTemp("", "sluice-demo-")
	if err != nil {
		return err
	}
	defer os.RemoveAll(data)
	yaml := fmt.Appendf(nil, "apis: {books: {url: 'http://%s', limits: [%d/%s], concurrency: %d}}",
		listener.Addr(), demoCalls, demoWindow, demoConcurrency)
	c, err := config.Parse("demo", yaml)
	if err != nil {
		return err
	}

	var jobs strings.Builder
	for n := 1; n <= demoJobs; n++ {
		fmt.Fprintf(&jobs, `{"id": "invoice-%d", "path": "/invoices", "body": {"total": %d.50}}`+"\n", n, 10*n)
	}
	cmd.SetIn(strings.NewReader(jobs.String()))

	out := cmd.ErrOrStderr()
	fmt.Fprintf(out, "Sending %d jobs at once to an API that allows %d calls in any %s, and %d at a time.\n\n",
		demoJobs, demoCalls, demoWindow, demoConcurrency)
	flags := runFlags{process: processFlags{data: data, parallel: defaultParallel}}
	if err := flags.run(cmd, c, "-"); err != nil {
		return err
	}

	report := api.Report()
	fmt.Fprintf(out, `
The API counted:
  calls                  %3d   (it answered one with 503, and Sluice made it again)
  most in any %s         %3d   (limit %d)
  most at once           %3d   (limit %d)
  refused with 429       %3d

Next: 'sluice init' writes a configuration for your own API.
`, len(report.Calls), demoWindow, report.Peaks[0], demoCalls, report.PeakOpen, demoConcurrency, report.Refused)
	if report.Refused > 0 {
		return errors.New("a limit was broken")
	}
	return nil
}

func demoAPI() *strictapi.API {
	var calls atomic.Int64
	return strictapi.New(strictapi.Options{
		Limits:      []strictapi.Limit{{Calls: demoCalls, Per: demoWindow}},
		Concurrency: demoConcurrency,
		Latency:     demoLatency,
		Answer: http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
			n := calls.Add(1)
			if n == demoFailingCall {
				http.Error(w, "try again", http.StatusServiceUnavailable)
				return
			}
			w.Header()["Date"] = nil // to keep the results short
			w.Header().Set("Content-Type", "application/json")
			w.WriteHeader(http.StatusCreated)
			fmt.Fprintf(w, `{"number":%d}`, n)
		}),
	})
}

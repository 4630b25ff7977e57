package cli

import (
	"context"
	"errors"
	"io"
	"net/http"
	"path/filepath"
	"strings"
	"testing"
	"testing/synctest"
	"time"
)

func TestAnOutputIsWaitedForUntilSoonAfterAnInterruption(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ctx, interrupt := context.WithCancel(t.Context())
		w := interruptible(ctx, writerFunc(func(p []byte) (int, error) {
			time.Sleep(time.Duration(len(p)) * time.Second)
			return len(p), nil
		}))
		write := func(size int, wantErr error, wantTime time.Duration) {
			t.Helper()
			began := time.Now()
			if _, err := w.Write(make([]byte, size)); !errors.Is(err, wantErr) || time.Since(began) != wantTime {
				t.Errorf("got %v after %v, want %v after %v", err, time.Since(began), wantErr, wantTime)
			}
		}
		write(60, nil, time.Minute)
		interrupt()
		write(1, nil, time.Second)
		write(60, errNotRead, outputGrace-time.Second)
		write(1, errNotRead, 0)
		time.Sleep(time.Minute) // for the abandoned write to end
	})
}

// fullPipe interrupts the command at its first write, which then never ends.
func fullPipe(t *testing.T, interrupt func()) io.Writer {
	return writerFunc(func([]byte) (int, error) {
		interrupt()
		<-t.Context().Done()
		return 0, io.ErrClosedPipe
	})
}

func TestACommandStopsWhileItsOutputIsFullAndARerunPrintsEveryResult(t *testing.T) {
	for _, c := range []struct{ command, full string }{{"run", "out"}, {"run", "error"}, {"run", "both"}, {"send", "out"}, {"send", "error"}} {
		t.Run(c.command+" "+c.full, func(t *testing.T) {
			t.Parallel()
			// A dead job is reported on both outputs.
			p := newProject(t, answering(func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(http.StatusNotFound) }), roomy)
			args := []string{"run", "--config", filepath.Join(p.dir, "sluice.yaml")}
			if c.command == "send" {
				args = []string{"send", "--wait", "--server", p.serve().url}
			}
			args = append(args, p.write("jobs.jsonl", strings.Repeat(ping, 20)))

			ctx, interrupt := context.WithCancel(t.Context())
			defer interrupt()
			out := fullPipe(t, interrupt)
			errOut := fullPipe(t, interrupt)
			switch c.full {
			case "out":
				errOut = io.Discard
			case "error":
				out = io.Discard
			}
			// If every job had ended by then, the status is that of the dead ones.
			if code := Main(ctx, args, nil, out, errOut); code != exitInterrupted && (c.full != "error" || code != exitFailed) {
				t.Errorf("exit code %d", code)
			}
			execute(t, "", args...).exits(exitFailed).results(20)
			p.called(20)
		})
	}
}

package cli

import (
	"context"
	"errors"
	"io"
	"os"
	"slices"
	"sync"
	"time"

	"golang.org/x/term"

	"github.com/sluice/sluice/internal/text/terminal"
)

const (
	// outputGrace is how long, in all, a command that was told to stop waits for
	// one of its outputs to be read.
	outputGrace = 2 * time.Second
	// outputChunk is the most that is written at once. Each write is given a copy,
	// because one that is abandoned may still read it.
	outputChunk = 256 << 10
)

var errNotRead = errors.New("stopped while the output was not being read")

func isTerminal(stream io.Writer) bool {
	file, ok := terminal.Raw(stream).(*os.File)
	return ok && term.IsTerminal(int(file.Fd()))
}

// interruptible returns w with writes that give up soon after ctx ends. A write to
// a full pipe cannot be cancelled, and would keep the command from stopping.
func interruptible(ctx context.Context, w io.Writer) io.Writer {
	if isTerminal(w) {
		// Ctrl-C restarts a terminal's output, and the progress bar must be able to
		// tell that it is a terminal.
		return w
	}
	return &interruptibleWriter{w: w, stop: ctx.Done(), grace: outputGrace}
}

type interruptibleWriter struct {
	w    io.Writer
	stop <-chan struct{}

	mu sync.Mutex
	// grace is what is left of outputGrace. Once it is gone, nothing more is written.
	grace time.Duration
}

func (w *interruptibleWriter) Write(p []byte) (written int, err error) {
	w.mu.Lock()
	defer w.mu.Unlock()
	for chunk := range slices.Chunk(p, outputChunk) {
		if w.grace <= 0 {
			return written, errNotRead
		}
		n, err := w.writeChunk(slices.Clone(chunk))
		written += n
		if err != nil {
			return written, err
		}
	}
	return written, nil
}

// writeChunk waits for the write without limit until the command is told to stop,
// and from then on for what is left of the grace.
func (w *interruptibleWriter) writeChunk(chunk []byte) (int, error) {
	var n int
	var err error
	done := make(chan struct{})
	go func() {
		defer close(done)
		n, err = w.w.Write(chunk)
	}()
	select {
	case <-done:
		return n, err
	case <-w.stop:
	}

	began := time.Now()
	select {
	case <-done:
		w.grace -= time.Since(began)
		return n, err
	case <-time.After(w.grace):
		w.grace = 0
		return 0, errNotRead
	}
}

package cli

import (
	"context"
	"fmt"
	"io"
	"log/slog"
	"slices"
	"sync"
	"time"
)

// repeatAfter is how long a warning is not repeated for. A store's outage would
// otherwise warn once for each job.
const repeatAfter = 10 * time.Second

// plainLog returns a logger that prints warnings as sentences, for people. It
// leaves out the given messages.
func plainLog(w io.Writer, except ...string) *slog.Logger {
	return slog.New(&plainHandler{w: w, except: except, printed: map[string]time.Time{}})
}

type plainHandler struct {
	w       io.Writer
	except  []string
	mu      sync.Mutex
	printed map[string]time.Time
}

func (h *plainHandler) Enabled(_ context.Context, level slog.Level) bool {
	return level >= slog.LevelWarn
}
func (h *plainHandler) WithAttrs([]slog.Attr) slog.Handler { return h }
func (h *plainHandler) WithGroup(string) slog.Handler      { return h }

func (h *plainHandler) Handle(_ context.Context, r slog.Record) error {
	h.mu.Lock()
	defer h.mu.Unlock()
	if r.Time.Sub(h.printed[r.Message]) < repeatAfter || slices.Contains(h.except, r.Message) {
		return nil
	}
	h.printed[r.Message] = r.Time
	line := "sluice: " + r.Message
	r.Attrs(func(a slog.Attr) bool {
		value := a.Value.String()
		if value != "" {
			line += fmt.Sprintf(" %s=%q", a.Key, value)
		}
		return true
	})
	_, err := fmt.Fprintln(h.w, line)
	return err
}

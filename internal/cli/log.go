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

// plainLogger returns a logger that prints warnings as sentences, for people. It
// leaves out the messages that are named in omit.
func plainLogger(w io.Writer, omit ...string) *slog.Logger {
	return slog.New(&plainHandler{w: w, omit: omit, lastPrinted: map[string]time.Time{}})
}

// A plainHandler exists because slog's text handler would quote the message as one
// more attribute, and would print every repeat.
type plainHandler struct {
	w    io.Writer
	omit []string

	mu          sync.Mutex
	lastPrinted map[string]time.Time // by message
}

func (h *plainHandler) Enabled(_ context.Context, severity slog.Level) bool {
	return severity >= slog.LevelWarn
}

func (h *plainHandler) WithAttrs([]slog.Attr) slog.Handler { return h }
func (h *plainHandler) WithGroup(string) slog.Handler      { return h }

func (h *plainHandler) Handle(_ context.Context, r slog.Record) error {
	h.mu.Lock()
	defer h.mu.Unlock()
	repeated := r.Time.Sub(h.lastPrinted[r.Message]) < repeatAfter
	if repeated || slices.Contains(h.omit, r.Message) {
		return nil
	}
	h.lastPrinted[r.Message] = r.Time

	line := "sluice: " + r.Message
	for attr := range r.Attrs {
		value := attr.Value.String()
		if value != "" {
			line += fmt.Sprintf(" %s=%q", attr.Key, value)
		}
	}
	_, err := fmt.Fprintln(h.w, line)
	return err
}

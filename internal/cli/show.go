package cli

import (
	"bufio"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"strings"
	"text/tabwriter"
	"time"

	"github.com/sluice/sluice/internal/text/terminal"
)

// show prints v as one line of JSON, or else has forPeople describe it.
func (c *console) show(v any, forPeople func(*sheet)) error {
	if c.json {
		encoder := json.NewEncoder(c.cmd.OutOrStdout())
		encoder.SetEscapeHTML(false)
		return encoder.Encode(v)
	}
	s := &sheet{tabwriter.NewWriter(c.cmd.OutOrStdout(), 0, 0, 2, ' ', 0)}
	forPeople(s)
	return s.w.Flush()
}

// A sheet prints lines, and aligns the rows that follow one another. No text of
// a job's or an API's can break its layout or command the terminal.
type sheet struct{ w *tabwriter.Writer }

func (s *sheet) row(cells ...string) {
	for i, cell := range cells {
		cells[i] = harmless(cell)
	}
	fmt.Fprintln(s.w, strings.Join(cells, "\t"))
}

func (s *sheet) line(format string, args ...any) { s.row(fmt.Sprintf(format, args...)) }

// text prints any number of lines.
func (s *sheet) text(text string) {
	for line := range strings.Lines(text) {
		s.row(strings.TrimRight(line, "\r\n"))
	}
}

func (s *sheet) notes(notes []string) {
	for _, note := range notes {
		s.row(note)
	}
}

func harmless(text string) string {
	return strings.Map(func(r rune) rune {
		if terminal.IsControl(r) {
			return ' '
		}
		return r
	}, text)
}

// clip shortens text to fit a column.
func clip(text string, width int) string {
	runes := []rune(text)
	if len(runes) > width {
		return string(runes[:width-1]) + "…"
	}
	return text
}

// moment gives a time in the user's zone, and how far it is from now.
func moment(t, now time.Time) string {
	layout := time.TimeOnly
	if t.Local().Format(time.DateOnly) != now.Local().Format(time.DateOnly) {
		layout = "2006-01-02 15:04"
	}
	if t.Before(now) {
		return fmt.Sprintf("%s (%s ago)", t.Local().Format(layout), roughly(now.Sub(t)))
	}
	return fmt.Sprintf("%s (in %s)", t.Local().Format(layout), roughly(t.Sub(now)))
}

func (c *console) addYesFlag() {
	c.cmd.Flags().BoolVarP(&c.yes, "yes", "y", false, "do not ask first")
}

// confirm asks a question on standard error, and fails unless the answer is yes.
func (c *console) confirm(ctx context.Context, question string) error {
	fmt.Fprintf(c.cmd.ErrOrStderr(), "%s [y/N] ", harmless(question))
	answers := make(chan string, 1)
	go func() {
		const longest = 100
		answer, _ := bufio.NewReader(io.LimitReader(c.cmd.InOrStdin(), longest)).ReadString('\n') // no answer is a no
		answers <- strings.ToLower(strings.TrimSpace(answer))
	}()
	select {
	case answer := <-answers:
		if answer == "y" || answer == "yes" {
			return nil
		}
	case <-ctx.Done():
	}
	return errors.New("nothing was changed; answer yes, or pass --yes")
}

package cli

import (
	"fmt"
	"io"
	"strings"
	"text/tabwriter"

	"github.com/sluice/sluice/internal/text/terminal"
)

// A printer prints text for people, and aligns the rows that follow one another. No
// text from a job or an API can break its layout or command the terminal.
type printer struct {
	w *tabwriter.Writer
}

func newPrinter(out io.Writer) *printer {
	const padding = 2
	return &printer{tabwriter.NewWriter(out, 0, 0, padding, ' ', 0)}
}

func (p *printer) flush() error { return p.w.Flush() }

// row prints one row of a table.
func (p *printer) row(cells ...string) {
	for i, cell := range cells {
		cells[i] = blankControls(cell)
	}
	fmt.Fprintln(p.w, strings.Join(cells, "\t"))
}

// field prints a name and its value as a row, unless the value is empty.
func (p *printer) field(name, value string) {
	if value != "" {
		p.row(name, value)
	}
}

// linef prints one line.
func (p *printer) linef(format string, args ...any) {
	p.row(fmt.Sprintf(format, args...))
}

// lines prints each string as one line.
func (p *printer) lines(lines []string) {
	for _, line := range lines {
		p.row(line)
	}
}

// text prints a text with its line breaks.
func (p *printer) text(text string) {
	for line := range strings.Lines(text) {
		p.row(strings.TrimRight(line, "\r\n"))
	}
}

// blankControls replaces each control character, even a tab or a line break, with a space.
func blankControls(text string) string {
	return strings.Map(func(r rune) rune {
		if terminal.IsControl(r) {
			return ' '
		}
		return r
	}, text)
}

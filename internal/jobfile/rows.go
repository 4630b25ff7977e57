package jobfile

import (
	"bufio"
	"errors"
	"io"
	"strings"

	"github.com/sluice/sluice/internal/job"
)

const (
	// maxRow has room for the largest body in base64, or with its quotes doubled.
	maxRow = 2*job.MaxBody + job.MaxFields
	// maxCells is the width of the widest spreadsheet.
	maxCells = 16384
)

// A row is one record of a CSV file.
type row struct {
	cells []string
	line  int
}

// filled counts the cells that are not blank.
func (r row) filled() int {
	n := 0
	for _, cell := range r.cells {
		if !isBlank(cell) {
			n++
		}
	}
	return n
}

func isBlank(s string) bool { return strings.TrimSpace(s) == "" }

// rows splits CSV. It stands in for encoding/csv, which has no bound on a
// record, and either refuses the inch mark in `5" disk` or, with LazyQuotes,
// lets one unclosed quote swallow the rest of the file in silence.
type rows struct {
	in        *bufio.Reader
	delimiter rune
	line      int
	size      int // of the row so far
	cell      []byte
}

func newRows(r io.Reader, delimiter rune) *rows {
	return &rows{in: bufio.NewReader(r), delimiter: delimiter, line: 1}
}

// errAfterQuote spoils one row only.
var errAfterQuote = errors.New(`text follows a cell's closing quote; inside quotes, write " as ""`)

func (r *rows) next() (row, error) {
	if _, err := r.in.Peek(1); err != nil {
		return row{}, err
	}
	record := row{line: r.line}
	r.size = 0
	var spoiled error
	for end := r.delimiter; end == r.delimiter; {
		var err error
		switch end, err = r.readCell(); {
		case errors.Is(err, errAfterQuote):
			spoiled = err
		case errors.Is(err, job.ErrTooLarge) || len(record.cells) == maxCells:
			return row{}, errorAt(record.line, "%w: a row is at most %d MiB and %d cells; is a quote left open?", job.ErrTooLarge, maxRow>>20, maxCells)
		case err != nil:
			return row{}, err
		}
		record.cells = append(record.cells, string(r.cell))
	}
	return record, spoiled
}

// readCell fills r.cell, and returns the delimiter or line end that follows.
func (r *rows) readCell() (end rune, _ error) {
	r.cell = r.cell[:0]
	var spoiled error
	for blank, quoted := true, false; ; {
		c, err := r.read()
		switch {
		case errors.Is(err, io.EOF):
			return '\n', spoiled
		case err != nil:
			return 0, err
		case c == r.delimiter || c == '\n':
			return c, spoiled
		case quoted && c != ' ':
			spoiled = errAfterQuote
		case quoted:
		case c == '"' && blank:
			if err := r.readQuoted(); err != nil {
				return 0, err
			}
			quoted = true
		default:
			r.cell, blank = append(r.cell, string(c)...), blank && c == ' '
		}
	}
}

// readQuoted replaces r.cell with the text up to the closing quote.
func (r *rows) readQuoted() error {
	r.cell = r.cell[:0]
	for line := r.line; ; {
		c, err := r.read()
		if errors.Is(err, io.EOF) {
			return errorAt(line, `a quote opens here and is never closed; inside quotes, write " as ""`)
		}
		if err != nil {
			return err
		}
		if c == '"' {
			if next, _ := r.in.Peek(1); string(next) != `"` {
				return nil // the next read meets the same error, if there was one
			}
			_, _ = r.in.Discard(1) // cannot fail after Peek
		}
		r.cell = append(r.cell, string(c)...)
	}
}

func (r *rows) read() (rune, error) {
	c, size, err := r.in.ReadRune()
	if r.size += size; r.size > maxRow {
		return 0, job.ErrTooLarge
	}
	if c == '\n' {
		r.line++
	}
	return c, err
}

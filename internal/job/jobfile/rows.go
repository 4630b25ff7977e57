package jobfile

import (
	"bufio"
	"errors"
	"io"
	"regexp"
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
	// noLineEnd says that the file stops in this row, with no line end.
	noLineEnd bool
	// formulas holds the indexes of the cells that start with = and were not unwrapped.
	formulas []int
}

// filledCells counts the cells that are not blank.
func (r row) filledCells() int {
	n := 0
	for _, cell := range r.cells {
		if !isBlank(cell) {
			n++
		}
	}
	return n
}

func (r row) withoutTrailingBlanks() []string {
	end := len(r.cells)
	for end > 0 && isBlank(r.cells[end-1]) {
		end--
	}
	return r.cells[:end]
}

func isBlank(s string) bool { return strings.TrimSpace(s) == "" }

// A rowReader splits CSV into rows. encoding/csv will not do: it has no bound on a
// record, and either refuses the inch mark in `5" disk` or, with LazyQuotes, lets one
// unclosed quote swallow the rest of the file in silence.
type rowReader struct {
	in        *bufio.Reader
	delimiter rune
	line      int
	size      int // of the row so far
	cell      []byte
	// unwrapped says that cell is the text of a formula already.
	unwrapped bool
	atEnd     bool
}

func newRowReader(r io.Reader, delimiter rune) *rowReader {
	return &rowReader{in: bufio.NewReader(r), delimiter: delimiter, line: 1}
}

// errAfterQuote fails one row only. The rows after it can still be read.
var errAfterQuote = errors.New(`text follows a cell's closing quote; inside quotes, write " as ""`)

func (r *rowReader) next() (row, error) {
	if _, err := r.in.Peek(1); err != nil {
		return row{}, err
	}
	record := row{line: r.line}
	r.size = 0
	var malformed error
	for {
		end, err := r.readCell()
		switch {
		case errors.Is(err, errAfterQuote):
			malformed = err
		case errors.Is(err, job.ErrTooLarge) || len(record.cells) == maxCells:
			return row{}, errorAt(record.line, "%w: a row is at most %d MiB and %d cells; is a quote left open?",
				job.ErrTooLarge, maxRow>>20, maxCells)
		case err != nil:
			return row{}, err
		}

		cell := string(r.cell)
		if !r.unwrapped {
			text, ok := unwrapText(cell)
			if ok {
				cell = text
			} else if startsLikeFormula(cell) {
				record.formulas = append(record.formulas, len(record.cells))
			}
		}
		record.cells = append(record.cells, cell)
		if end != r.delimiter {
			break
		}
	}
	record.noLineEnd = r.atEnd
	return record, malformed
}

// readCell fills r.cell, and returns the delimiter or line end that follows.
func (r *rowReader) readCell() (end rune, err error) {
	r.cell = r.cell[:0]
	r.unwrapped = false
	var malformed error
	blank := true // The cell has only spaces so far.
	quoted := false
	for {
		c, err := r.read()
		switch {
		case errors.Is(err, io.EOF):
			r.atEnd = true
			return '\n', malformed
		case err != nil:
			return 0, err
		case c == r.delimiter || c == '\n':
			return c, malformed
		case quoted && c != ' ':
			malformed = errAfterQuote
		case quoted:
		case c == '"' && blank:
			if err := r.readQuoted(); err != nil {
				return 0, err
			}
			quoted = true
		case c == '=' && blank && r.textFormulaFollows():
			_, _ = r.read() // This is the quote, which was peeked at.
			if err := r.readQuoted(); err != nil {
				return 0, err
			}
			quoted = true
			r.unwrapped = true
		default:
			r.cell = append(r.cell, string(c)...)
			blank = blank && c == ' '
		}
	}
}

// quotedText is what follows the equals sign of ="00123", up to the next character that is no space.
var quotedText = regexp.MustCompile(`^"(?:[^"\n]|"")*" *(?s:(.)|$)`)

// maxFormula is how far ahead the end of a formula is looked for. A spreadsheet's
// own limit for the text in one is 255 characters.
const maxFormula = 2048

// textFormulaFollows reports whether the rest of the cell is one quoted text.
func (r *rowReader) textFormulaFollows() bool {
	ahead, _ := r.in.Peek(maxFormula) // The reads that follow meet the same error.
	m := quotedText.FindSubmatch(ahead)
	if m == nil {
		return false
	}
	next := string(m[1])
	endsFile := next == "" && len(ahead) < maxFormula
	return next == string(r.delimiter) || next == "\n" || endsFile
}

// readQuoted replaces r.cell with the text up to the closing quote.
func (r *rowReader) readQuoted() error {
	r.cell = r.cell[:0]
	line := r.line
	for {
		c, err := r.read()
		if errors.Is(err, io.EOF) {
			return errorAt(line, `a quote opens here and is never closed; inside quotes, write " as ""`)
		}
		if err != nil {
			return err
		}
		if c == '"' {
			next, _ := r.in.Peek(1)
			if string(next) != `"` {
				return nil // If Peek failed, the next read meets the same error.
			}
			_, _ = r.in.Discard(1) // This cannot fail after Peek.
		}
		r.cell = append(r.cell, string(c)...)
	}
}

func (r *rowReader) read() (rune, error) {
	c, size, err := r.in.ReadRune()
	r.size += size
	if r.size > maxRow {
		return 0, job.ErrTooLarge
	}
	if c == '\n' {
		r.line++
	}
	return c, err
}

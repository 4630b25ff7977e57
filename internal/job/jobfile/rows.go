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
	// unended says that the file stops in this row, with no line end.
	unended bool
	// formulas holds the indexes of the cells that start with = and were not unwrapped.
	formulas []int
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

func (r row) withoutTrailingBlanks() []string {
	end := len(r.cells)
	for end > 0 && isBlank(r.cells[end-1]) {
		end--
	}
	return r.cells[:end]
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
	// unwrapped says that cell is the text of a formula already.
	unwrapped bool
	atEnd     bool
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
		end, err = r.readCell()
		switch {
		case errors.Is(err, errAfterQuote):
			spoiled = err
		case errors.Is(err, job.ErrTooLarge) || len(record.cells) == maxCells:
			return row{}, errorAt(record.line, "%w: a row is at most %d MiB and %d cells; is a quote left open?", job.ErrTooLarge, maxRow>>20, maxCells)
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
	}
	record.unended = r.atEnd
	return record, spoiled
}

// readCell fills r.cell, and returns the delimiter or line end that follows.
func (r *rows) readCell() (end rune, _ error) {
	r.cell = r.cell[:0]
	r.unwrapped = false
	var spoiled error
	for blank, quoted := true, false; ; {
		c, err := r.read()
		switch {
		case errors.Is(err, io.EOF):
			r.atEnd = true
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
		case c == '=' && blank && r.textFormulaFollows():
			_, _ = r.read() // the quote, which was peeked at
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
func (r *rows) textFormulaFollows() bool {
	ahead, _ := r.in.Peek(maxFormula) // the reads that follow meet the same error
	m := quotedText.FindSubmatch(ahead)
	if m == nil {
		return false
	}
	next := string(m[1])
	return next == string(r.delimiter) || next == "\n" || next == "" && len(ahead) < maxFormula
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
			next, _ := r.in.Peek(1)
			if string(next) != `"` {
				return nil // the next read meets the same error, if there was one
			}
			_, _ = r.in.Discard(1) // cannot fail after Peek
		}
		r.cell = append(r.cell, string(c)...)
	}
}

func (r *rows) read() (rune, error) {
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

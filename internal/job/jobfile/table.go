package jobfile

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"io"
	"regexp"
	"slices"
	"strings"

	"github.com/sluice/sluice/internal/job"
)

// A table is the source for CSV.
type table struct {
	rows      *rows
	templates templates
	header    row
	seams     *seams
	short     shortRows
	// padded says that cells are set off with spaces, as in "id, name".
	padded bool
	// literal says that the user named the header's line, and so vouches for the
	// rows under it.
	literal bool
	// fields holds the column of each of the templates' fields.
	fields []int
	// fieldNames holds the name under which the templates look for each.
	fieldNames []string
	// naming holds the columns that say which job this is or what it addresses.
	naming []int
	// columns is nil if the templates make whole jobs.
	columns []column
	// data holds the columns that make up a body for want of any other.
	data []int
}

func openTable(text io.Reader, templates templates, o Options) (*table, error) {
	sample, readErr := io.ReadAll(io.LimitReader(text, sampleSize))
	in := io.MultiReader(bytes.NewReader(sample), text) // text repeats its error in its place
	wanted := templates.fields
	if !templates.whole {
		wanted = append([]string{"path"}, wanted...)
	}
	l, err := findLayout(string(sample), wanted, o)
	switch {
	case err != nil && readErr != nil:
		return nil, readErr // the sample was cut short, which explains the rest
	case errors.Is(err, io.EOF) && len(sample) == sampleSize:
		return nil, fmt.Errorf("there is no header in the first %d KiB", sampleSize>>10)
	case err != nil:
		return nil, err
	}
	t := &table{rows: newRows(in, l.delimiter), templates: templates, header: l.rows[0], literal: o.HeaderLine != 0}
	for r := (row{}); r.line < t.header.line; {
		r, err = t.rows.next()
		if r.line == 0 {
			return nil, err
		}
	}
	if err := t.bind(); err != nil {
		return nil, &Error{Line: t.header.line, Err: err}
	}
	t.short = newShortRows(t.header)
	t.seams = newSeams(t.header, l.titles, t.naming)
	if err := t.seams.checkTitles(); err != nil {
		return nil, err
	}
	return t, nil
}

// bind decides what each column is for.
func (t *table) bind() error {
	names := t.header.cells
	t.padded = isPadded(t.header)
	for i, name := range names {
		names[i] = strings.TrimSpace(name)
	}
	for _, field := range t.templates.fields {
		name := t.header.fieldFor(field)
		t.fieldNames = append(t.fieldNames, name)
		i, err := find(names, name)
		if err != nil {
			return err
		}
		t.fields = append(t.fields, i)
		if slices.Contains(t.templates.naming, field) {
			t.naming = append(t.naming, i)
		}
	}
	for i, name := range names {
		if name != "" {
			t.data = append(t.data, i)
		}
	}
	if t.templates.whole {
		return nil
	}
	return t.bindJobColumns()
}

func isPadded(header row) bool {
	return len(header.cells) > 1 && strings.HasPrefix(header.cells[1], " ") && !isBlank(header.cells[1])
}

// find returns the one column with a name, in exact spelling if there is such.
func find(names []string, name string) (int, error) {
	same := func(s string) bool { return s == name }
	if !slices.Contains(names, name) {
		same = func(s string) bool { return fold(s) == fold(name) }
	}
	i := slices.IndexFunc(names, same)
	if slices.ContainsFunc(names[i+1:], same) {
		return 0, twoColumns(name)
	}
	return i, nil
}

func twoColumns(name string) error {
	return fmt.Errorf("two columns are named %q; rename or remove one", name)
}

func (t *table) next() (Entry, error) {
	for {
		r, err := t.rows.next()
		if errors.Is(err, io.EOF) {
			return Entry{}, cmp.Or(t.short.checkAtEnd(), err)
		}
		if err != nil {
			return Entry{Line: r.line}, err
		}
		if r.filled() == 0 {
			continue
		}
		repeatsHeader, err := t.seams.check(r, t.literal)
		if err != nil {
			return Entry{}, err // the rows that follow cannot be trusted
		}
		if repeatsHeader {
			t.padded = isPadded(r)
			t.short.endExport()
			continue
		}
		t.short.add(r)
		if err := t.checkFormulas(r); err != nil {
			return Entry{Line: r.line}, err
		}
		kind := r.decoration(t.header)
		if kind != "" && !t.literal {
			return Entry{Line: r.line}, fmt.Errorf("this looks like %s, not data; remove it, or set --header-line %d to send every row under the header", kind, t.header.line)
		}
		j, err := t.job(r.cells)
		if err != nil {
			return Entry{Line: r.line}, err
		}
		return Entry{Job: j, Line: r.line}, nil
	}
}

func (t *table) job(cells []string) (j job.Job, err error) {
	cells, err = t.tidy(cells)
	if err != nil {
		return j, err
	}
	var event object
	for i, field := range t.fieldNames {
		event = event.addText(field, cells[t.fields[i]])
	}
	if t.templates.whole {
		j, err = t.templates.route.Job(event.close(), t.templates.contentType)
	} else {
		j, err = t.jobFromColumns(cells, event.close())
	}
	if err != nil || !wantsBody(&j) || len(t.data) == 0 {
		return j, err
	}
	var body object
	seen := make(map[string]bool, len(t.data))
	for _, i := range t.data {
		name := t.header.cells[i]
		if seen[name] {
			return j, twoColumns(name)
		}
		body = body.addText(name, cells[i])
		seen[name] = true
	}
	j.Kind = job.JSONBody
	j.Body = body.close()
	return j, j.Check()
}

// rounded is a long number as a spreadsheet saves it, with most digits lost.
var rounded = regexp.MustCompile(`^\d[.,]\d+E\+\d\d$`)

// formulaError is what a spreadsheet saves in place of a value that it could not work out.
var formulaError = regexp.MustCompile(`^#(N/A|REF!|VALUE!|NAME\?|DIV/0!|NUM!|NULL!|SPILL!|ERROR!)$`)

// tidy returns one cell for each column, or says why the row does not fit them.
func (t *table) tidy(cells []string) ([]string, error) {
	names := t.header.cells
	if len(cells) == 1 && t.header.filled() > 1 {
		return nil, fmt.Errorf("the row is one cell, %.40q, but the header has %d; remove the line if it is a note, or add its other cells", cells[0], t.header.filled())
	}
	for i, cell := range cells {
		// An unnamed first column is the row index that data frames write.
		if i > 0 && !isBlank(cell) && (i >= len(names) || names[i] == "") {
			return nil, fmt.Errorf("cell %d, %.40q, has no column name on line %d; name the column, put text that holds %q in quotes, or set --header-line",
				i+1, cell, t.header.line, t.rows.delimiter)
		}
		if t.padded {
			cells[i] = strings.TrimSpace(cell)
		}
	}
	cells = append(cells, make([]string, max(len(names)-len(cells), 0))...)
	for _, i := range t.naming {
		cells[i] = strings.TrimSpace(cells[i])
		if rounded.MatchString(cells[i]) {
			return nil, fmt.Errorf("%s: %s is a number that a spreadsheet has rounded; format the column as text and export it again", names[i], cells[i])
		}
		if formulaError.MatchString(cells[i]) {
			return nil, fmt.Errorf("%s: %s is a spreadsheet's error, not a value; mend the formula and export it again", names[i], cells[i])
		}
	}
	return cells, nil
}

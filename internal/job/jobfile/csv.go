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

// A csvSource makes a job of each row of a CSV file.
type csvSource struct {
	rows      *rowReader
	templates templates
	header    row
	joins     *joinDetector
	short     shortRows
	// padded says that cells are set off with spaces, as in "id, name".
	padded bool
	// headerGiven says that the user named the header's line, and so vouches for the
	// rows under it.
	headerGiven bool
	// fieldColumns holds the column of each of the templates' fields.
	fieldColumns []int
	// fieldNames holds the name under which the templates look for each.
	fieldNames []string
	// identifying holds the columns that say which job this is or what it addresses.
	identifying []int
	// jobColumns are the columns that are named like a job's fields. It is nil if the
	// templates make whole jobs.
	jobColumns []jobColumn
	// bodyColumns make up the body of a job that needs one and has no other.
	bodyColumns []int
}

func openCSV(text io.Reader, templates templates, options Options) (*csvSource, error) {
	sample, readErr := io.ReadAll(io.LimitReader(text, sampleSize))
	in := io.MultiReader(bytes.NewReader(sample), text) // If text failed, it fails again at the same place.
	wanted := templates.fields
	if !templates.makesJobs {
		wanted = append([]string{"path"}, wanted...)
	}
	layout, err := findLayout(string(sample), wanted, options)
	switch {
	case err != nil && readErr != nil:
		return nil, readErr // The sample was cut short, which explains the other error.
	case errors.Is(err, io.EOF) && len(sample) == sampleSize:
		return nil, fmt.Errorf("there is no header in the first %d KiB", sampleSize>>10)
	case err != nil:
		return nil, err
	}

	s := &csvSource{
		rows:        newRowReader(in, layout.delimiter),
		templates:   templates,
		header:      layout.rows[0],
		headerGiven: options.HeaderLine != 0,
	}
	if err := s.skipThroughHeader(); err != nil {
		return nil, err
	}
	if err := s.bind(); err != nil {
		return nil, &Error{Line: s.header.line, Err: err}
	}
	s.short = newShortRows(s.header)
	s.joins = newJoinDetector(s.header, layout.titles, s.identifying)
	if err := s.joins.checkTitles(); err != nil {
		return nil, err
	}
	return s, nil
}

// skipThroughHeader reads past the titles and the header. A malformed row among them
// does not matter, so only an error that ends the file is returned.
func (s *csvSource) skipThroughHeader() error {
	for {
		r, err := s.rows.next()
		if r.line == 0 {
			return err
		}
		if r.line >= s.header.line {
			return nil
		}
	}
}

// bind decides what each column is for.
func (s *csvSource) bind() error {
	names := s.header.cells
	s.padded = isPadded(s.header)
	for i, name := range names {
		names[i] = strings.TrimSpace(name)
	}
	for _, field := range s.templates.fields {
		name := s.header.fieldFor(field)
		s.fieldNames = append(s.fieldNames, name)
		i, err := findColumn(names, name)
		if err != nil {
			return err
		}
		s.fieldColumns = append(s.fieldColumns, i)
		if slices.Contains(s.templates.identifying, field) {
			s.identifying = append(s.identifying, i)
		}
	}
	for i, name := range names {
		if name != "" {
			s.bodyColumns = append(s.bodyColumns, i)
		}
	}
	if s.templates.makesJobs {
		return nil
	}
	return s.bindJobColumns()
}

func isPadded(header row) bool {
	return len(header.cells) > 1 && strings.HasPrefix(header.cells[1], " ") && !isBlank(header.cells[1])
}

// findColumn returns the one column with a name. An exact spelling wins over one that
// differs in letter case or separators.
func findColumn(names []string, name string) (int, error) {
	same := func(s string) bool { return s == name }
	if !slices.Contains(names, name) {
		same = func(s string) bool { return normalizeName(s) == normalizeName(name) }
	}
	i := slices.IndexFunc(names, same)
	if slices.ContainsFunc(names[i+1:], same) {
		return 0, errTwoColumns(name)
	}
	return i, nil
}

func errTwoColumns(name string) error {
	return fmt.Errorf("two columns are named %q; rename or remove one", name)
}

func (s *csvSource) next() (Entry, error) {
	for {
		record, err := s.rows.next()
		if errors.Is(err, io.EOF) {
			return Entry{}, cmp.Or(s.short.checkAtEnd(), err)
		}
		if err != nil {
			return Entry{Line: record.line}, err
		}
		if record.filledCells() == 0 {
			continue
		}

		repeatsHeader, err := s.joins.check(record, s.headerGiven)
		if err != nil {
			return Entry{}, err // The rows that follow cannot be trusted.
		}
		if repeatsHeader {
			s.padded = isPadded(record)
			s.short.endExport()
			continue
		}

		s.short.add(record)
		if err := s.checkFormulas(record); err != nil {
			return Entry{Line: record.line}, err
		}
		decoration := record.decoration(s.header)
		if decoration != "" && !s.headerGiven {
			return Entry{Line: record.line}, fmt.Errorf("this looks like %s, not data; "+
				"remove it, or set --header-line %d to send every row under the header",
				decoration, s.header.line)
		}

		j, err := s.parseJob(record.cells)
		if err != nil {
			return Entry{Line: record.line}, err
		}
		return Entry{Job: j, Line: record.line}, nil
	}
}

func (s *csvSource) parseJob(cells []string) (j job.Job, err error) {
	cells, err = s.fitToColumns(cells)
	if err != nil {
		return j, err
	}

	var event object
	for i, field := range s.fieldNames {
		event = event.addText(field, cells[s.fieldColumns[i]])
	}
	if s.templates.makesJobs {
		j, err = s.templates.route.Job(event.close(), s.templates.contentType)
	} else {
		j, err = s.jobFromColumns(cells, event.close())
	}
	if err != nil || !wantsBody(&j) || len(s.bodyColumns) == 0 {
		return j, err
	}

	var body object
	seen := make(map[string]bool, len(s.bodyColumns))
	for _, i := range s.bodyColumns {
		name := s.header.cells[i]
		if seen[name] {
			return j, errTwoColumns(name)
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

// fitToColumns returns one cell for each column, or says why the row does not fit them.
func (s *csvSource) fitToColumns(cells []string) ([]string, error) {
	names := s.header.cells
	if len(cells) == 1 && s.header.filledCells() > 1 {
		return nil, fmt.Errorf("the row is one cell, %.40q, but the header has %d; "+
			"remove the line if it is a note, or add its other cells",
			cells[0], s.header.filledCells())
	}
	for i, cell := range cells {
		// An unnamed first column is the row index that data frames write.
		unnamed := i >= len(names) || names[i] == ""
		if i > 0 && unnamed && !isBlank(cell) {
			return nil, fmt.Errorf("cell %d, %.40q, has no column name on line %d; "+
				"name the column, put text that holds %q in quotes, or set --header-line",
				i+1, cell, s.header.line, s.rows.delimiter)
		}
		if s.padded {
			cells[i] = strings.TrimSpace(cell)
		}
	}

	missing := max(len(names)-len(cells), 0)
	cells = append(cells, make([]string, missing)...)
	for _, i := range s.identifying {
		cells[i] = strings.TrimSpace(cells[i])
		if rounded.MatchString(cells[i]) {
			return nil, fmt.Errorf("%s: %s is a number that a spreadsheet has rounded; "+
				"format the column as text and export it again",
				names[i], cells[i])
		}
		if formulaError.MatchString(cells[i]) {
			return nil, fmt.Errorf("%s: %s is a spreadsheet's error, not a value; "+
				"mend the formula and export it again",
				names[i], cells[i])
		}
	}
	return cells, nil
}

package jobfile

import (
	"errors"
	"fmt"
	"io"
	"regexp"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/sluice/sluice/internal/job/route"
	"github.com/sluice/sluice/internal/text/spell"
)

// sampleRows is how many rows are searched for the header and compared with it.
const sampleRows = 100

// A layout is one reading of the start of a CSV file.
type layout struct {
	delimiter rune
	// rows starts with the header, once that is found.
	rows []row
	// titles are the rows above the header.
	titles []row
}

// findLayout works out the delimiter and the header of a file that has the
// wanted columns. It returns io.EOF for a file with nothing in it.
func findLayout(sample string, wanted []string, o Options) (layout, error) {
	delimiters, first, err := candidates(sample, o.Delimiter)
	if err != nil {
		return layout{}, err
	}
	fixed := o.HeaderLine != 0
	var layouts []layout
	for _, d := range delimiters {
		var l layout
		l, err = split(sample, d, max(first, o.HeaderLine))
		if len(l.rows) > 0 {
			layouts = append(layouts, l)
		} else if errors.Is(err, io.EOF) && !fixed {
			return layout{}, err
		}
	}
	switch {
	case fixed && (len(layouts) == 0 || layouts[0].rows[0].line != o.HeaderLine):
		return layout{}, errorAt(o.HeaderLine, "--header-line names a line on which no columns start")
	case len(layouts) == 0:
		return layout{}, err
	case len(wanted) > 0:
		return byNames(layouts, wanted, fixed)
	}
	return byShape(layouts, fixed)
}

var sepLine = regexp.MustCompile(`^"?(?i:sep)=(.)"?[,;\t ]*\n`)

// candidates returns the delimiters to try, and the first line that may be data.
func candidates(sample, option string) (delimiters []rune, first int, _ error) {
	delimiters = []rune(",;\t|")
	first = 1
	m := sepLine.FindStringSubmatch(sample)
	if m != nil {
		delimiters = []rune(m[1])
		first = 2
	}
	switch {
	case strings.EqualFold(option, "tab") || option == `\t`:
		delimiters = []rune{'\t'}
	case utf8.RuneCountInString(option) == 1 && option != `"` && option != "\n":
		delimiters = []rune(option)
	case option != "":
		return nil, 0, fmt.Errorf(`--delimiter is one character or "tab", not %q`, option)
	}
	return delimiters, first, nil
}

// split reads the rows that are not blank, and says what stopped it.
func split(sample string, delimiter rune, firstLine int) (layout, error) {
	l := layout{delimiter: delimiter}
	for in := newRows(strings.NewReader(sample), delimiter); len(l.rows) < sampleRows; {
		r, err := in.next()
		if r.line == 0 {
			return l, err
		}
		if r.line >= firstLine && r.filled() > 0 {
			l.rows = append(l.rows, r)
		}
	}
	return l, nil
}

// fold makes "First Name", "first-name" and "first_name" one name.
func fold(name string) string {
	return strings.Join(strings.Fields(separators.Replace(strings.ToLower(name))), "_")
}

var separators = strings.NewReplacer("_", " ", "-", " ")

// missing returns the wanted names that r lacks.
func (r row) missing(wanted []string) []string {
	var missing []string
	for _, name := range wanted {
		name = r.fieldFor(name)
		if !r.has(name) {
			missing = append(missing, name)
		}
	}
	return missing
}

func (r row) has(name string) bool {
	folded := fold(name)
	return slices.ContainsFunc(r.cells, func(cell string) bool { return fold(cell) == folded })
}

// fieldFor returns the column that a placeholder such as {url:path} reads, if r is the header.
func (r row) fieldFor(name string) string {
	bare := route.WithoutSuffix(name)
	if bare != name && !r.has(name) {
		return bare
	}
	return name
}

// byNames takes as the header the first row that has all the wanted names.
func byNames(layouts []layout, wanted []string, fixed bool) (layout, error) {
	isHeader := func(r row) bool { return len(r.missing(wanted)) == 0 }
	var best layout
	for _, l := range layouts {
		i := slices.IndexFunc(l.rows, isHeader)
		if i >= 0 && (i == 0 || !fixed) && (best.rows == nil || l.rows[i].filled() > best.rows[0].filled()) {
			best = layout{delimiter: l.delimiter, rows: l.rows[i:], titles: l.rows[:i]}
		}
	}
	if best.rows == nil {
		return best, noSuchColumn(layouts, wanted, fixed)
	}
	if fixed {
		return best, nil
	}
	best, err := preferEarlier(best, layouts, isHeader)
	if err != nil {
		return best, err
	}
	for _, r := range best.rows[1:] {
		if r.filled() > best.rows[0].filled() && isHeader(r) {
			return best, errorAt(best.rows[0].line, "either this line or line %d could be the header; choose with --header-line", r.line)
		}
	}
	return best, nil
}

// preferEarlier looks for a header above best's, with another delimiter and rows
// that fit it. Those rows would otherwise be skipped as a title.
func preferEarlier(best layout, layouts []layout, isHeader func(row) bool) (layout, error) {
	for _, l := range layouts {
		i := slices.IndexFunc(l.rows, isHeader)
		if i < 0 || l.rows[i].filled() < 2 || l.rows[i].line >= best.rows[0].line {
			continue
		}
		header := l.rows[i]
		// below ends with the row that holds best's header, unless a quote is left open there.
		below := l.rows[i+1:]
		end := slices.IndexFunc(below, func(r row) bool { return r.line > best.rows[0].line })
		if end >= 0 {
			below = below[:end]
		}
		fits := func(r row) bool { return len(r.cells) == len(header.cells) }
		switch {
		case len(below) == 0 || fits(below[len(below)-1]):
			// What looked like a header is the text of a cell, such as "a;id;b".
			best = layout{delimiter: l.delimiter, rows: l.rows[i:], titles: l.rows[:i]}
		case fits(below[0]):
			return best, errorAt(header.line, "either this line or line %d could be the header; send each export as a file of its own, or choose with --header-line", best.rows[0].line)
		}
	}
	return best, nil
}

func noSuchColumn(layouts []layout, wanted []string, fixed bool) error {
	l, _ := byShape(layouts, fixed) // even a doubtful header makes the message useful
	header := l.rows[0]
	var names []string
	for _, cell := range header.cells {
		if !isBlank(cell) {
			names = append(names, strings.TrimSpace(cell))
		}
	}
	name := append(header.missing(wanted), wanted...)[0]
	advice := "name one of those in the template"
	if name == "path" {
		advice = "add one, or give a template such as --path '/contacts/{id}'"
	} else if nearest := spell.Nearest(name, names); nearest != "" {
		advice = fmt.Sprintf("the nearest is %.40q", nearest)
	}
	return errorAt(header.line, "no column is named %q among %.40q; %s", name, names[:min(len(names), 12)], advice)
}

// byShape is for when no column's name is known. It takes the delimiter that
// splits most rows alike, and as the header the first row that is no title. It
// returns its best guess even with an error.
func byShape(layouts []layout, fixed bool) (layout, error) {
	var (
		best         = layouts[0]
		width, count int
		rival        rune
	)
	for _, l := range layouts {
		w, n := l.commonWidth()
		switch {
		case n > count:
			best = l
			width = w
			count = n
			rival = 0
		case n == count && n > 0:
			rival = l.delimiter
		}
	}
	if 2*count < len(best.rows)-count && !fixed {
		return best, nil // one column, with a delimiter in the odd cell
	}
	firstLine := best.rows[0].line
	for !fixed && best.startsWithTitle(width) {
		best.titles = append(best.titles, best.rows[0])
		best.rows = best.rows[1:]
	}
	header := best.rows[0]
	if rival != 0 {
		return best, errorAt(header.line, "either %q or %q could separate the columns; choose with --delimiter", best.delimiter, rival)
	}
	i := slices.IndexFunc(header.cells, looksLikeData.MatchString)
	if i >= 0 && !fixed {
		return best, errorAt(header.line, "%.40q looks like data, not a column's name; add a header row, or name its line with --header-line", header.cells[i])
	}
	if header.line > firstLine && header.filled() == 2 && strings.HasPrefix(header.cells[1], " ") {
		return best, errorAt(header.line, "this could be the header, or one value with %q in it; name the header's line with --header-line", best.delimiter)
	}
	return best, nil
}

var looksLikeData = regexp.MustCompile(`^\s*([-+]?\d[\d.,:/ -]*|\S+@\S+\.\S+|https?://\S+)\s*$`)

// commonWidth returns the most frequent number of cells above one.
func (l layout) commonWidth() (width, count int) {
	counts := map[int]int{}
	for _, r := range l.rows {
		w := len(r.cells)
		if w > 1 {
			counts[w]++
			if counts[w] >= count {
				width = w
				count = counts[w]
			}
		}
	}
	return width, count
}

// startsWithTitle reports whether the first row is a lone cell above a table,
// or part of a narrower block that a blank line sets apart from it.
func (l layout) startsWithTitle(width int) bool {
	const labelAndValue = 2
	title := l.rows[0].filled()
	i := slices.IndexFunc(l.rows, func(r row) bool { return len(r.cells) >= width && r.filled() > title })
	if i < 0 || title > labelAndValue {
		return false
	}
	setApart := l.rows[i].line > l.rows[i-1].line+1
	return title == 1 || setApart && !slices.ContainsFunc(l.rows[i].cells, looksLikeData.MatchString)
}

var (
	totalLabel = regexp.MustCompile(`(?i)^((grand |sub-?)?totals?|sum|summe|gesamt|totaal|totale|итого|合计|合計):?$`)
	amount     = regexp.MustCompile(`^[^\pL]*\d[^\pL]*$`)
	unit       = regexp.MustCompile(`^(\(.{1,12}\)|\[\D{1,12}\]|[-=_%$€£]+)$`)
)

// decoration says what r is if it is there for people to read, or returns "".
func (r row) decoration(header row) string {
	var cells []string
	for _, cell := range r.cells {
		cell = strings.TrimSpace(cell)
		if cell != "" {
			cells = append(cells, cell)
		}
	}
	all := func(cells []string, pattern *regexp.Regexp) bool {
		return !slices.ContainsFunc(cells, func(cell string) bool { return !pattern.MatchString(cell) })
	}
	switch {
	case len(cells) > 1 && totalLabel.MatchString(cells[0]) && all(cells[1:], amount):
		return "a row of totals"
	case r.line == header.line+1 && len(header.cells) > 1 && all(cells, unit):
		return "a row of units or a rule"
	}
	return ""
}

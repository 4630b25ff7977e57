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

// withHeaderAt returns l with its row i as the header, and those above as titles.
func (l layout) withHeaderAt(i int) layout {
	return layout{delimiter: l.delimiter, rows: l.rows[i:], titles: l.rows[:i]}
}

// findLayout works out the delimiter and the header of a file that has the
// wanted columns. It returns io.EOF for a file with nothing in it.
func findLayout(sample string, wanted []string, options Options) (layout, error) {
	delimiters, firstLine, err := candidateDelimiters(sample, options.Delimiter)
	if err != nil {
		return layout{}, err
	}
	headerGiven := options.HeaderLine != 0
	var layouts []layout
	for _, delimiter := range delimiters {
		var l layout
		l, err = splitSample(sample, delimiter, max(firstLine, options.HeaderLine))
		if len(l.rows) > 0 {
			layouts = append(layouts, l)
		} else if errors.Is(err, io.EOF) && !headerGiven {
			return layout{}, err
		}
	}

	switch {
	case headerGiven && (len(layouts) == 0 || layouts[0].rows[0].line != options.HeaderLine):
		return layout{}, errorAt(options.HeaderLine, "--header-line names a line on which no columns start")
	case len(layouts) == 0:
		return layout{}, err
	case len(wanted) > 0:
		return layoutByNames(layouts, wanted, headerGiven)
	}
	return layoutByShape(layouts, headerGiven)
}

var sepLine = regexp.MustCompile(`^"?(?i:sep)=(.)"?[,;\t ]*\n`)

// candidateDelimiters returns the delimiters to try, and the first line that may be data.
func candidateDelimiters(sample, option string) (delimiters []rune, firstLine int, err error) {
	delimiters = []rune(",;\t|")
	firstLine = 1
	declared := sepLine.FindStringSubmatch(sample)
	if declared != nil {
		delimiters = []rune(declared[1])
		firstLine = 2
	}
	switch {
	case strings.EqualFold(option, "tab") || option == `\t`:
		delimiters = []rune{'\t'}
	case utf8.RuneCountInString(option) == 1 && option != `"` && option != "\n":
		delimiters = []rune(option)
	case option != "":
		return nil, 0, fmt.Errorf(`--delimiter is one character or "tab", not %q`, option)
	}
	return delimiters, firstLine, nil
}

// splitSample reads the rows that are not blank, and says what stopped it.
func splitSample(sample string, delimiter rune, firstLine int) (layout, error) {
	l := layout{delimiter: delimiter}
	in := newRowReader(strings.NewReader(sample), delimiter)
	for len(l.rows) < sampleRows {
		r, err := in.next()
		if r.line == 0 {
			return l, err
		}
		if r.line >= firstLine && r.filledCells() > 0 {
			l.rows = append(l.rows, r)
		}
	}
	return l, nil
}

// normalizeName makes "First Name", "first-name" and "first_name" one name.
func normalizeName(name string) string {
	words := strings.Fields(separators.Replace(strings.ToLower(name)))
	return strings.Join(words, "_")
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
	normalized := normalizeName(name)
	return slices.ContainsFunc(r.cells, func(cell string) bool { return normalizeName(cell) == normalized })
}

// fieldFor returns the column that a placeholder such as {url:path} reads, if r is the header.
func (r row) fieldFor(name string) string {
	bare := route.WithoutSuffix(name)
	if bare != name && !r.has(name) {
		return bare
	}
	return name
}

// layoutByNames chooses as the header the first row that has all the wanted names.
func layoutByNames(layouts []layout, wanted []string, headerGiven bool) (layout, error) {
	isHeader := func(r row) bool { return len(r.missing(wanted)) == 0 }
	var best layout
	for _, l := range layouts {
		i := slices.IndexFunc(l.rows, isHeader)
		if i < 0 || (headerGiven && i > 0) {
			continue
		}
		if best.rows == nil || l.rows[i].filledCells() > best.rows[0].filledCells() {
			best = l.withHeaderAt(i)
		}
	}
	if best.rows == nil {
		return best, errNoSuchColumn(layouts, wanted, headerGiven)
	}
	if headerGiven {
		return best, nil
	}

	best, err := preferEarlier(best, layouts, isHeader)
	if err != nil {
		return best, err
	}
	for _, r := range best.rows[1:] {
		if r.filledCells() > best.rows[0].filledCells() && isHeader(r) {
			return best, errorAt(best.rows[0].line,
				"either this line or line %d could be the header; choose with --header-line",
				r.line)
		}
	}
	return best, nil
}

// preferEarlier looks for a header above best's, with another delimiter and rows
// that fit it. Those rows would otherwise be skipped as a title.
func preferEarlier(best layout, layouts []layout, isHeader func(row) bool) (layout, error) {
	for _, l := range layouts {
		i := slices.IndexFunc(l.rows, isHeader)
		if i < 0 || l.rows[i].filledCells() < 2 || l.rows[i].line >= best.rows[0].line {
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
			best = l.withHeaderAt(i)
		case fits(below[0]):
			return best, errorAt(header.line,
				"either this line or line %d could be the header; "+
					"send each export as a file of its own, or choose with --header-line",
				best.rows[0].line)
		}
	}
	return best, nil
}

func errNoSuchColumn(layouts []layout, wanted []string, headerGiven bool) error {
	l, _ := layoutByShape(layouts, headerGiven) // Even a doubtful header makes the message useful.
	header := l.rows[0]
	var names []string
	for _, cell := range header.cells {
		if !isBlank(cell) {
			names = append(names, strings.TrimSpace(cell))
		}
	}
	name := append(header.missing(wanted), wanted...)[0]
	nearest := spell.Nearest(name, names)
	var advice string
	switch {
	case name == "path":
		advice = "add one, or give a template such as --path '/contacts/{id}'"
	case nearest != "":
		advice = fmt.Sprintf("the nearest is %.40q", nearest)
	default:
		advice = "name one of those in the template"
	}
	return errorAt(header.line, "no column is named %q among %.40q; %s", name, names[:min(len(names), 12)], advice)
}

// layoutByShape is for when no column's name is known. It chooses the delimiter that
// splits most rows alike, and as the header the first row that is not a title. It
// returns its best guess even with an error.
func layoutByShape(layouts []layout, headerGiven bool) (layout, error) {
	var (
		best         = layouts[0]
		width, count int
		tied         rune // another delimiter that fits as well as the best
	)
	for _, l := range layouts {
		commonWidth, rowCount := l.commonWidth()
		switch {
		case rowCount > count:
			best = l
			width = commonWidth
			count = rowCount
			tied = 0
		case rowCount == count && rowCount > 0:
			tied = l.delimiter
		}
	}
	if 2*count < len(best.rows)-count && !headerGiven {
		return best, nil // The file has one column, and a few cells hold a delimiter.
	}

	firstLine := best.rows[0].line
	for !headerGiven && best.startsWithTitle(width) {
		best.titles = append(best.titles, best.rows[0])
		best.rows = best.rows[1:]
	}

	header := best.rows[0]
	if tied != 0 {
		return best, errorAt(header.line, "either %q or %q could separate the columns; choose with --delimiter",
			best.delimiter, tied)
	}
	i := slices.IndexFunc(header.cells, looksLikeData.MatchString)
	if i >= 0 && !headerGiven {
		return best, errorAt(header.line,
			"%.40q looks like data, not a column's name; add a header row, or name its line with --header-line",
			header.cells[i])
	}
	if header.line > firstLine && header.filledCells() == 2 && strings.HasPrefix(header.cells[1], " ") {
		return best, errorAt(header.line,
			"this could be the header, or one value with %q in it; name the header's line with --header-line",
			best.delimiter)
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
	titleCells := l.rows[0].filledCells()
	i := slices.IndexFunc(l.rows, func(r row) bool { return len(r.cells) >= width && r.filledCells() > titleCells })
	if i < 0 || titleCells > labelAndValue {
		return false
	}
	setApart := l.rows[i].line > l.rows[i-1].line+1
	return titleCells == 1 || (setApart && !slices.ContainsFunc(l.rows[i].cells, looksLikeData.MatchString))
}

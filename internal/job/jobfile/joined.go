package jobfile

import (
	"regexp"
	"slices"
	"strings"
)

// A likeness says how much a row resembles the header.
type likeness uint8

const (
	notAHeader likeness = iota
	// perhapsAHeader has some of the columns' names, as a row of data can too.
	perhapsAHeader
	// anotherHeader names columns, but not the same ones in the same order.
	anotherHeader
	sameHeader
)

// A joinDetector finds where exports were joined end to end. If the next export has
// other columns, its cells would be sent under the wrong names.
type joinDetector struct {
	header row
	// names are the header's cells as nameOf gives them, and isName has those that are words.
	names  []string
	isName map[string]bool
	// identifying holds the columns that say which job a row is. Other columns often hold
	// their own names, as in a table of permissions, but these hardly ever do.
	identifying []int
	// identifyingIsKnown is false where the first column only stands in for them.
	identifyingIsKnown bool
	// titles are the rows above the header.
	titles []row
	// previous is the last row that was accepted as data.
	previous row
	// sawNumbers and sawText say what each column has contained.
	sawNumbers, sawText []bool
	// sawOwnName says that a row of data has contained some column's own name.
	sawOwnName bool
	// rows counts the rows of data, and wordyRows those that start with no number or code.
	rows, wordyRows int
}

func newJoinDetector(header row, titles []row, identifying []int) *joinDetector {
	d := &joinDetector{
		header:             header,
		titles:             titles,
		identifying:        identifying,
		identifyingIsKnown: len(identifying) > 0,
		isName:             map[string]bool{},
	}
	for _, cell := range header.withoutTrailingBlanks() {
		d.names = append(d.names, nameOf(cell))
		if !isBlank(cell) && !looksLikeData.MatchString(cell) {
			d.isName[nameOf(cell)] = true
		}
	}
	if len(identifying) == 0 {
		firstNamed := slices.IndexFunc(header.cells, func(cell string) bool { return !isBlank(cell) })
		d.identifying = []int{firstNamed}
	}
	d.sawNumbers = make([]bool, len(d.names))
	d.sawText = make([]bool, len(d.names))
	return d
}

// check reports whether r repeats the header, and refuses a second header whose columns
// may differ. If the user has given the header's line, a row that is only perhaps a
// header counts as data.
func (d *joinDetector) check(r row, headerGiven bool) (repeats bool, err error) {
	likeness := d.compare(r)
	switch {
	case likeness == sameHeader && !headerGiven && d.followsTitle():
		return false, errorAt(d.previous.line,
			"this looks like the title above the repeated header on line %d; "+
				"remove it or, if it is data, remove that header",
			r.line)
	case likeness == sameHeader:
		d.previous = row{}
		return true, nil
	case likeness == anotherHeader:
		return false, errorAt(r.line,
			"this is a second header, whose columns differ from those on line %d; "+
				"send each export as a file of its own",
			d.header.line)
	case likeness == perhapsAHeader && !headerGiven:
		return false, errorAt(r.line,
			"this looks like a second header; "+
				"send each export as a file of its own, or set --header-line %d if it is data",
			d.header.line)
	}
	d.recordData(r)
	return false, nil
}

func (d *joinDetector) recordData(r row) {
	d.previous = r
	d.rows++
	if d.wordyRows < 2 && r.startsWithWords() { // followsTitle needs no higher count.
		d.wordyRows++
	}
	for i, cell := range r.cells[:min(len(r.cells), len(d.names))] {
		switch {
		case d.sawText[i] || isBlank(cell):
		case looksLikeData.MatchString(cell):
			d.sawNumbers[i] = true
		default:
			d.sawText[i] = true
		}
	}
}

// compare says how much r resembles the header. It may set sawOwnName.
func (d *joinDetector) compare(r row) likeness {
	cells := r.withoutTrailingBlanks()
	names := namesOf(cells)
	if len(cells) > 1 && slices.Equal(names, d.names) {
		return sameHeader
	}

	// Count the columns' names in the row, and those that stand in their own column.
	named := map[string]bool{}
	var inPlace int
	for i, name := range names {
		if !d.isName[name] {
			continue
		}
		if named[name] {
			return notAHeader // A header has each name once.
		}
		named[name] = true
		if i < len(d.names) && name == d.names[i] {
			inPlace++
		}
	}
	if len(named) == 0 {
		return notAHeader
	}

	idHoldsOwnName := slices.ContainsFunc(d.identifying, func(i int) bool {
		return i < len(names) && names[i] == d.names[i]
	})
	// Columns can be named for years or days, if the first header's are or the rest agrees.
	mayHoldNumbers := inPlace > 1 || (idHoldsOwnName && slices.ContainsFunc(d.header.cells, looksLikeData.MatchString))
	if !mayHoldNumbers && d.hasDataCell(cells) {
		return notAHeader
	}

	hasIDName := d.hasIdentifyingName(names)
	textForNumbers := d.hasTextForNumbers(cells)
	allNames := len(named) > 1 && hasIDName && (len(named) == r.filledCells() || len(named) == len(d.isName))
	// Two words, such as "value,key", can be a row of data by chance.
	if allNames && (textForNumbers || len(named) > 2) {
		return anotherHeader
	}

	// What follows are weaker signs, any one of which leaves the row in doubt.
	moved := len(named) - inPlace
	reordered := moved > 1 && r.filledCells() == len(cells) && 2*len(named) >= len(cells)
	// With no other name beside it, the id column's name must be spelt exactly as in the
	// header, since "ID" may be Idaho.
	idHoldsOwnName = idHoldsOwnName && (len(named) > 1 || d.repeatsIdentifyingCell(cells))
	allButOneInPlace := inPlace > 1 && inPlace == len(d.names)-1 && len(names) == len(d.names)
	idColumn := d.identifying[0]
	onlyIDRenamed := allButOneInPlace && !d.sawOwnName &&
		idColumn < len(names) && looksLikeIDName.MatchString(names[idColumn])
	namesForNumbers := textForNumbers && (hasIDName || len(named) > 1)
	if inPlace > 0 && !idHoldsOwnName && !onlyIDRenamed {
		d.sawOwnName = true
	}
	if idHoldsOwnName || onlyIDRenamed || allNames || reordered || namesForNumbers {
		return perhapsAHeader
	}
	return notAHeader
}

// looksLikeIDName tells a renamed id column from a row such as "ann,read,write",
// whose other cells hold their columns' names.
var looksLikeIDName = regexp.MustCompile(`^(?:id|uuid|ref|reference|key|code|sku|number|email)$`)

func (d *joinDetector) repeatsIdentifyingCell(cells []string) bool {
	return d.identifyingIsKnown && slices.ContainsFunc(d.identifying, func(i int) bool {
		return i < len(cells) && strings.TrimSpace(cells[i]) == strings.TrimSpace(d.header.cells[i])
	})
}

// nameOf makes "First Name", "first_name" and "FirstName" one name. It leaves a
// long cell as it is, which saves work, since such a cell is seldom a name.
func nameOf(cell string) string {
	const longestName = 100
	cell = strings.TrimSpace(cell)
	if len(cell) > longestName {
		return cell
	}
	return strings.ReplaceAll(normalizeName(cell), "_", "")
}

func namesOf(cells []string) []string {
	names := make([]string, len(cells))
	for i, cell := range cells {
		names[i] = nameOf(cell)
	}
	return names
}

func (d *joinDetector) hasIdentifyingName(names []string) bool {
	return slices.ContainsFunc(d.identifying, func(i int) bool { return slices.Contains(names, d.names[i]) })
}

// hasDataCell reports whether some cell is a number, an address or the like, and not a column's name.
func (d *joinDetector) hasDataCell(cells []string) bool {
	return slices.ContainsFunc(cells, func(cell string) bool {
		return looksLikeData.MatchString(cell) && !slices.Contains(d.names, nameOf(cell))
	})
}

// hasTextForNumbers reports whether text stands in a column that has contained only numbers or the like.
func (d *joinDetector) hasTextForNumbers(cells []string) bool {
	for i, cell := range cells[:min(len(cells), len(d.names))] {
		if d.sawNumbers[i] && !d.sawText[i] && !isBlank(cell) && !looksLikeData.MatchString(cell) {
			return true
		}
	}
	return false
}

// followsTitle reports whether the previous row starts as one of the file's titles
// does, or is a lone cell of words in a file that has titles or whose rows start with ids.
func (d *joinDetector) followsTitle() bool {
	if d.previous.filledCells() == 0 {
		return false
	}
	start := strings.TrimSpace(d.previous.cells[0])
	if start == "" || looksLikeData.MatchString(start) {
		return false
	}
	for _, title := range d.titles {
		if strings.TrimSpace(title.cells[0]) == start {
			return true
		}
	}
	othersStartWithIDs := d.rows > 1 && d.wordyRows == 1
	return d.previous.filledCells() == 1 && d.previous.startsWithWords() && (othersStartWithIDs || len(d.titles) > 0)
}

// checkTitles refuses rows above the header that are an export of their own, and
// would be skipped in silence. A block that a blank line sets apart, and that has
// no identifying column, is a summary.
func (d *joinDetector) checkTitles() error {
	for i := 0; i+1 < len(d.titles); i++ {
		title := d.titles[i]
		hasRows := len(d.titles[i+1].cells) == len(title.cells)
		setApart := d.titles[len(d.titles)-1].line+1 < d.header.line
		isSummary := setApart && !d.hasIdentifyingName(namesOf(title.cells))
		if hasRows && !isSummary && len(d.names) > 1 && d.compare(title) != notAHeader {
			return errorAt(title.line,
				"this looks like the header of another export, above the one on line %d; "+
					"send each export as a file of its own, or choose with --header-line",
				d.header.line)
		}
	}
	return nil
}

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

// seams finds where exports were joined end to end.
type seams struct {
	header row
	// names are the header's cells as nameOf gives them, and isName has those that are words.
	names  []string
	isName map[string]bool
	// naming holds the columns that say which job a row is. Other columns often hold
	// their own names, as in a table of permissions, but these hardly ever do.
	naming []int
	// namingIsKnown is false where the first column only stands in for them.
	namingIsKnown bool
	// titles are the rows above the header.
	titles []row
	// previous is the last row that was taken as data.
	previous row
	// heldNumbers and heldText say what each column has held.
	heldNumbers, heldText []bool
	// heldOwnNames says that a row of data has held some column's own name.
	heldOwnNames bool
	// rows counts the rows of data, and wordyRows those that start with no number or code.
	rows, wordyRows int
}

func newSeams(header row, titles []row, naming []int) *seams {
	s := &seams{header: header, titles: titles, naming: naming, namingIsKnown: len(naming) > 0, isName: map[string]bool{}}
	for _, cell := range header.withoutTrailingBlanks() {
		s.names = append(s.names, nameOf(cell))
		if !isBlank(cell) && !looksLikeData.MatchString(cell) {
			s.isName[nameOf(cell)] = true
		}
	}
	if len(naming) == 0 {
		s.naming = []int{slices.IndexFunc(header.cells, func(cell string) bool { return !isBlank(cell) })}
	}
	s.heldNumbers = make([]bool, len(s.names))
	s.heldText = make([]bool, len(s.names))
	return s
}

// check reports whether r repeats the header, and refuses a seam across which the
// columns may change. If literal, a row that is only perhaps a header is data.
func (s *seams) check(r row, literal bool) (repeats bool, _ error) {
	like := s.compare(r)
	switch {
	case like == sameHeader && !literal && s.followsTitle():
		return false, errorAt(s.previous.line, "this looks like the title above the repeated header on line %d; remove it or, if it is data, remove that header", r.line)
	case like == sameHeader:
		s.previous = row{}
		return true, nil
	case like == anotherHeader:
		return false, errorAt(r.line, "this is a second header, whose columns differ from those on line %d; send each export as a file of its own", s.header.line)
	case like == perhapsAHeader && !literal:
		return false, errorAt(r.line, "this looks like a second header; send each export as a file of its own, or set --header-line %d if it is data", s.header.line)
	}
	s.noteData(r)
	return false, nil
}

func (s *seams) noteData(r row) {
	s.previous = r
	s.rows++
	if s.wordyRows < 2 && r.startsWithWords() { // followsTitle needs no higher count
		s.wordyRows++
	}
	for i, cell := range r.cells[:min(len(r.cells), len(s.names))] {
		switch {
		case s.heldText[i] || isBlank(cell):
		case looksLikeData.MatchString(cell):
			s.heldNumbers[i] = true
		default:
			s.heldText[i] = true
		}
	}
}

func (s *seams) compare(r row) likeness {
	cells := r.withoutTrailingBlanks()
	names := namesOf(cells)
	if len(cells) > 1 && slices.Equal(names, s.names) {
		return sameHeader
	}
	named := map[string]bool{}
	var inPlace int
	for i, name := range names {
		if !s.isName[name] {
			continue
		}
		if named[name] {
			return notAHeader // a header has each name once
		}
		named[name] = true
		if i < len(s.names) && name == s.names[i] {
			inPlace++
		}
	}
	if len(named) == 0 {
		return notAHeader
	}
	namesItself := slices.ContainsFunc(s.naming, func(i int) bool { return i < len(names) && names[i] == s.names[i] })
	// Columns can be named for years or days, if the first header's are or the rest agrees.
	mayHoldNumbers := inPlace > 1 || namesItself && slices.ContainsFunc(s.header.cells, looksLikeData.MatchString)
	if !mayHoldNumbers && s.holdsData(cells) {
		return notAHeader
	}
	hasNamingName := s.hasNamingName(names)
	textForNumbers := s.hasTextForNumbers(cells)
	allNames := len(named) > 1 && hasNamingName && (len(named) == r.filled() || len(named) == len(s.isName))
	// Two words, such as "value,key", can be a row of data by chance.
	if allNames && (textForNumbers || len(named) > 2) {
		return anotherHeader
	}
	moved := len(named) - inPlace
	reordered := moved > 1 && r.filled() == len(cells) && 2*len(named) >= len(cells)
	// With no other name beside it, the id's own must be spelt as in the header: ID may be Idaho.
	namesItself = namesItself && (len(named) > 1 || s.repeatsNamingCell(cells))
	onlyIDRenamed := inPlace > 1 && inPlace == len(s.names)-1 && len(names) == len(s.names) && s.naming[0] < len(names) && looksLikeIDName.MatchString(names[s.naming[0]])
	onlyIDRenamed = onlyIDRenamed && !s.heldOwnNames
	s.heldOwnNames = s.heldOwnNames || (inPlace > 0 && !namesItself && !onlyIDRenamed)
	if namesItself || onlyIDRenamed || allNames || reordered || textForNumbers && (hasNamingName || len(named) > 1) {
		return perhapsAHeader
	}
	return notAHeader
}

// looksLikeIDName tells a renamed id column from a row such as "ann,read,write",
// whose other cells hold their columns' names.
var looksLikeIDName = regexp.MustCompile(`^(?:id|uuid|ref|reference|key|code|sku|number|email)$`)

func (s *seams) repeatsNamingCell(cells []string) bool {
	return s.namingIsKnown && slices.ContainsFunc(s.naming, func(i int) bool {
		return i < len(cells) && strings.TrimSpace(cells[i]) == strings.TrimSpace(s.header.cells[i])
	})
}

// nameOf makes "First Name", "first_name" and "FirstName" one name. It spares
// long cells the work, since they are seldom names.
func nameOf(cell string) string {
	const longestName = 100
	cell = strings.TrimSpace(cell)
	if len(cell) > longestName {
		return cell
	}
	return strings.ReplaceAll(fold(cell), "_", "")
}

func namesOf(cells []string) []string {
	names := make([]string, len(cells))
	for i, cell := range cells {
		names[i] = nameOf(cell)
	}
	return names
}

func (s *seams) hasNamingName(names []string) bool {
	return slices.ContainsFunc(s.naming, func(i int) bool { return slices.Contains(names, s.names[i]) })
}

// holdsData reports whether some cell is a number, an address or the like, and not a column's name.
func (s *seams) holdsData(cells []string) bool {
	return slices.ContainsFunc(cells, func(cell string) bool {
		return looksLikeData.MatchString(cell) && !slices.Contains(s.names, nameOf(cell))
	})
}

// hasTextForNumbers reports whether text stands in a column that has held only numbers or the like.
func (s *seams) hasTextForNumbers(cells []string) bool {
	for i, cell := range cells[:min(len(cells), len(s.names))] {
		if s.heldNumbers[i] && !s.heldText[i] && !isBlank(cell) && !looksLikeData.MatchString(cell) {
			return true
		}
	}
	return false
}

// followsTitle reports whether the previous row starts as one of the file's titles
// does, or is a lone cell of words in a file that has titles or whose rows start with ids.
func (s *seams) followsTitle() bool {
	if s.previous.filled() == 0 {
		return false
	}
	start := strings.TrimSpace(s.previous.cells[0])
	if start == "" || looksLikeData.MatchString(start) {
		return false
	}
	for _, title := range s.titles {
		if strings.TrimSpace(title.cells[0]) == start {
			return true
		}
	}
	othersStartWithIDs := s.rows > 1 && s.wordyRows == 1
	return s.previous.filled() == 1 && s.previous.startsWithWords() && (othersStartWithIDs || len(s.titles) > 0)
}

// checkTitles refuses rows above the header that are an export of their own, and
// would be skipped in silence. A block that a blank line sets apart, and that has
// no naming column, is a summary.
func (s *seams) checkTitles() error {
	for i := 0; i+1 < len(s.titles); i++ {
		title := s.titles[i]
		hasRows := len(s.titles[i+1].cells) == len(title.cells)
		setApart := s.titles[len(s.titles)-1].line+1 < s.header.line
		isSummary := setApart && !s.hasNamingName(namesOf(title.cells))
		if hasRows && !isSummary && len(s.names) > 1 && s.compare(title) != notAHeader {
			return errorAt(title.line, "this looks like the header of another export, above the one on line %d; send each export as a file of its own, or choose with --header-line", s.header.line)
		}
	}
	return nil
}

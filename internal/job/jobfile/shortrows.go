package jobfile

import (
	"cmp"
	"slices"
	"strings"
)

// A cellKind is a rough class of a cell's text. The cells of one column are usually of
// one kind.
type cellKind uint8

const (
	wordsCell cellKind = iota
	// numberCell also covers dates and addresses.
	numberCell
	// codeCell is one word with a digit in it, such as A17, or one like MUG-RED.
	codeCell
)

func kindOf(cell string) cellKind {
	cell = strings.TrimSpace(cell)
	switch {
	case looksLikeData.MatchString(cell):
		return numberCell
	case (strings.ContainsAny(cell, "0123456789") || isCapitalsWithHyphen(cell)) && !strings.Contains(cell, " "):
		return codeCell
	}
	return wordsCell
}

func isCapitalsWithHyphen(cell string) bool {
	return strings.ContainsAny(cell, "-_") && cell == strings.ToUpper(cell)
}

func (r row) startsWithWords() bool {
	return !isBlank(r.cells[0]) && kindOf(r.cells[0]) == wordsCell
}

// shortRows tells damaged rows from those whose trailing blanks were dropped. An
// exporter that drops them does so throughout, so a file is refused only if damage
// accounts for every one of its short rows.
type shortRows struct {
	// width is the number of cells up to the last named column.
	width int
	// pending is the previous row, if it is short and not yet accounted for.
	pending *row
	// dropsBlanks says that some short row shows no sign of damage.
	dropsBlanks bool
	// damage describes the first place that seems damaged, and damaged counts them all.
	damage  error
	damaged int
	// onlyAddsUp says that two rows are suspected only because their lengths add up to
	// one row's. That is a sign of damage if it is the only one, and otherwise chance.
	onlyAddsUp bool
	// sawID and sawWords say how the rows that are not short have started.
	sawID, sawWords bool
	// sawTail says that a short row was suspected because it starts with words, where
	// the others start with ids.
	sawTail bool
}

func newShortRows(header row) shortRows {
	return shortRows{width: len(header.withoutTrailingBlanks())}
}

func (s *shortRows) add(r row) {
	// A row of one cell is refused whatever the others are.
	if s.dropsBlanks || len(r.cells) == 1 {
		return
	}
	isShort := len(r.cells) < s.width
	if isShort && s.pending != nil && s.areOneRow(*s.pending, r) {
		s.onlyAddsUp = s.onlyAddsUp || kindOf(s.pending.cells[0]) == kindOf(r.cells[0])
		s.recordDamage(errorAt(s.pending.line,
			"this row and line %d look like one row broken in two; "+
				"join them, with quotes around a cell that holds a line break or, if they are two rows, "+
				"add the delimiters of their blank cells",
			r.line))
		return
	}
	s.resolvePending()
	switch {
	case isShort:
		s.pending = new(r)
	case s.sawWords:
	case r.startsWithWords():
		s.sawWords = true
	case !isBlank(r.cells[0]):
		s.sawID = true
	}
}

// areOneRow reports whether two short rows add up to one that was broken between
// two cells, or inside one.
func (s *shortRows) areOneRow(first, second row) bool {
	switch len(first.cells) + len(second.cells) {
	case s.width:
		return true
	case s.width + 1:
		sameKind := func(a, b string) bool { return kindOf(a) == kindOf(b) }
		alike := slices.EqualFunc(first.cells, second.cells, sameKind)
		// Of three columns, any two rows that lack the last add up.
		return !alike || (s.width > 3 && first.startsWithWords())
	}
	return false
}

// resolvePending decides about a short row that the next row does not complete.
func (s *shortRows) resolvePending() {
	r := s.pending
	switch {
	case r == nil:
	case s.sawID && !s.sawWords && r.startsWithWords():
		s.sawTail = true
		s.recordDamage(errorAt(r.line,
			"this short row starts unlike the others, so it looks like the rest of the row above; "+
				"put quotes around a cell that holds a line break or, if it is a row, "+
				"add the delimiters of its blank cells"))
	default:
		s.dropsBlanks = true
		s.pending = nil
	}
}

func (s *shortRows) recordDamage(err error) {
	s.damage = cmp.Or(s.damage, err)
	s.damaged++
	s.pending = nil
}

// endExport is called at a repeated header.
func (s *shortRows) endExport() {
	if s.pending != nil {
		s.recordCut("an export")
	}
}

func (s *shortRows) recordCut(what string) {
	s.recordDamage(errorAt(s.pending.line,
		"%s ends in a row with %d of %d cells, so it seems to be cut short; "+
			"export it again or, if the other cells are blank, add their delimiters",
		what, len(s.pending.cells), s.width))
}

// checkAtEnd returns the file's first damage, if it has any.
func (s *shortRows) checkAtEnd() error {
	if s.pending != nil && s.pending.noLineEnd {
		s.recordCut("the file")
	}
	s.resolvePending()
	addsUpByChance := s.onlyAddsUp && s.damaged > 1
	tailIsOrdinary := s.sawTail && s.sawWords
	if s.dropsBlanks || addsUpByChance || tailIsOrdinary {
		return nil
	}
	return s.damage
}

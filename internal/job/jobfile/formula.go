package jobfile

import (
	"fmt"
	"regexp"
	"slices"
	"strings"
)

// Exporters write ="00123" or =T("00123") so that a spreadsheet keeps the zeros.
// Some put that in quotes, as any cell with a quote should be, and some do not.
var (
	textFormula = regexp.MustCompile(`^=(?:"((?:[^"]|"")*)"|[Tt]?\("((?:[^"]|"")*)"\))$`)
	// otherTextFormula finds the start of other formulas that stand for a text. Any
	// formula besides those may be data that is meant for a spreadsheet's API.
	otherTextFormula = regexp.MustCompile(`(?i)^=\s*((T|TEXT|CONCAT|CONCATENATE)?\(\s*"|"|T\(|TEXT\(\d|0\d+$)`)
	functionCall     = regexp.MustCompile(`^=[\w.]*\(`)
	openText         = regexp.MustCompile(`^=[^"]*"[^"]*$`)
)

func startsLikeFormula(cell string) bool {
	return strings.HasPrefix(strings.TrimSpace(cell), "=")
}

// unwrapText returns the text of a formula such as ="00123".
func unwrapText(cell string) (text string, ok bool) {
	if !startsLikeFormula(cell) {
		return "", false
	}
	m := textFormula.FindStringSubmatch(strings.TrimSpace(cell))
	if m == nil {
		return "", false
	}
	return strings.ReplaceAll(m[1]+m[2], `""`, `"`), true
}

// checkFormulas refuses a formula that stands where its value was meant.
func (s *csvSource) checkFormulas(r row) error {
	for _, i := range r.formulas {
		cell := strings.TrimSpace(r.cells[i])
		standsForText := otherTextFormula.MatchString(cell)
		endsTheFile := r.noLineEnd && i == len(r.cells)-1
		if standsForText && endsTheFile && openText.MatchString(cell) {
			return fmt.Errorf("the file ends inside the formula %.40q, so it seems to be cut short; export it again",
				cell)
		}
		identifiesJob := slices.Contains(s.identifying, i) && functionCall.MatchString(cell)
		if !s.headerGiven && (standsForText || identifiesJob) {
			return fmt.Errorf("cell %d, %.40q, is a formula, not a value; "+
				"export the values, or set --header-line %d to send it as it is",
				i+1, cell, s.header.line)
		}
	}
	return nil
}

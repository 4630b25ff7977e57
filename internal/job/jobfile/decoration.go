package jobfile

import (
	"regexp"
	"slices"
	"strings"
)

var (
	totalLabel = regexp.MustCompile(`(?i)^((grand |sub-?)?totals?|sum|summe|gesamt|totaal|totale|итого|合计|合計):?$`)
	amount     = regexp.MustCompile(`^[^\pL]*\d[^\pL]*$`)
	unit       = regexp.MustCompile(`^(\(.{1,12}\)|\[\D{1,12}\]|[-=_%$€£]+)$`)
)

// decoration describes r if it is there only for people to read, as a row of totals is.
// Otherwise it returns "".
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

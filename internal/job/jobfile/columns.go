package jobfile

import (
	"encoding/json"
	"fmt"
	"slices"
	"strings"

	"github.com/sluice/sluice/internal/job"
	"github.com/sluice/sluice/internal/text/spell"
)

// A column is named for a job's field or, as "query.page" is, for a member of one.
type column struct {
	index         int
	field, member string
}

// objectFields can be spread over columns, or given as JSON in one.
var objectFields = []string{"query", "headers", "body", "cost", "metadata"}

// minTypoLength keeps "bid" and "post" from counting as slips for id and cost.
const minTypoLength = 6

// bindJobColumns moves the columns that are named like job fields from t.data
// to t.columns.
func (t *table) bindJobColumns() error {
	fields := job.Fields()
	var rest []int
	for _, i := range t.data {
		name := t.header.cells[i]
		field, member, nested := strings.Cut(name, ".")
		field = fold(field)
		if field == "header" && nested {
			field = "headers"
		}
		if !slices.Contains(fields, field) || nested && !slices.Contains(objectFields, field) {
			nearest := spell.Nearest(field, fields)
			if len(nearest) >= minTypoLength && spell.OneTypo(field, nearest) && !slices.Contains(t.fields, i) {
				return fmt.Errorf("%s: unknown column; did you mean %q?", name, nearest)
			}
			rest = append(rest, i)
			continue
		}
		if slices.ContainsFunc(t.columns, func(c column) bool { return c.field == field && (c.member == member || c.member == "" || member == "") }) {
			return twoColumns(name)
		}
		t.columns = append(t.columns, column{i, field, member})
		if field == "api" || field == "key" || field == "id" || field == "path" {
			t.naming = append(t.naming, i)
		}
	}
	if slices.ContainsFunc(t.columns, func(c column) bool { return strings.HasPrefix(c.field, "body") }) {
		rest = nil // an empty body cell means no body
	}
	t.data = rest
	return nil
}

// jobFromColumns reads a row that spells out a job. A blank cell is an absent field.
func (t *table) jobFromColumns(cells []string, event []byte) (job.Job, error) {
	var whole object
	nested := map[string]object{}
	for _, c := range t.columns {
		cell := cells[c.index]
		trimmed := strings.TrimSpace(cell)
		structured := slices.Contains(objectFields, c.field) || c.field == "notify"
		switch {
		case trimmed == "":
		case c.member != "":
			nested[c.field] = nested[c.field].addText(c.member, cell)
		case structured && (trimmed[0] == '{' || trimmed[0] == '[') && json.Valid([]byte(cell)):
			whole = whole.add(c.field, []byte(cell))
		case structured && strings.HasPrefix(strings.TrimLeft(trimmed, "[ "), "{"):
			return job.Job{}, &job.Error{Field: c.field, Message: "the cell starts like JSON, but is not valid JSON"}
		default:
			whole = whole.addText(c.field, cell)
		}
	}
	for _, field := range objectFields {
		members := nested[field]
		if members != nil {
			whole = whole.add(field, members.close())
		}
	}
	return t.templates.complete(whole.close(), event)
}

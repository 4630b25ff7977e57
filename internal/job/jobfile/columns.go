package jobfile

import (
	"encoding/json"
	"fmt"
	"slices"
	"strings"

	"github.com/sluice/sluice/internal/job"
	"github.com/sluice/sluice/internal/text/spell"
)

// A jobColumn is named for a job's field or, as "query.page" is, for a member of one.
type jobColumn struct {
	index         int
	field, member string
}

// columnFields are the job fields that a column can be named for. A new job field does
// not join them: a column of its name is data in today's files, and must stay data.
var columnFields = []string{
	"path", "api", "key", "id", "method", "query", "headers", "body", "body_base64", "body_json",
	"cost", "priority", "not_before", "expires_at", "metadata", "notify", "task_token",
}

// objectFields can be spread over columns, or given as JSON in one.
var objectFields = []string{"query", "headers", "body", "cost", "metadata"}

// minTypoLength keeps "bid" and "post" from counting as typos for id and cost.
const minTypoLength = 6

// bindJobColumns moves the columns that are named like job fields from bodyColumns to
// jobColumns.
func (s *csvSource) bindJobColumns() error {
	var rest []int
	for _, i := range s.bodyColumns {
		name := s.header.cells[i]
		field, member, nested := strings.Cut(name, ".")
		field = normalizeName(field)
		if field == "header" && nested {
			field = "headers"
		}

		isJobField := slices.Contains(columnFields, field) && (!nested || slices.Contains(objectFields, field))
		if !isJobField {
			nearest := spell.Nearest(field, columnFields)
			isTypo := len(nearest) >= minTypoLength && spell.OneTypo(field, nearest)
			if isTypo && !slices.Contains(s.fieldColumns, i) {
				return fmt.Errorf("%s: unknown column; did you mean %q?", name, nearest)
			}
			rest = append(rest, i)
			continue
		}

		clashes := func(c jobColumn) bool {
			return c.field == field && (c.member == member || c.member == "" || member == "")
		}
		if slices.ContainsFunc(s.jobColumns, clashes) {
			return errTwoColumns(name)
		}
		s.jobColumns = append(s.jobColumns, jobColumn{index: i, field: field, member: member})
		if field == "api" || field == "key" || field == "id" || field == "path" {
			s.identifying = append(s.identifying, i)
		}
	}

	isBody := func(c jobColumn) bool { return strings.HasPrefix(c.field, "body") }
	if slices.ContainsFunc(s.jobColumns, isBody) {
		rest = nil // An empty body cell means no body.
	}
	s.bodyColumns = rest
	return nil
}

// jobFromColumns reads a row that spells out a job. A blank cell is an absent field.
func (s *csvSource) jobFromColumns(cells []string, event []byte) (job.Job, error) {
	var whole object
	nested := map[string]object{}
	for _, column := range s.jobColumns {
		cell := cells[column.index]
		trimmed := strings.TrimSpace(cell)
		structured := slices.Contains(objectFields, column.field) || column.field == "notify"
		switch {
		case trimmed == "":
		case column.member != "":
			nested[column.field] = nested[column.field].addText(column.member, cell)
		case structured && (trimmed[0] == '{' || trimmed[0] == '[') && json.Valid([]byte(cell)):
			whole = whole.add(column.field, []byte(cell))
		case structured && strings.HasPrefix(strings.TrimLeft(trimmed, "[ "), "{"):
			return job.Job{}, &job.Error{Field: column.field, Message: "the cell starts like JSON, but is not valid JSON"}
		default:
			whole = whole.addText(column.field, cell)
		}
	}
	for _, field := range objectFields {
		members := nested[field]
		if members != nil {
			whole = whole.add(field, members.close())
		}
	}
	return s.templates.complete(whole.close(), event)
}

package route

import (
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/tidwall/gjson"

	"github.com/sluice/sluice/internal/job"
	"github.com/sluice/sluice/internal/text/spell"
)

// A condition matches if an event's field, or any item of it, is one of allowed.
type condition struct {
	field   string
	allowed []gjson.Result
}

func compileMatch(prefix string, match map[string]any) ([]condition, error) {
	var conditions []condition
	for _, name := range slices.Sorted(maps.Keys(match)) {
		if nested, ok := match[name].(map[string]any); ok {
			inner, err := compileMatch(prefix+name+".", nested)
			if err != nil {
				return nil, err
			}
			conditions = append(conditions, inner...)
			continue
		}
		c := condition{field: prefix + name}
		problem := c.allow(match[name])
		if problem != "" {
			return nil, &job.Error{Field: "match." + c.field, Message: problem}
		}
		conditions = append(conditions, c)
	}
	return conditions, nil
}

// allow sets what c accepts, or says what is wrong with it.
func (c *condition) allow(values any) (problem string) {
	const shape = `must be a value, a list of values or a "prefix*"`
	data, err := json.Marshal(values)
	if err != nil {
		return shape
	}
	c.allowed = items(gjson.ParseBytes(data))
	if len(c.allowed) == 0 {
		return "an empty list matches nothing"
	}
	for _, v := range c.allowed {
		if v.Type == gjson.JSON {
			return shape
		}
		if strings.Contains(strings.TrimSuffix(v.Str, "*"), "*") {
			return `a * can only come last, as in "order.*"`
		}
	}
	return ""
}

func items(v gjson.Result) []gjson.Result {
	if v.IsArray() {
		return v.Array()
	}
	return []gjson.Result{v}
}

func (c condition) matches(event gjson.Result) bool {
	for _, got := range items(lookup(event, c.field)) {
		if slices.ContainsFunc(c.allowed, func(want gjson.Result) bool { return accepts(want, got) }) {
			return true
		}
	}
	return false
}

// accepts compares by text, so that an account number matches whether or not
// YAML or the event quotes it. A missing field counts as null.
func accepts(want, got gjson.Result) bool {
	if want.Type == gjson.Null || got.Type == gjson.Null {
		return want.Type == got.Type
	}
	if prefix, ok := strings.CutSuffix(want.Str, "*"); ok {
		return prefix == "" || (got.Type != gjson.JSON && strings.HasPrefix(got.String(), prefix))
	}
	return got.Type != gjson.JSON && got.String() == want.String()
}

// lookup finds a dotted field, in which a number picks an item of a list and
// "." is the whole event. Names are taken literally, their own dots included,
// where gjson's paths would give #, @, * and | a meaning.
func lookup(v gjson.Result, field string) gjson.Result {
	if field == "." {
		return v
	}
	if v.Type != gjson.JSON {
		return gjson.Result{}
	}
	for key, child := range v.ForEach {
		rest, ok := strings.CutPrefix(field, key.String())
		switch {
		case ok && rest == "":
			return child
		case ok && rest[0] == '.':
			found := lookup(child, rest[1:])
			if found.Exists() {
				return found
			}
		}
	}
	return gjson.Result{}
}

// suggest names the field nearest to a missing one, as the end of a sentence.
func suggest(event gjson.Result, field string) string {
	prefix := ""
	for name := range strings.SplitSeq(field, ".") {
		child := lookup(event, name)
		if child.Exists() {
			event = child
			prefix += name + "."
			continue
		}
		names := slices.Sorted(maps.Keys(event.Map()))
		nearest := spell.Nearest(name, names)
		if nearest != "" {
			return "; the nearest field is {" + prefix + nearest + "}"
		}
		if len(names) > 0 {
			return fmt.Sprintf("; in place of %q, %s", name, spell.Hint(name, names))
		}
		break
	}
	return ""
}

package route

import (
	"encoding/json"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/tidwall/gjson"

	"github.com/sluice/sluice/internal/job"
)

// A template is text with placeholders.
type template []part

// A part is literal text, or a placeholder for a field.
type part struct {
	literal, field string
	// asJSON reads the field's text as JSON, to get a number out of a CSV cell.
	asJSON bool
	// use and suffix are set only in a path. The suffix is ":path", ":segment" or empty.
	use    pathUse
	suffix string
	surroundings
}

// maxFilled is more than any job holds. A template that repeats a placeholder
// multiplies its event, so filling it in stops here.
const maxFilled = job.MaxBody + job.MaxFields

var (
	// A placeholder has no space just inside its braces, so the braces of JSON
	// and of GraphQL as people write it are literal.
	placeholder = regexp.MustCompile(`\\\{|\{[^\s{}"](?:[^{}"\n]*[^\s{}"])?\}`)
	// doubleBraces is the placeholder of other template languages.
	doubleBraces = regexp.MustCompile(`\{\{\s*([^{}"\s]+)\s*\}\}`)
)

func parseTemplate(source string) (template, error) {
	foreign := doubleBraces.FindStringSubmatch(source)
	if foreign != nil {
		return nil, fmt.Errorf(`write %s as {%s}, or start it with \{ to keep it as text`, foreign[0], foreign[1])
	}

	var t template
	done := 0
	for _, span := range placeholder.FindAllStringIndex(source, -1) {
		if span[0] > done {
			t = append(t, part{literal: source[done:span[0]]})
		}
		done = span[1]
		written := source[span[0]:span[1]]
		if written == `\{` {
			t = append(t, part{literal: "{"})
			continue
		}
		field, asJSON := strings.CutSuffix(written[1:len(written)-1], ":json")
		if field == "" {
			return nil, fmt.Errorf("%s names no field", written)
		}
		t = append(t, part{field: field, asJSON: asJSON})
	}
	if done < len(source) {
		t = append(t, part{literal: source[done:]})
	}

	for i := 1; i < len(t); i++ {
		t[i].surroundings = t[i-1].after(t[i-1].literal)
	}
	return t, nil
}

func (t template) hasPlaceholder() bool {
	return slices.ContainsFunc(t, func(p part) bool { return p.field != "" })
}

func (t template) isOnePlaceholder() bool {
	return len(t) == 1 && t[0].field != ""
}

// sample returns the JSON string that t makes if every field is 1.
func (t template) sample() []byte {
	var text strings.Builder
	for _, p := range t {
		text.WriteString(p.literal)
		if p.field != "" {
			text.WriteByte('1')
		}
	}
	return job.AppendString(nil, text.String())
}

// An escaper makes a field's text safe to stand in a placeholder's place.
type escaper func(p part, text string) (string, error)

func verbatim(_ part, text string) (string, error) { return text, nil }

// fill returns the text that t makes of an event.
func (t template) fill(event gjson.Result, escape escaper) (string, error) {
	var out strings.Builder
	for _, p := range t {
		if p.field == "" {
			out.WriteString(p.literal)
			continue
		}
		p = p.resolve(event)
		text, err := p.text(event)
		if err == nil {
			text, err = escape(p, text)
		}
		if err != nil {
			return "", fmt.Errorf("{%s} %w", p.field, err)
		}
		if out.Len()+len(text) > maxFilled {
			return "", job.ErrTooLarge
		}
		out.WriteString(text)
	}
	return out.String(), nil
}

// quoted fills in t as a JSON string.
func (t template) quoted(escape escaper) filler {
	return func(dst []byte, event gjson.Result) ([]byte, error) {
		text, err := t.fill(event, escape)
		if err != nil {
			return nil, err
		}
		return job.AppendString(dst, text), nil
	}
}

// typed fills in a template of one placeholder with the field's own JSON.
func (t template) typed() filler {
	return func(dst []byte, event gjson.Result) ([]byte, error) {
		v, err := t[0].value(event)
		if err != nil {
			return nil, fmt.Errorf("{%s} %w", t[0].field, err)
		}
		return append(dst, v.Raw...), nil
	}
}

// resolve treats a suffix as part of the name, if the event has a field of that name.
func (p part) resolve(event gjson.Result) part {
	if p.suffix != "" && lookup(event, p.field+p.suffix).Exists() {
		p.field += p.suffix
		p.use = oneValue
	}
	return p
}

func (p part) value(event gjson.Result) (gjson.Result, error) {
	v := lookup(event, p.field)
	switch {
	case !v.Exists():
		return v, fmt.Errorf("is not in the event%s", suggest(event, p.field))
	case !p.asJSON || v.Type != gjson.String:
		return v, nil
	case strings.TrimSpace(v.Str) == "":
		return gjson.Parse("null"), nil
	case !json.Valid([]byte(v.Str)):
		return v, fmt.Errorf("is %.60q, which is not JSON", v.Str)
	}
	return gjson.Parse(v.Str), nil
}

func (p part) text(event gjson.Result) (string, error) {
	v, err := p.value(event)
	switch {
	case err != nil:
		return "", err
	case v.Type == gjson.String:
		return v.Str, nil
	case v.Type == gjson.Null || v.Type == gjson.JSON:
		return "", fmt.Errorf("is %.60s, where text or a number is needed", v.Raw)
	}
	return v.Raw, nil
}

package route

import (
	"encoding/json"
	"errors"
	"fmt"

	"github.com/tidwall/gjson"

	"github.com/sluice/sluice/internal/job"
)

// A filler appends the JSON that a template makes of an event.
type filler func(dst []byte, event gjson.Result) ([]byte, error)

// A compiler gathers a route's fields, and keeps the first error.
type compiler struct {
	// forFile is set by CompileForFile.
	forFile  bool
	fields   []field
	textBody *textBody
	reads    []string
	isRead   map[string]bool
	// sample is a job's JSON with "1" for every placeholder. Parsing it finds the
	// mistakes that would fail every event.
	sample []byte
	err    *job.Error
}

func (c *compiler) fail(name string, err error) {
	if c.err == nil {
		c.err = &job.Error{Field: name, Message: err.Error()}
	}
}

// add adds a field. A nil sample leaves it out of c.sample.
func (c *compiler) add(name string, fill filler, sample []byte) {
	c.fields = append(c.fields, field{name: name, fill: fill})
	if len(c.sample) == 0 {
		c.sample = []byte("{}")
	}
	if sample != nil {
		reopened := c.sample[:len(c.sample)-1]
		c.sample = append(appendName(reopened, name), sample...)
		c.sample = append(c.sample, '}')
	}
}

func (c *compiler) parse(name, source string) template {
	t, err := parseTemplate(source)
	if err != nil {
		c.fail(name, err)
	}
	c.recordReads(t)
	return t
}

func (c *compiler) recordReads(t template) {
	for _, p := range t {
		name := p.field + p.suffix
		if name != "" && !c.isRead[name] {
			c.isRead[name] = true
			c.reads = append(c.reads, name)
		}
	}
}

// addKeyword adds a field that accepts only certain texts, such as the method. "1" is
// none of them, so with a placeholder the field has no sample.
func (c *compiler) addKeyword(name, source string) {
	if source == "" {
		return
	}
	t := c.parse(name, source)
	var sample []byte
	if !t.hasPlaceholder() {
		sample = t.sample()
	}
	c.add(name, t.quoted(verbatim), sample)
}

// addIdentifier adds the api, key or id. It refuses an empty value, which would quietly
// mean that the job has none.
func (c *compiler) addIdentifier(name, source string) {
	if source == "" {
		return
	}
	t := c.parse(name, source)
	c.add(name, t.quoted(refuseEmpty), t.sample())
}

func refuseEmpty(_ part, text string) (string, error) {
	if text == "" {
		return "", errEmpty
	}
	return text, nil
}

var errEmpty = errors.New("is empty")

// addJSON adds a field from a JSON value whose strings are templates.
func (c *compiler) addJSON(name string, source []byte) {
	if len(source) == 0 {
		return
	}
	if err := json.Unmarshal(source, new(json.RawMessage)); err != nil {
		c.fail(name, fmt.Errorf(`invalid JSON (a placeholder goes inside quotes, as in {"id": "{id}"}): %w`, err))
		return
	}
	fill, sample := c.compileJSON(name, gjson.ParseBytes(source))
	c.add(name, fill, sample)
}

func (c *compiler) compileJSON(name string, node gjson.Result) (fill filler, sample []byte) {
	if node.Type == gjson.String {
		t := c.parse(name, node.Str)
		if t.isOnePlaceholder() {
			return t.typed(), t.sample()
		}
		return t.quoted(verbatim), t.sample()
	}
	if node.Type != gjson.JSON {
		return constant(node.Raw), []byte(node.Raw)
	}

	opening := "["
	closing := "]"
	if node.IsObject() {
		opening = "{"
		closing = "}"
	}
	pieces := []filler{constant(opening)}
	sample = []byte(opening)
	separator := ""
	for key, child := range node.ForEach {
		if node.IsObject() {
			separator += key.Raw + ":"
		}
		childFill, childSample := c.compileJSON(name+"."+key.String(), child)
		pieces = append(pieces, constant(separator), childFill)
		sample = append(sample, separator...)
		sample = append(sample, childSample...)
		separator = ","
	}
	pieces = append(pieces, constant(closing))
	return sequence(pieces), append(sample, closing...)
}

func constant(text string) filler {
	return func(dst []byte, _ gjson.Result) ([]byte, error) { return append(dst, text...), nil }
}

func sequence(pieces []filler) filler {
	return func(dst []byte, event gjson.Result) ([]byte, error) {
		for _, piece := range pieces {
			var err error
			dst, err = piece(dst, event)
			if err != nil {
				return nil, err
			}
			// The event's size is added to allow for its spacing and escapes, which the job drops.
			if len(dst) > maxFilled+len(event.Raw) {
				return nil, job.ErrTooLarge
			}
		}
		return dst, nil
	}
}

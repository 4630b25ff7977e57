package route

import (
	"encoding/json"
	"errors"
	"fmt"

	"github.com/tidwall/gjson"

	"github.com/sluice/sluice/internal/job"
)

// A value appends the JSON that a template makes of an event.
type value func(dst []byte, event gjson.Result) ([]byte, error)

// A compiler gathers a route's fields, and keeps the first error.
type compiler struct {
	// forFile is set by CompileForFile.
	forFile  bool
	fields   []field
	textBody *textBody
	reads    []string
	isRead   map[string]bool
	// sample is a job with "1" for every placeholder, by which job.Parse finds
	// the mistakes that no event could mend.
	sample []byte
	err    *job.Error
}

func (c *compiler) fail(name string, err error) {
	if c.err == nil {
		c.err = &job.Error{Field: name, Message: err.Error()}
	}
}

func (c *compiler) add(name string, v value, sample []byte) {
	c.fields = append(c.fields, field{name, v})
	if len(c.sample) == 0 {
		c.sample = []byte("{}")
	}
	if sample != nil {
		c.sample = append(append(appendName(c.sample[:len(c.sample)-1], name), sample...), '}')
	}
}

func (c *compiler) parse(name, source string) template {
	t, err := parseTemplate(source)
	if err != nil {
		c.fail(name, err)
	}
	c.noteFields(t)
	return t
}

func (c *compiler) noteFields(t template) {
	for _, p := range t {
		name := p.field + p.suffix
		if name != "" && !c.isRead[name] {
			c.isRead[name] = true
			c.reads = append(c.reads, name)
		}
	}
}

// text adds a field that only certain words can fill, such as the method.
func (c *compiler) text(name, source string) {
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

// name adds the api, key or id. An empty one would quietly mean "none".
func (c *compiler) name(name, source string) {
	if source == "" {
		return
	}
	t := c.parse(name, source)
	c.add(name, t.quoted(func(_ part, text string) (string, error) {
		if text == "" {
			return "", errEmpty
		}
		return text, nil
	}), t.sample())
}

var errEmpty = errors.New("is empty")

// json adds a field from a JSON value whose strings are templates.
func (c *compiler) json(name string, source []byte) {
	if len(source) == 0 {
		return
	}
	if err := json.Unmarshal(source, new(json.RawMessage)); err != nil {
		c.fail(name, fmt.Errorf(`invalid JSON (a placeholder goes inside quotes, as in {"id": "{id}"}): %w`, err))
		return
	}
	v, sample := c.tree(name, gjson.ParseBytes(source))
	c.add(name, v, sample)
}

func (c *compiler) tree(name string, node gjson.Result) (v value, sample []byte) {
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
	pieces := []value{constant(opening)}
	sample = []byte(opening)
	separator := ""
	for key, child := range node.ForEach {
		if node.IsObject() {
			separator += key.Raw + ":"
		}
		childValue, childSample := c.tree(name+"."+key.String(), child)
		pieces = append(pieces, constant(separator), childValue)
		sample = append(append(sample, separator...), childSample...)
		separator = ","
	}
	return sequence(append(pieces, constant(closing))), append(sample, closing...)
}

func constant(text string) value {
	return func(dst []byte, _ gjson.Result) ([]byte, error) { return append(dst, text...), nil }
}

func sequence(pieces []value) value {
	return func(dst []byte, event gjson.Result) (_ []byte, err error) {
		for _, piece := range pieces {
			dst, err = piece(dst, event)
			if err != nil {
				return nil, err
			}
			// The event's own size allows for its spacing and escapes, which the job drops.
			if len(dst) > maxFilled+len(event.Raw) {
				return nil, job.ErrTooLarge
			}
		}
		return dst, nil
	}
}

package reply

import (
	"bytes"
	"fmt"
	"regexp"
	"strings"

	"github.com/tidwall/gjson"
)

// A Source is a place in a reply: a Header, one Param of a header that holds
// several ("total=100; remaining=0"), or a Field of a JSON body.
type Source struct {
	Header, Param string
	Field         Field
	// Unit says what a bare number means where a time is read.
	Unit Unit
}

func inBody(sources ...Source) bool {
	for _, s := range sources {
		if s.Field.path != "" {
			return true
		}
	}
	return false
}

func (s Source) String() string {
	if inBody(s) {
		return s.Field.String()
	}
	return s.Header
}

func (s Source) values(resp *Response) []string {
	if inBody(s) {
		return s.Field.Values(resp.Body)
	}
	if s.Param == "" {
		return resp.Header.Values(s.Header)
	}
	return params(joined(resp.Header, s.Header), s.Param)
}

// number is the lowest of the numbers at s, which is the safe choice for a count sent twice.
func (s Source) number(resp *Response) (n float64, ok bool) {
	return least(s.values(resp), parseNumber)
}

// least returns the lowest number that parse finds in the values, each of which may be a list.
func least(values []string, parse func(string) (n float64, ok bool)) (lowest float64, found bool) {
	for _, value := range values {
		for piece := range strings.SplitSeq(value, ",") {
			n, ok := parse(piece)
			if ok && (!found || n < lowest) {
				lowest = n
				found = true
			}
		}
	}
	return lowest, found
}

// params returns the values given to name in a list such as "a=1; b=2, a=3".
func params(list, name string) []string {
	var values []string
	for pair := range strings.FieldsFuncSeq(list, func(r rune) bool { return r == ';' || r == ',' }) {
		key, value, ok := strings.Cut(pair, "=")
		if ok && strings.EqualFold(strings.TrimSpace(key), name) {
			values = append(values, strings.Trim(value, ` "`))
		}
	}
	return values
}

// A Field is a place in a JSON document, such as "error.details[].retryDelay".
// "[]" is every element of an array, "[0]" the first, and "*" every member of an object.
type Field struct {
	text string
	path string // in gjson's syntax
}

var (
	fieldPattern = regexp.MustCompile(`^(?:[^.\[\]]+|\[\d*\])(?:\.[^.\[\]]+|\[\d*\])*$`)
	stepPattern  = regexp.MustCompile(`[^.\[\]]+|\[\d*\]`)
)

// ParseField reads a field's path. It may start with "$." and use "[*]" for "[]".
func ParseField(text string) (Field, error) {
	plain := strings.TrimPrefix(strings.TrimSpace(text), "$.")
	plain = strings.ReplaceAll(plain, "[*]", "[]")
	if !fieldPattern.MatchString(plain) {
		return Field{}, fmt.Errorf("%q is not a JSON field: write it like usage.total_tokens or errors[].code", text)
	}
	steps := stepPattern.FindAllString(plain, -1)
	for i, step := range steps {
		switch step {
		case "[]":
			steps[i] = "#"
		case "*":
			steps[i] = "@values.#"
		default:
			steps[i] = gjson.Escape(strings.Trim(step, "[]"))
		}
	}
	// A final "#" would be the array's length; Values flattens the array anyway.
	last := len(steps) - 1
	if steps[last] == "#" || steps[last] == "@values.#" {
		steps[last] = strings.TrimSuffix(steps[last], "#") + "@this"
	}
	return Field{text: plain, path: strings.Join(steps, ".")}, nil
}

func (f Field) String() string { return f.text }

// maxNesting bounds how deep Values looks into arrays within arrays, since each
// array reads its part of the document again.
const maxNesting = 8

// Values returns the text of each value at f, except nulls. A document that is
// not JSON has none; one that was cut short has those before the cut.
func (f Field) Values(document []byte) []string {
	document = trimJSON(document)
	if len(document) == 0 || (document[0] != '{' && document[0] != '[') {
		return nil
	}
	return flatten(nil, gjson.GetBytes(document, f.path), maxNesting)
}

// trimJSON drops what may come before a document's first token.
func trimJSON(document []byte) []byte {
	return bytes.TrimLeft(bytes.TrimPrefix(document, []byte("\uFEFF")), " \t\r\n")
}

func flatten(values []string, found gjson.Result, depth int) []string {
	switch {
	case found.IsArray() && depth > 0:
		for _, element := range found.Array() {
			values = flatten(values, element, depth-1)
		}
	case found.Type != gjson.Null:
		values = append(values, found.String())
	}
	return values
}

// Sum adds the amounts at f, and reports whether there were any. It ignores
// negative numbers.
func (f Field) Sum(document []byte) (sum float64, found bool) {
	for _, value := range f.Values(document) {
		n, ok := parseNumber(value)
		if ok && n >= 0 {
			sum += n
			found = true
		}
	}
	return sum, found
}

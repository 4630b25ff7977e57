package job

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"strconv"
	"strings"
	"unicode/utf16"
	"unicode/utf8"

	"github.com/tidwall/gjson"
)

// checkSyntax refuses what is not one JSON value in UTF-8. What passes is safe
// to walk with gjson, which does not validate.
func checkSyntax(data []byte) *Error {
	if !utf8.Valid(data) {
		return fault("", "the text is not UTF-8")
	}
	if json.Valid(data) {
		return nil
	}
	var syntax *json.SyntaxError
	if !errors.As(json.Unmarshal(data, new(json.RawMessage)), &syntax) {
		return fault("", "invalid JSON")
	}
	at := max(int(syntax.Offset)-1, 0)
	return &Error{Message: "invalid JSON: " + explainSyntax(syntax, data[:at], data[at:]), Offset: at}
}

// explainSyntax names the usual slips of JSON that was typed or pasted.
func explainSyntax(err error, before, after []byte) string {
	c, _ := utf8.DecodeRune(after)
	switch {
	case strings.Contains(err.Error(), "unexpected end"):
		return "it ends before it is complete"
	case strings.Contains(err.Error(), "string escape"):
		return `a backslash in a string must be written \\`
	case strings.ContainsRune("'‘’“”„", c):
		return fmt.Sprintf(`found %c where JSON needs straight double quotes (")`, c)
	case (c == '}' || c == ']') && bytes.HasSuffix(bytes.TrimSpace(before), []byte(",")):
		return fmt.Sprintf("remove the comma before %c", c)
	case c == '/' || c == '#':
		return "JSON has no comments"
	case c == '`':
		return "remove the Markdown fence"
	case bytes.HasPrefix(after, []byte("NaN")) || bytes.HasPrefix(after, []byte("Inf")):
		return "JSON has no NaN or Infinity; write null or a string"
	case c == '\n':
		return `a string is not closed, or holds a line break that must be written \n`
	case c >= utf8.RuneSelf:
		return fmt.Sprintf("unexpected character %#U", c)
	}
	return err.Error()
}

func kindOf(v gjson.Result) string {
	switch {
	case v.IsObject():
		return "an object"
	case v.IsArray():
		return "a list"
	case v.Type == gjson.String:
		return "a string"
	case v.Type == gjson.Number:
		return "a number"
	}
	return v.Raw
}

// text returns a copy of a string, so that a small field does not keep a large
// job's JSON in memory.
func text(v gjson.Result) (string, error) {
	if v.Type != gjson.String {
		return "", fmt.Errorf("must be a string, not %s", kindOf(v))
	}
	if hasLoneSurrogate(v.Raw) {
		return "", errors.New(`holds half of a \u surrogate pair`)
	}
	return strings.Clone(v.Str), nil
}

// hasLoneSurrogate reports whether a valid JSON string has an escape that
// stands for no character, which decoders silently replace.
func hasLoneSurrogate(raw string) bool {
	unit := func(hex string) rune {
		n, _ := strconv.ParseUint(hex[:4], 16, 16)
		return rune(n)
	}
	for {
		_, escape, found := strings.Cut(raw, `\`)
		if !found {
			return false
		}
		raw = escape[1:]
		if escape[0] == 'u' && utf16.IsSurrogate(unit(raw)) {
			low, paired := strings.CutPrefix(raw[4:], `\u`)
			if !paired || utf16.DecodeRune(unit(raw), unit(low)) == utf8.RuneError {
				return true
			}
			raw = low
		}
	}
}

// identifier reads a string, or a number as the digits that were written.
func identifier(v gjson.Result) (string, error) {
	if v.Type != gjson.String && v.Type != gjson.Number {
		return "", fmt.Errorf("must be a string or a number, not %s", kindOf(v))
	}
	return scalar(v)
}

// scalar reads a string, or a number or boolean as it was written.
func scalar(v gjson.Result) (string, error) {
	switch v.Type {
	case gjson.String:
		return text(v)
	case gjson.Number, gjson.True, gjson.False:
		return strings.Clone(v.Raw), nil
	}
	return "", fmt.Errorf("must be a string, a number, true or false, not %s", kindOf(v))
}

// each reads one value or a list of them. An empty list is not nil.
func each(v gjson.Result, read func(gjson.Result) (string, error)) ([]string, error) {
	if !v.IsArray() {
		s, err := read(v)
		return []string{s}, err
	}
	values := []string{}
	for _, item := range v.ForEach {
		s, err := read(item)
		if err != nil {
			return nil, err
		}
		values = append(values, s)
		if len(values) > MaxFields {
			break // Check refuses the job for its size
		}
	}
	return values, nil
}

// compact returns a copy of valid JSON without the space between its tokens.
func compact(valid []byte) []byte {
	if !bytes.ContainsAny(valid, " \t\r\n") {
		return bytes.Clone(valid)
	}
	out := bytes.NewBuffer(make([]byte, 0, len(valid)))
	if json.Compact(out, valid) != nil {
		return bytes.Clone(valid)
	}
	return out.Bytes()
}

// escapeNoncharacters rewrites U+FFFE and U+FFFF, which SQS refuses, in JSON.
func escapeNoncharacters(valid []byte) []byte {
	if !hasNoncharacters(valid) {
		return valid
	}
	valid = bytes.ReplaceAll(valid, []byte("\uFFFE"), []byte(`\ufffe`))
	return bytes.ReplaceAll(valid, []byte("\uFFFF"), []byte(`\uffff`))
}

func hasNoncharacters(b []byte) bool {
	return bytes.Contains(b, []byte("\uFFFE")) || bytes.Contains(b, []byte("\uFFFF"))
}

// AppendString appends s as a JSON string. It escapes what JSON and SQS need
// escaped and, unlike encoding/json, nothing for the sake of HTML.
func AppendString(dst []byte, s string) []byte {
	dst = append(dst, '"')
	for _, c := range s {
		switch {
		case c == '"' || c == '\\':
			dst = append(dst, '\\', byte(c))
		case c == '\n':
			dst = append(dst, `\n`...)
		case c == '\r':
			dst = append(dst, `\r`...)
		case c == '\t':
			dst = append(dst, `\t`...)
		case c < ' ' || (c >= 0x7F && c <= 0x9F) || c == 0xFFFE || c == 0xFFFF:
			dst = fmt.Appendf(dst, `\u%04x`, c)
		default:
			dst = utf8.AppendRune(dst, c)
		}
	}
	return append(dst, '"')
}

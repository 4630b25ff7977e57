package job

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"strings"
	"unicode/utf8"
)

// checkSyntax refuses what is not one JSON value in UTF-8. What passes is safe
// to walk with gjson, which does not validate.
func checkSyntax(data []byte) *Error {
	if !utf8.Valid(data) {
		return errorf("", "the text is not UTF-8")
	}
	if json.Valid(data) {
		return nil
	}
	var syntax *json.SyntaxError
	if !errors.As(json.Unmarshal(data, new(json.RawMessage)), &syntax) {
		return errorf("", "invalid JSON")
	}
	at := max(int(syntax.Offset)-1, 0)
	return &Error{Message: "invalid JSON: " + explainSyntax(syntax, data[:at], data[at:]), Offset: at}
}

// explainSyntax names the usual mistakes in JSON that was typed or pasted.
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

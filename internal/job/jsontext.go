package job

import (
	"bytes"
	"encoding/json"
	"fmt"
	"unicode/utf8"
)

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

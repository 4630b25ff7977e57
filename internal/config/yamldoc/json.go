package yamldoc

import (
	"bytes"
	"encoding/json"
	"regexp"
	"strings"

	"github.com/sluice/sluice/internal/text/plainjson"
)

// JSON returns n with its keys in order and its numbers as written; nil if n is
// absent. What JSON would not take for a number, such as 007, is a string.
func (n Node) JSON() json.RawMessage {
	if n.value == nil {
		return nil
	}
	var out bytes.Buffer
	n.value.writeJSON(&out)
	return out.Bytes()
}

var jsonLiteral = regexp.MustCompile(`^(?:true|false|-?(?:0|[1-9]\d*)(?:\.\d+)?(?:e[-+]?\d+)?)$`)

func (v *value) writeJSON(out *bytes.Buffer) {
	switch v.kind {
	case null:
		out.WriteString("null")
	case scalar:
		literal := strings.ToLower(v.text)
		if v.plain && jsonLiteral.MatchString(literal) {
			out.WriteString(literal)
		} else {
			writeString(out, v.text)
		}
	case list:
		v.writeChildren(out, '[', ']')
	case mapping:
		v.writeChildren(out, '{', '}')
	}
}

func (v *value) writeChildren(out *bytes.Buffer, opening, closing byte) {
	out.WriteByte(opening)
	for i, c := range v.children {
		if i > 0 {
			out.WriteByte(',')
		}
		if v.kind == mapping {
			writeString(out, c.key)
			out.WriteByte(':')
		}
		c.writeJSON(out)
	}
	out.WriteByte(closing)
}

func writeString(out *bytes.Buffer, text string) {
	quoted, _ := plainjson.Marshal(text) // A string always encodes.
	out.Write(quoted)
}

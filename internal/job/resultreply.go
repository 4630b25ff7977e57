package job

import (
	"bytes"
	"encoding/json"
	"net/http"
	"strings"
	"unicode/utf8"
)

// SetBody stores a copy of a reply: as JSON if it is JSON, as a string if it is
// other text, and otherwise as bytes. It cuts one longer than MaxBody. A reply
// that was cut, here or by the caller, is never passed off as JSON, and nor is
// one that nests too deep to be read back.
func (r *Result) SetBody(body []byte, truncated bool) {
	if len(body) > MaxBody {
		body = body[:MaxBody]
		truncated = true
	}
	r.Body = nil
	r.BodyBase64 = nil
	r.Truncated = truncated

	text := body
	if truncated {
		text = trimPartialRune(body)
	}
	unmarked := bytes.TrimPrefix(text, []byte("\uFEFF"))
	switch {
	case len(body) == 0:
	case !utf8.Valid(text) || isBinary(text):
		r.BodyBase64 = bytes.Clone(body)
	case !truncated && json.Valid(unmarked) && !NestsDeeper(unmarked, maxReplyDepth):
		r.Body = escapeNoncharacters(compact(unmarked))
	default:
		r.Body = AppendString(make([]byte, 0, quotedSize(text)), string(text))
	}
}

// quotedSize is the length of text as a JSON string, if it has only the usual escapes.
func quotedSize(text []byte) int {
	size := len(text) + len(`""`)
	for _, escaped := range []byte("\"\\\n\r\t") {
		size += bytes.Count(text, []byte{escaped})
	}
	return size
}

// isBinary reports whether bytes that are valid UTF-8 are still not text: they have a
// NUL, or so many control characters that their escapes would add megabytes.
func isBinary(b []byte) bool {
	const maxControls = 256 << 10
	controls := 0
	for _, c := range b {
		if c < ' ' && c != '\n' && c != '\r' && c != '\t' {
			controls++
		}
	}
	return controls > maxControls || bytes.IndexByte(b, 0) >= 0
}

// trimPartialRune drops a last character that was cut in the middle.
func trimPartialRune(b []byte) []byte {
	for i := max(len(b)-utf8.UTFMax+1, 0); i < len(b); i++ {
		if !utf8.FullRune(b[i:]) {
			return b[:i]
		}
	}
	return b
}

// ResultHeaders returns a reply's headers as a result shows them: repeats are
// joined with commas, and Set-Cookie, a credential, is left out.
func ResultHeaders(h http.Header) map[string]string {
	if len(h) == 0 {
		return nil
	}
	headers := make(map[string]string, len(h))
	for name, values := range h {
		name = http.CanonicalHeaderKey(name)
		if name != "Set-Cookie" && name != "Set-Cookie2" {
			headers[name] = latin1ToUTF8(strings.Join(values, ", "))
		}
	}
	return headers
}

// latin1ToUTF8 reads a header that is not UTF-8 in HTTP's older encoding.
func latin1ToUTF8(s string) string {
	if utf8.ValidString(s) {
		return s
	}
	runes := make([]rune, len(s))
	for i := range len(s) {
		runes[i] = rune(s[i])
	}
	return string(runes)
}

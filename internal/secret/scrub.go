package secret

import (
	"bytes"
	"encoding/base64"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"unicode/utf16"
	"unicode/utf8"
)

// Mask stands where a secret was. It needs no escaping in JSON or XML.
const Mask = "[redacted]"

// Values shorter than these turn up in ordinary text, which masking would corrupt.
const (
	minPlain = 8 // for a value of only letters, or of none
	minMixed = 6 // for a value that mixes letters with other characters
)

const digits = "0123456789"

// A Scrubber masks known secrets in text that someone else wrote. It finds
// them as they are and under any mix of URL, JSON and HTML escapes. The zero
// value knows none; once filled, it is safe for concurrent use.
type Scrubber struct {
	needles []needle // longest first, since one secret may hold another
}

// A needle is one secret to search for.
type needle struct {
	text string
	// anchor is the longest run of letters and digits in text. No encoder
	// escapes those, so one fast search clears nearly every reply.
	anchor []byte
}

// Distinct reports whether value is long enough to be told from ordinary text.
func Distinct(value string) bool {
	if len(value) >= minPlain {
		return true
	}
	mixed := strings.ContainsFunc(value, isAlpha) && strings.TrimFunc(value, isAlpha) != ""
	return mixed && len(value) >= minMixed
}

// Add makes s mask each of the values that is [Distinct].
func (s *Scrubber) Add(values ...string) {
	for _, value := range values {
		known := slices.ContainsFunc(s.needles, func(n needle) bool { return n.text == value })
		if known || !Distinct(value) {
			continue
		}
		i, _ := slices.BinarySearchFunc(s.needles, len(value), func(n needle, size int) int {
			return size - len(n.text)
		})
		s.needles = slices.Insert(s.needles, i, needle{text: value, anchor: []byte(longestRun(value))})
	}
}

// Clone returns a copy of s that can be added to separately.
func (s *Scrubber) Clone() Scrubber {
	return Scrubber{needles: slices.Clone(s.needles)}
}

// AddBasic makes s mask a user's name and password in the form that basic
// authentication sends, and returns that form.
func (s *Scrubber) AddBasic(user, password string) string {
	encoded := base64.StdEncoding.EncodeToString([]byte(user + ":" + password))
	s.Add(password, encoded, strings.TrimRight(encoded, "="))
	return encoded
}

// Bytes returns text with the secrets masked: text itself, if it holds none.
func (s *Scrubber) Bytes(text []byte) []byte {
	for _, n := range s.needles {
		if len(text) >= len(n.text) && bytes.Contains(text, n.anchor) {
			text = mask(text, n.text)
		}
	}
	return text
}

// String returns text with the secrets masked.
func (s *Scrubber) String(text string) string {
	if len(s.needles) == 0 {
		return text
	}
	shortest := s.needles[len(s.needles)-1]
	if len(text) < len(shortest.text) {
		return text
	}
	return string(s.Bytes([]byte(text)))
}

// Error returns err if its text holds no secret. Otherwise it returns a masked
// error that [errors.Is] sees through but that cannot be unwrapped.
func (s *Scrubber) Error(err error) error {
	if err == nil {
		return nil
	}
	text := s.String(err.Error())
	if text != err.Error() {
		return &maskedError{text: text, is: func(target error) bool { return errors.Is(err, target) }}
	}
	return err
}

type maskedError struct {
	text string
	is   func(error) bool
}

func (e *maskedError) Error() string        { return e.text }
func (e *maskedError) Is(target error) bool { return e.is(target) }

func isAlpha(r rune) bool { return 'a' <= r && r <= 'z' || 'A' <= r && r <= 'Z' }
func isDigit(r rune) bool { return '0' <= r && r <= '9' }

// longestRun returns the longest run of ASCII letters and digits in s.
func longestRun(s string) (longest string) {
	for run := range strings.FieldsFuncSeq(s, func(r rune) bool { return !isAlpha(r) && !isDigit(r) }) {
		if len(run) > len(longest) {
			longest = run
		}
	}
	return longest
}

// mask replaces secret in text, however it is escaped there.
func mask(text []byte, secret string) []byte {
	// A secret of digits may be echoed as a JSON number, which must stay a number.
	// Where those digits are part of a longer number, they are not the secret.
	numeric := strings.Trim(secret, digits) == ""
	replacement := Mask
	if numeric {
		replacement = "0"
	}
	digitAt := func(i int) bool {
		return 0 <= i && i < len(text) && isDigit(rune(text[i]))
	}

	var out []byte
	cache := escapeCache{}
	copied := 0
	for i := 0; i < len(text); i++ {
		length, found := cache.match(text[i:], secret)
		if !found {
			continue
		}
		if numeric && (digitAt(i-1) || digitAt(i+length)) {
			continue
		}
		out = append(out, text[copied:i]...)
		out = append(out, replacement...)
		copied = i + length
		i = copied - 1
	}
	if out == nil {
		return text
	}
	return append(out, text[copied:]...)
}

// An escapeCache remembers the escapes of the characters met so far.
type escapeCache map[rune][][]byte

// match reports whether text starts with secret, escaped or not, and how many bytes of
// text that takes.
func (c escapeCache) match(text []byte, secret string) (length int, found bool) {
	for secret != "" {
		if length == len(text) {
			return 0, false
		}
		r, size := utf8.DecodeRuneInString(secret)
		if !isAlpha(r) && !isDigit(r) && startsEscape(text[length]) {
			if rest, ok := c.matchEscaped(text[length:], r, secret[size:]); ok {
				return length + rest, true
			}
		}
		if len(text)-length < size || string(text[length:length+size]) != secret[:size] {
			return 0, false
		}
		length += size
		secret = secret[size:]
	}
	return length, true
}

func startsEscape(b byte) bool {
	return b == '%' || b == '\\' || b == '&' || b == '+'
}

// matchEscaped is match for an escape of r followed by rest.
func (c escapeCache) matchEscaped(text []byte, r rune, rest string) (length int, found bool) {
	if c[r] == nil {
		c[r] = escapes(r)
	}
	for _, escape := range c[r] {
		if len(text) >= len(escape) && bytes.EqualFold(text[:len(escape)], escape) {
			if n, ok := c.match(text[len(escape):], rest); ok {
				return len(escape) + n, true
			}
		}
	}
	return 0, false
}

// escapes lists how encoders write r, once or, as in JSON inside JSON, twice.
func escapes(r rune) [][]byte {
	var percent, unicode string
	for _, b := range []byte(string(r)) {
		percent += fmt.Sprintf("%%%02x", b)
	}
	for _, unit := range utf16.Encode([]rune{r}) {
		unicode += fmt.Sprintf(`\u%04x`, unit)
	}
	all := []string{
		strings.ReplaceAll(percent, "%", "%25"), percent,
		strings.ReplaceAll(unicode, `\`, `\\`), unicode,
		fmt.Sprintf("&#%d;", r), fmt.Sprintf("&#%03d;", r), fmt.Sprintf("&#x%x;", r),
	}
	switch r {
	case '"':
		all = append(all, `\\\"`, `\"`, "&quot;")
	case '\\', '/':
		all = append(all, `\\\`+string(r), `\\`+string(r), `\`+string(r))
	case '\b', '\f', '\n', '\r', '\t':
		all = append(all, strings.Trim(strconv.QuoteRune(r), "'"))
	case ' ':
		all = append(all, "+", "%2b")
	case '&':
		all = append(all, "&amp;")
	case '<':
		all = append(all, "&lt;")
	case '>':
		all = append(all, "&gt;")
	case '\'':
		all = append(all, "&apos;")
	}
	out := make([][]byte, len(all))
	for i, e := range all {
		out[i] = []byte(e)
	}
	return out
}

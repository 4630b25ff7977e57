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

// Shorter values than these turn up in innocent text, which masking would corrupt.
const (
	minPlain = 8 // only letters, or no letters
	minMixed = 6
)

const digits = "0123456789"

// A Scrubber masks known secrets in text that someone else wrote. It finds
// them as they are and under any mix of URL, JSON and HTML escapes. The zero
// value knows none; once filled, it is safe for concurrent use.
type Scrubber struct {
	needles []needle // longest first, since one secret may hold another
}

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
	return len(value) >= minMixed && strings.ContainsFunc(value, letter) && strings.TrimFunc(value, letter) != ""
}

// Add makes s mask each of the values that is [Distinct].
func (s *Scrubber) Add(values ...string) {
	for _, v := range values {
		if !Distinct(v) || slices.ContainsFunc(s.needles, func(n needle) bool { return n.text == v }) {
			continue
		}
		i, _ := slices.BinarySearchFunc(s.needles, len(v), func(n needle, size int) int { return size - len(n.text) })
		s.needles = slices.Insert(s.needles, i, needle{text: v, anchor: []byte(longestRun(v))})
	}
}

// Clone returns a copy of s that can be added to separately.
func (s *Scrubber) Clone() Scrubber { return Scrubber{needles: slices.Clone(s.needles)} }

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
	if len(s.needles) == 0 || len(text) < len(s.needles[len(s.needles)-1].text) {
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

func letter(r rune) bool { return 'a' <= r && r <= 'z' || 'A' <= r && r <= 'Z' }
func digit(r rune) bool  { return '0' <= r && r <= '9' }

func longestRun(s string) (longest string) {
	for run := range strings.FieldsFuncSeq(s, func(r rune) bool { return !letter(r) && !digit(r) }) {
		if len(run) > len(longest) {
			longest = run
		}
	}
	return longest
}

func mask(text []byte, secret string) []byte {
	// A secret of digits may be echoed as a JSON number, which must stay one,
	// and is not meant where it is part of a longer number.
	numeric := strings.Trim(secret, digits) == ""
	with := Mask
	if numeric {
		with = "0"
	}
	digitAt := func(i int) bool { return 0 <= i && i < len(text) && digit(rune(text[i])) }

	var out []byte
	known := spellings{}
	copied := 0
	for i := 0; i < len(text); i++ {
		n, ok := known.match(text[i:], secret)
		if !ok || numeric && (digitAt(i-1) || digitAt(i+n)) {
			continue
		}
		out = append(append(out, text[copied:i]...), with...)
		copied = i + n
		i = copied - 1
	}
	if out == nil {
		return text
	}
	return append(out, text[copied:]...)
}

// spellings remembers the escapes of the characters met so far.
type spellings map[rune][][]byte

// match reports whether text starts with a spelling of secret, and its length.
func (known spellings) match(text []byte, secret string) (int, bool) {
	at := 0
	for secret != "" {
		if at == len(text) {
			return 0, false
		}
		r, size := utf8.DecodeRuneInString(secret)
		c := text[at]
		if !letter(r) && !digit(r) && (c == '%' || c == '\\' || c == '&' || c == '+') {
			if n, ok := known.matchEscaped(text[at:], r, secret[size:]); ok {
				return at + n, true
			}
		}
		if len(text)-at < size || string(text[at:at+size]) != secret[:size] {
			return 0, false
		}
		at = at + size
		secret = secret[size:]
	}
	return at, true
}

// matchEscaped is match for an escape of r followed by rest.
func (known spellings) matchEscaped(text []byte, r rune, rest string) (int, bool) {
	if known[r] == nil {
		known[r] = escapes(r)
	}
	for _, e := range known[r] {
		if len(text) >= len(e) && bytes.EqualFold(text[:len(e)], e) {
			if n, ok := known.match(text[len(e):], rest); ok {
				return len(e) + n, true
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

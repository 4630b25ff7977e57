package job

import (
	"encoding/base64"
	"errors"
	"fmt"
	"strconv"
	"strings"
	"time"
	"unicode/utf16"
	"unicode/utf8"

	"github.com/tidwall/gjson"
)

func describeKind(v gjson.Result) string {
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

// readString returns a copy of a JSON string, so that a small field does not keep a
// large job's JSON in memory.
func readString(v gjson.Result) (string, error) {
	if v.Type != gjson.String {
		return "", fmt.Errorf("must be a string, not %s", describeKind(v))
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

// readIdentifier reads a string, or a number as the digits that were written.
func readIdentifier(v gjson.Result) (string, error) {
	if v.Type != gjson.String && v.Type != gjson.Number {
		return "", fmt.Errorf("must be a string or a number, not %s", describeKind(v))
	}
	return readScalar(v)
}

// readScalar reads a string, or a number or boolean as it was written.
func readScalar(v gjson.Result) (string, error) {
	switch v.Type {
	case gjson.String:
		return readString(v)
	case gjson.Number, gjson.True, gjson.False:
		return strings.Clone(v.Raw), nil
	}
	return "", fmt.Errorf("must be a string, a number, true or false, not %s", describeKind(v))
}

// readOneOrMore reads one value or a list of them. For an empty list it returns an
// empty slice, not nil.
func readOneOrMore(v gjson.Result, read func(gjson.Result) (string, error)) ([]string, error) {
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
			break // Check will refuse the job for its size.
		}
	}
	return values, nil
}

// decodeBase64 reads either alphabet, with or without padding and line breaks.
func decodeBase64(s string) ([]byte, error) {
	alphabet := base64.RawStdEncoding
	if strings.ContainsAny(s, "-_") {
		alphabet = base64.RawURLEncoding
	}
	return alphabet.DecodeString(strings.TrimRight(s, "=\r\n"))
}

func readPriority(v gjson.Result) (urgent bool, err error) {
	s, err := readString(v)
	s = strings.ToLower(strings.TrimSpace(s))
	switch {
	case err == nil && s == "high":
		return true, nil
	case err == nil && (s == "normal" || s == ""):
		return false, nil
	}
	return false, fmt.Errorf(`must be "high" or "normal", not %s`, excerpt(v.Raw))
}

// timeLayouts all have a zone: a time without one means something else on
// each machine.
var timeLayouts = []string{
	time.RFC3339,
	"2006-01-02T15:04:05Z0700",
	"2006-01-02T15:04:05Z07",
	"2006-01-02T15:04Z07:00",
}

func readTime(v gjson.Result) (time.Time, error) {
	s := strings.ToUpper(strings.TrimSpace(v.Str))
	s = strings.Replace(s, " ", "T", 1)
	if v.Type == gjson.String && s == "" {
		return time.Time{}, nil
	}
	for _, layout := range timeLayouts {
		t, err := time.Parse(layout, s)
		if err == nil {
			return t.UTC(), nil
		}
	}
	return time.Time{}, fmt.Errorf(`must be a time with its zone, such as "2030-01-31T09:00:00Z", not %s`, excerpt(v.Raw))
}

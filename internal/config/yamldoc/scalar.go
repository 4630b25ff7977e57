package yamldoc

import (
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/sluice/sluice/internal/text/spell"
)

// Text returns a single value as it was written: 007 and 1.50 keep their zeros.
func (n Node) Text() string {
	if !n.expectKind(scalar) {
		return ""
	}
	return n.value.text
}

// wholeNumber allows separators only between thousands, so "1,5" is refused, not guessed.
var wholeNumber = regexp.MustCompile(`^[-+]?(?:\d+|[1-9]\d{0,2}(?:[,_]\d{3})+)(?:\.0)?$`)

var ungroup = strings.NewReplacer(",", "", "_", "", ".0", "")

// Int returns a whole number from low to high; zero if n is unset or wrong.
func (n Node) Int(low, high int64) int64 {
	text := strings.TrimSpace(n.Text())
	if !n.IsText() {
		return 0
	}
	digits := ungroup.Replace(text)
	number, err := strconv.ParseInt(digits, 10, 64)
	switch {
	case !wholeNumber.MatchString(text):
		n.Errorf("%q is not a whole number", text)
	case errors.Is(err, strconv.ErrRange) || number < low || number > high:
		n.Errorf("must be from %d to %d, not %s", low, high, text)
	default:
		return number
	}
	return 0
}

// Bool reads true, yes or on, and their opposites; false if n is unset or wrong.
func (n Node) Bool() bool {
	text := n.Text()
	if slices.Contains([]string{"true", "yes", "on", "y"}, strings.ToLower(text)) {
		return true
	}
	if n.IsText() && !n.IsOff() {
		n.Errorf("%q is neither true nor false", text)
	}
	return false
}

// IsOff reports whether n says false, no or off.
func (n Node) IsOff() bool {
	return n.IsText() && slices.Contains([]string{"false", "no", "off", "n"}, strings.ToLower(n.value.text))
}

var underscores = strings.NewReplacer("-", "_", " ", "_")

// Choice returns the index of the word that n is, in any letter case and with
// "-" and "_" alike. ok is false if n is unset or wrong.
func (n Node) Choice(words ...string) (index int, ok bool) {
	text := strings.TrimSpace(n.Text())
	for i, word := range words {
		if strings.EqualFold(underscores.Replace(word), underscores.Replace(text)) {
			return i, true
		}
	}
	if !n.IsText() {
		return 0, false
	}
	message := fmt.Sprintf("%q is not one of %s", text, strings.Join(words, ", "))
	nearest := spell.Nearest(text, words)
	if nearest != "" {
		message += fmt.Sprintf("; did you mean %q?", nearest)
	}
	n.Errorf("%s", message)
	return 0, false
}

package dynamomodel

import (
	"cmp"
	"math/big"
	"regexp"
	"strconv"
	"strings"
)

// DynamoDB's numbers are decimals of 38 significant digits, from 1e-130 to just
// under 1e126. The model keeps them as text without an exponent or spare zeros,
// so that equal numbers have equal text.
const (
	maxDigits      = 38
	maxWholeDigits = 126
	maxLeadingZero = 129
)

var numberSyntax = regexp.MustCompile(`^[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d{1,3})?$`)

// parseSmall parses an integer short enough that a sum of two cannot overflow.
func parseSmall(text string) (n int64, ok bool) {
	const maxLength = 18
	if len(text) > maxLength {
		return 0, false
	}
	n, err := strconv.ParseInt(text, 10, 64)
	return n, err == nil
}

// parseExact parses text that matches numberSyntax.
func parseExact(text string) *big.Rat {
	r, _ := new(big.Rat).SetString(text)
	return r
}

func canonicalNumber(text string) (string, error) {
	_, ok := parseSmall(text)
	if ok && (text[0] > '0' || text == "0") {
		return text, nil
	}
	if !numberSyntax.MatchString(text) {
		return "", invalidf("%q is not a number", text)
	}
	return formatNumber(parseExact(text))
}

func formatNumber(r *big.Rat) (string, error) {
	places, _ := r.FloatPrec()
	text := r.FloatString(places)
	whole, fraction, _ := strings.Cut(strings.TrimPrefix(text, "-"), ".")
	tiny := whole == "0" && len(fraction)-len(strings.TrimLeft(fraction, "0")) > maxLeadingZero
	if tiny || len(whole) > maxWholeDigits || significantDigits(text) > maxDigits {
		return "", invalidf("%s is out of range or has more than %d significant digits", text, maxDigits)
	}
	return text, nil
}

func significantDigits(text string) int {
	for text != "" && text[0] <= '0' { // '-', '.' or '0'
		text = text[1:]
	}
	for text != "" && text[len(text)-1] <= '0' {
		text = text[:len(text)-1]
	}
	return len(text) - strings.Count(text, ".")
}

func compareNumbers(a, b string) int {
	if x, ok := parseSmall(a); ok {
		if y, ok := parseSmall(b); ok {
			return cmp.Compare(x, y)
		}
	}
	return parseExact(a).Cmp(parseExact(b))
}

// addNumbers returns a + sign×b.
func addNumbers(a, b string, sign int64) (string, error) {
	if x, ok := parseSmall(a); ok {
		if y, ok := parseSmall(b); ok {
			return strconv.FormatInt(x+sign*y, 10), nil
		}
	}
	sum := parseExact(b)
	sum.Mul(sum, big.NewRat(sign, 1))
	return formatNumber(sum.Add(sum, parseExact(a)))
}

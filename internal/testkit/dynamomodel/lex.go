package dynamomodel

import "strings"

// lexer reads an expression a token at a time. After the first error every
// token is empty, so that a parser can run to its end and look only then.
type lexer struct {
	token string // empty at the end
	rest  string
	err   error
}

func isDigit(c byte) bool { return '0' <= c && c <= '9' }
func isAlpha(c byte) bool { return 'a' <= c && c <= 'z' || 'A' <= c && c <= 'Z' }

// next returns the current token and moves on.
func (l *lexer) next() string {
	current := l.token
	s := strings.TrimLeft(l.rest, " \t\r\n")
	n := min(1, len(s))
	switch {
	case s == "":
	case s[0] == '#' || s[0] == ':' || isAlpha(s[0]) || isDigit(s[0]):
		for n < len(s) && (isAlpha(s[n]) || isDigit(s[n]) || s[n] == '_') {
			n++
		}
	case strings.HasPrefix(s, "<=") || strings.HasPrefix(s, ">=") || strings.HasPrefix(s, "<>"):
		n = 2
	}
	l.token = s[:n]
	l.rest = s[n:]
	return current
}

// accept moves past the current token if it is the given symbol or keyword.
func (l *lexer) accept(token string) (matched bool) {
	if !strings.EqualFold(l.token, token) {
		return false
	}
	l.next()
	return true
}

func (l *lexer) expect(token string) {
	if !l.accept(token) {
		l.failf("syntax error at %q: want %s", l.token, token)
	}
}

// atCall reports whether the current token names a function.
func (l *lexer) atCall() bool {
	return l.token != "" && isAlpha(l.token[0]) && strings.HasPrefix(strings.TrimLeft(l.rest, " \t\r\n"), "(")
}

func (l *lexer) failf(format string, args ...any) {
	if l.err == nil {
		l.err = invalidf(format, args...)
	}
	l.token = ""
	l.rest = ""
}

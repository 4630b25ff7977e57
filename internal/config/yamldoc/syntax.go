package yamldoc

import (
	"errors"
	"regexp"
	"strings"
	"unicode"

	"github.com/goccy/go-yaml"
)

const oddSpaceAdvice = "this line is indented with no-break spaces, as text copied from a web page can be: use plain spaces"

func isOddSpace(r rune) bool { return r != ' ' && unicode.Is(unicode.Zs, r) }

// oddSpace matches a character that looks like a space, but is not one to YAML.
const oddSpace = `[\x{A0}\x{2000}-\x{200A}\x{202F}\x{3000}]`

// lineAdvice recognises common mistakes by the line at which the parser stopped.
var lineAdvice = []struct {
	line   *regexp.Regexp
	advice string
}{
	{regexp.MustCompile(`^ *\t`), "this line is indented with a tab, and YAML allows only spaces"},
	{regexp.MustCompile(`^ *` + oddSpace), oddSpaceAdvice},
	{regexp.MustCompile(`^[ -]*[\w-]+:` + oddSpace), "the colon is followed by a no-break space: use a plain one"},
	{regexp.MustCompile("^ *```"), "this is a Markdown fence, not YAML: remove the lines of backticks"},
	{
		regexp.MustCompile(`[{\[,] *(?:[\w-]+: +)?[^"'{\[,]*\$\{`),
		`inside { } or [ ], put a reference in quotes: "${env:NAME}"`,
	},
	{regexp.MustCompile(`^[ -]*\w+:(?:[^\s/]|\w+://)`), "put a space after the colon"},
}

// messageAdvice rewords the parser's messages, by a part of each.
var messageAdvice = []struct{ part, advice string }{
	{"tab character", "a tab is not allowed here: use spaces"},
	{"end character of double-quoted", "this double quote is never closed"},
	{"end character of single-quoted", "this single quote is never closed"},
	{"unknown escape", "inside double quotes a backslash starts an escape: double it, or use single quotes"},
	{"sequence end token", "this [ is never closed"},
	{"mapping end token", "this { is never closed"},
	{"',' or ']'", "expected a comma or ]; is a [ left open, or does a value need quotes?"},
	{"',' or '}'", "expected a comma or }; is a { left open, or does a value need quotes?"},
	{"mapping value is not allowed", `check the indentation here and on the next line, and quote a value that holds ": "`},
	{"value is not allowed in this context", "this does not line up with the lines above it: check the indentation"},
	{"non-map value", "expected name: value here; check the colon and the indentation"},
	{"unexpected key name", "expected name: value here; check the colon and the indentation"},
	{"reserved character", "text that starts with @ or ` needs quotes"},
}

// syntaxError rewords the parser's error for someone who does not know YAML's grammar.
// It does not quote the line, which may hold a secret.
func (f *file) syntaxError(err error, text string) error {
	syntax, ok := errors.AsType[yaml.Error](err)
	if !ok {
		return f.errorAt(position{}, "", "is not valid YAML: %v", err)
	}
	where := tokenPosition(syntax.GetToken())
	lines := strings.Split(text, "\n")
	where.line = max(1, min(where.line, len(lines)))
	for _, rule := range lineAdvice {
		if rule.line.MatchString(lines[where.line-1]) {
			return f.errorAt(where, "", "%s", rule.advice)
		}
	}
	for _, rule := range messageAdvice {
		if strings.Contains(syntax.GetMessage(), rule.part) {
			return f.errorAt(where, "", "%s", rule.advice)
		}
	}
	return f.errorAt(where, "", "is not valid YAML: %s", syntax.GetMessage())
}

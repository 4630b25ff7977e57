package config

import (
	"net/url"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"
	"unicode"

	"github.com/sluice/sluice/internal/config/yamldoc"
	"github.com/sluice/sluice/internal/gate"
	"github.com/sluice/sluice/internal/reply"
	"github.com/sluice/sluice/internal/secret"
)

// The readers in this file give a zero value for a node that is unset or wrong.

// text refuses an empty value, which is more likely a slip than a choice.
func text(n yamldoc.Node) string {
	s := strings.TrimSpace(n.Text())
	switch {
	case n.Written() && s == "":
		n.Errorf("is empty")
	case strings.IndexAny(s, "“”‘’„") == 0:
		n.Errorf(`starts with a curly quote: use " or '`)
	case strings.ContainsFunc(s, func(r rune) bool { return r != '\t' && unicode.IsControl(r) }):
		n.Errorf("must not hold a line break or another control character")
	default:
		return s
	}
	return ""
}

func texts(n yamldoc.Node) []string {
	var all []string
	for _, item := range n.OneOrMore() {
		all = append(all, text(item))
	}
	return all
}

// secretText reads text that may hold references. Its messages never repeat it.
func secretText(n yamldoc.Node) string {
	s := text(n)
	if err := secret.Check(s); err != nil {
		n.Errorf("%v", err)
	}
	return s
}

func perKey(values ...string) bool { return slices.ContainsFunc(values, secret.PerKey) }

func span(n yamldoc.Node) time.Duration {
	s := text(n)
	if s == "" || s == "0" {
		return 0
	}
	length, err := gate.ParseSpan(s)
	if err != nil {
		n.Errorf("%v", err)
	}
	return length
}

func positiveSpan(n yamldoc.Node) time.Duration {
	length := span(n)
	if n.IsSet() && length == 0 {
		n.Errorf("must be longer than zero")
	}
	return length
}

// httpURL's messages never repeat the URL, which may hold a password.
func httpURL(n yamldoc.Node) *url.URL {
	s := text(n)
	u, err := url.Parse(s)
	switch {
	case s == "":
	case strings.ContainsAny(s, "{}<>"):
		n.Errorf("must be written out: it cannot hold a reference or a placeholder")
	case !strings.HasPrefix(strings.ToLower(s), "https://") && !strings.HasPrefix(strings.ToLower(s), "http://"):
		n.Errorf("must start with https:// or http://")
	case err != nil || u.Hostname() == "" || strings.ContainsFunc(s, unicode.IsSpace) || !validPort(u.Port()):
		n.Errorf("is not a URL such as https://api.example.com/v2")
	case u.User != nil:
		n.Errorf("must not hold credentials: put them under auth")
	case strings.Contains(s, "#"):
		n.Errorf("must not have a #fragment")
	default:
		return u
	}
	return nil
}

func validPort(port string) bool {
	number, err := strconv.ParseUint(port, 10, 16)
	return port == "" || (err == nil && number > 0)
}

// secretURL reads a URL, which can be checked only if it holds no reference.
func secretURL(n yamldoc.Node) string {
	s := secretText(n)
	if !secret.Has(s) {
		httpURL(n)
	}
	return s
}

var headerPattern = regexp.MustCompile("^[-!#$%&'*+.^_`|~0-9A-Za-z]+$")

func checkHeaderName(n yamldoc.Node, name string) {
	if !headerPattern.MatchString(name) {
		n.Errorf("%q is not a header name: use letters, digits and hyphens", name)
	}
}

func jsonField(n yamldoc.Node, path string) reply.Field {
	field, err := reply.ParseField(path)
	if err != nil {
		n.Errorf("%v", err)
	}
	return field
}

func jsonFields(n yamldoc.Node) []reply.Field {
	var fields []reply.Field
	for _, item := range n.OneOrMore() {
		fields = append(fields, jsonField(item, text(item)))
	}
	return fields
}

// oneOf returns which of the fields n has, and records a mistake unless it has exactly one.
func oneOf(n yamldoc.Node, fields ...string) string {
	written := slices.DeleteFunc(slices.Clone(fields), func(name string) bool { return !n.Get(name).Written() })
	if len(written) == 1 {
		return written[0]
	}
	if len(written) > 1 {
		n.Errorf("has both %s and %s: keep one", written[0], written[1])
	}
	n.Errorf("needs one of %s", strings.Join(fields, ", "))
	return ""
}

// knownFields checks n's fields, and reports whether they are all known.
func knownFields(n yamldoc.Node, known ...string) bool {
	before := n.Mistakes()
	n.Fields(known...)
	return n.Mistakes() == before
}

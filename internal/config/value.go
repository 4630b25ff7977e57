package config

import (
	"net/url"
	"strconv"
	"strings"
	"time"
	"unicode"

	"github.com/sluice/sluice/internal/config/yamldoc"
	"github.com/sluice/sluice/internal/gate"
	"github.com/sluice/sluice/internal/reply"
	"github.com/sluice/sluice/internal/secret"
)

// The readers in this file return a zero value for a node that is unset or wrong.

// text reads one line of text. It refuses an empty value, which is more likely a
// mistake than a choice.
func text(node yamldoc.Node) string {
	value := strings.TrimSpace(node.Text())
	switch {
	case node.Written() && value == "":
		node.Errorf("is empty")
	case strings.IndexAny(value, "“”‘’„") == 0:
		node.Errorf(`starts with a curly quote: use " or '`)
	case strings.ContainsFunc(value, func(r rune) bool { return r != '\t' && unicode.IsControl(r) }):
		node.Errorf("must not hold a line break or another control character")
	default:
		return value
	}
	return ""
}

func texts(node yamldoc.Node) []string {
	var all []string
	for _, item := range node.OneOrMore() {
		all = append(all, text(item))
	}
	return all
}

// secretText reads text that may hold references. Its messages never repeat it.
func secretText(node yamldoc.Node) string {
	s := text(node)
	if err := secret.Check(s); err != nil {
		node.Errorf("%v", err)
	}
	return s
}

func duration(node yamldoc.Node) time.Duration {
	value := text(node)
	if value == "" || value == "0" {
		return 0
	}
	length, err := gate.ParseSpan(value)
	if err != nil {
		node.Errorf("%v", err)
	}
	return length
}

func durationOr(node yamldoc.Node, fallback time.Duration) time.Duration {
	if !node.Written() {
		return fallback
	}
	return duration(node)
}

func positiveDuration(node yamldoc.Node) time.Duration {
	length := duration(node)
	if node.IsSet() && length == 0 {
		node.Errorf("must be longer than zero")
	}
	return length
}

// httpURL reads an http or https URL. Its messages never repeat the URL, which may hold
// a password.
func httpURL(node yamldoc.Node) *url.URL {
	raw := text(node)
	u, err := url.Parse(raw)
	lower := strings.ToLower(raw)
	switch {
	case raw == "":
	case strings.ContainsAny(raw, "{}<>"):
		node.Errorf("must be written out: it cannot hold a reference or a placeholder")
	case !strings.HasPrefix(lower, "https://") && !strings.HasPrefix(lower, "http://"):
		node.Errorf("must start with https:// or http://")
	case err != nil || u.Hostname() == "" || strings.ContainsFunc(raw, unicode.IsSpace) || !validPort(u.Port()):
		node.Errorf("is not a URL such as https://api.example.com/v2")
	case u.User != nil:
		node.Errorf("must not hold credentials: put them under auth")
	case strings.Contains(raw, "#"):
		node.Errorf("must not have a #fragment")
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
func secretURL(node yamldoc.Node) string {
	s := secretText(node)
	if !secret.Has(s) {
		httpURL(node)
	}
	return s
}

func jsonField(node yamldoc.Node, path string) reply.Field {
	field, err := reply.ParseField(path)
	if err != nil {
		node.Errorf("%v", err)
	}
	return field
}

func jsonFields(node yamldoc.Node) []reply.Field {
	var fields []reply.Field
	for _, item := range node.OneOrMore() {
		fields = append(fields, jsonField(item, text(item)))
	}
	return fields
}

// oneOf returns which of the fields the node has, and records a mistake unless it has exactly one.
func oneOf(node yamldoc.Node, fields ...string) string {
	var written []string
	for _, name := range fields {
		if node.Get(name).Written() {
			written = append(written, name)
		}
	}
	switch len(written) {
	case 0:
		node.Errorf("needs one of %s", strings.Join(fields, ", "))
	case 1:
		return written[0]
	default:
		node.Errorf("has both %s and %s: keep one", written[0], written[1])
	}
	return ""
}

// checkFields records a mistake for each field of the node that is not among known.
func checkFields(node yamldoc.Node, known ...string) (allKnown bool) {
	before := node.Mistakes()
	node.Fields(known...)
	return node.Mistakes() == before
}

// refuseBlank refuses a field that is written with no value. It is for fields such as
// limits, where a value that was deleted by accident would remove a safeguard.
func refuseBlank(node yamldoc.Node, what string) {
	if node.Written() && !node.IsSet() {
		node.Errorf("is empty: write %s", what)
	}
}

// Package secret resolves the references to secrets that configuration holds:
// ${env:NAME}, ${ssm:/name} and ${secretsmanager:id#field}. Inside a reference,
// {key} stands for a job's key. Everything else is literal, and $${ writes a
// literal ${. Errors name references, and never their values.
//
// reference.go parses references, and the [Resolver] in resolver.go reads and caches
// their values. The [Scrubber] in scrub.go masks those values in replies and errors.
package secret

import (
	"errors"
	"fmt"
	"slices"
	"strings"
)

// The schemes that a reference may have.
const (
	envSource      = "env"
	SSM            = "ssm"
	SecretsManager = "secretsmanager"
)

const (
	keyPlaceholder = "{key}"
	referenceForms = "${env:NAME}, ${ssm:/name} or ${secretsmanager:id#field}"
	// maxKey leaves room for a prefix within Secrets Manager's 512 characters.
	maxKey = 256
)

// Check reports what is wrong with the references in text.
func Check(text string) error {
	_, err := parse(text)
	return err
}

// Has reports whether text holds a reference, or a malformed attempt at one.
func Has(text string) bool {
	parts, err := parse(text)
	if err != nil {
		return true
	}
	return slices.ContainsFunc(parts, func(p part) bool { return p.ref != nil })
}

// PerKey reports whether the value of text depends on a job's key.
func PerKey(text string) bool {
	if !strings.Contains(text, keyPlaceholder) {
		return false
	}
	parts, _ := parse(text)
	return slices.ContainsFunc(parts, func(p part) bool { return p.ref != nil && p.ref.perKey() })
}

// CheckKey reports why key cannot stand for {key}. Keys are refused rather than
// escaped, so a secret has the name that its owner expects and no two keys
// share one.
func CheckKey(key string) error {
	switch {
	case key == "":
		return errors.New("the job needs a key, because this API has a secret for each key")
	case len(key) > maxKey:
		return fmt.Errorf("a key that names a secret is at most %d bytes long", maxKey)
	case strings.ContainsFunc(key, func(r rune) bool { return !isKeyRune(r) }):
		return fmt.Errorf(`key %q names a secret, so it may hold only A-Z, a-z, 0-9, "-", "_" and "."`, key)
	case slices.Contains(strings.Split(key, "."), ""):
		return fmt.Errorf("key %q names a secret, so a dot may not start it, end it or follow a dot", key)
	}
	return nil
}

func isKeyRune(r rune) bool {
	return isAlpha(r) || isDigit(r) || r == '-' || r == '_' || r == '.'
}

// A part of a text is a literal or a reference.
type part struct {
	literal string
	ref     *reference
}

// A reference names a secret, or one field of a secret that is a JSON object.
type reference struct{ scheme, name, field string }

func (r reference) String() string {
	if r.field != "" {
		return "${" + r.scheme + ":" + r.name + "#" + r.field + "}"
	}
	return "${" + r.scheme + ":" + r.name + "}"
}

func (r reference) perKey() bool {
	return strings.Contains(r.name, keyPlaceholder) || strings.Contains(r.field, keyPlaceholder)
}

// forKey fills in {key}. It runs after parsing, so a key is never read as syntax.
func (r reference) forKey(key string) (reference, error) {
	if !r.perKey() {
		return r, nil
	}
	if err := CheckKey(key); err != nil {
		return r, err
	}
	r.name = strings.ReplaceAll(r.name, keyPlaceholder, key)
	r.field = strings.ReplaceAll(r.field, keyPlaceholder, key)
	return r, nil
}

// parse splits text into literals and references.
func parse(text string) ([]part, error) {
	var parts []part
	for text != "" {
		before, rest, found := strings.Cut(text, "${")
		if found && strings.HasSuffix(before, "$") {
			parts = append(parts, part{literal: before + "{"})
			text = rest
			continue
		}
		if before != "" {
			parts = append(parts, part{literal: before})
		}
		if !found {
			break
		}
		end := closingBrace(rest)
		if end < 0 {
			return nil, errors.New(`a reference needs its closing "}" and may hold no other braces than {key}; ` +
				`write $${ for a literal ${`)
		}
		ref, err := parseReference(rest[:end])
		if err != nil {
			return nil, err
		}
		parts = append(parts, part{ref: &ref})
		text = rest[end+1:]
	}
	return parts, nil
}

// closingBrace returns the index of the brace that ends a reference, or -1.
func closingBrace(s string) int {
	for i := 0; i < len(s); i++ {
		switch {
		case strings.HasPrefix(s[i:], keyPlaceholder):
			i += len(keyPlaceholder) - 1
		case s[i] == '{':
			return -1
		case s[i] == '}':
			return i
		}
	}
	return -1
}

func parseReference(s string) (reference, error) {
	scheme, rest, _ := strings.Cut(s, ":")
	if scheme != envSource && scheme != SSM && scheme != SecretsManager {
		// The error does not quote s, which may be a piece of a literal password.
		return reference{}, errors.New("a reference is written " + referenceForms + "; write $${ for a literal ${")
	}
	name, field, hasField := strings.Cut(rest, "#")
	ref := reference{scheme: scheme, name: name, field: field}
	prefix, _, keyed := strings.Cut(name, keyPlaceholder)
	switch {
	case name == "" || strings.ContainsAny(name, " \t\r\n$"):
		return ref, fmt.Errorf(`%s needs a name without spaces or "$"`, ref)
	case hasField && field == "":
		return ref, fmt.Errorf(`%s needs a field after "#"`, ref)
	case keyed && strings.Trim(prefix, "/") == "":
		return ref, fmt.Errorf("%s would let a job's key choose any secret: put a fixed prefix before {key}", ref)
	case keyed && strings.Contains(prefix, ":"):
		// Secrets Manager finds "name" under the ARNs "name" and "name-AbCdEf" alike,
		// so in an ARN one key could name another key's secret.
		return ref, fmt.Errorf("%s: {key} belongs in a plain name, not in an ARN or a version", ref)
	}
	return ref, nil
}

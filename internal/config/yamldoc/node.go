// Package yamldoc reads a YAML file strictly, and says where its mistakes are.
//
// A loader walks the [Node] that [Parse] returns. Asking a node for the wrong
// kind of value records a mistake and gives a zero value, so the loader carries
// on, and [Node.Err] reports all of the mistakes at the end.
//
// Start with node.go and scalar.go, which a loader uses. parse.go runs goccy/go-yaml
// within bounds, and build.go turns its tree into values. The library's own decoder
// will not do, since it stops at the first mistake.
package yamldoc

import (
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/sluice/sluice/internal/text/spell"
)

type kind uint8

const (
	null kind = iota
	scalar
	list
	mapping
)

var kindNames = [...]string{null: "nothing", scalar: "a single value", list: "a list", mapping: "fields (name: value)"}

// A value is a scalar, a list or a mapping in the document. Every alias of it shares
// the same value.
type value struct {
	kind kind
	at   position
	text string
	// plain says that the text had no quotes, and so may be a number or a boolean.
	plain    bool
	children []child
	// size counts the values within, with aliases expanded.
	size int
	// innerText counts the bytes of the names and texts within, likewise.
	innerText int
}

func (v *value) textSize() int { return len(v.text) + v.innerText }

// A child is an item of a list, or a field of a mapping with its key.
type child struct {
	key string
	at  position
	*value
}

type position struct{ line, column int }

// A Node is a place in a document. It may be absent: then it reads as a zero
// value, and its mistakes are reported at its parent.
type Node struct {
	file  *file
	path  string
	key   string
	at    position
	keyAt position
	value *value
}

// Key is the name under which n stands in its mapping.
func (n Node) Key() string { return n.key }

// Position is where n's mistakes are reported, counted from 1.
func (n Node) Position() (line, column int) { return n.at.line, n.at.column }

// Written reports whether n is in the file, even if with no value.
func (n Node) Written() bool { return n.value != nil }

// IsSet reports whether n has a value other than null.
func (n Node) IsSet() bool { return n.kind() != null }

// IsText reports whether n is a single value.
func (n Node) IsText() bool { return n.kind() == scalar }

// IsList reports whether n is a list.
func (n Node) IsList() bool { return n.kind() == list }

// IsMap reports whether n is a mapping.
func (n Node) IsMap() bool { return n.kind() == mapping }

func (n Node) kind() kind {
	if n.value == nil {
		return null
	}
	return n.value.kind
}

// expectKind records a mistake if n has a value of another kind. An unset n is no
// mistake, but is not ok either.
func (n Node) expectKind(want kind) (ok bool) {
	found := n.kind()
	switch {
	case found == want || found == null:
	case found == scalar && want == mapping && missingSpace.MatchString(n.value.text):
		n.Errorf("expected %s: put a space after the colon", kindNames[want])
	default:
		n.Errorf("expected %s, not %s", kindNames[want], kindNames[found])
	}
	return found == want
}

// missingSpace finds name:value, which YAML reads as one text.
var missingSpace = regexp.MustCompile(`^\w+:[^\s/]|^\w+:\w+://`)

func (n Node) field(c child) Node {
	field := Node{
		file:  n.file,
		path:  fieldPath(n.path, c.key),
		key:   c.key,
		at:    c.at,
		keyAt: c.at,
		value: c.value,
	}
	if field.IsText() {
		field.at = c.value.at
	}
	return field
}

func fieldPath(parent, key string) string {
	if parent == "" {
		return key
	}
	return parent + "." + key
}

func itemPath(parent string, i int) string {
	return parent + "[" + strconv.Itoa(i) + "]"
}

// Get returns a field of a mapping, or an absent node.
func (n Node) Get(name string) Node {
	if n.IsMap() {
		for _, c := range n.value.children {
			if c.key == name {
				return n.field(c)
			}
		}
	}
	return n.field(child{key: name, at: n.at})
}

// Require is Get, and records a mistake if the field has no value.
func (n Node) Require(name string) Node {
	field := n.Get(name)
	if !field.IsSet() {
		field.Errorf("is required")
	}
	return field
}

// Entries returns a mapping's fields in the order written. Keys are text, even
// where they look like numbers.
func (n Node) Entries() []Node {
	if !n.expectKind(mapping) {
		return nil
	}
	entries := make([]Node, len(n.value.children))
	for i, c := range n.value.children {
		entries[i] = n.field(c)
	}
	return entries
}

// Fields checks that n is a mapping, or unset, with no fields but the known
// ones. A field that seems to be misspelt is not also reported as missing.
func (n Node) Fields(known ...string) {
	var meant []string // the known fields that the user seems to have meant
	for _, field := range n.Entries() {
		if slices.Contains(known, field.key) {
			continue
		}
		nearest := spell.Nearest(field.key, known)
		name, _, joined := strings.Cut(field.key, ":")
		if joined && slices.Contains(known, name) {
			nearest = name
			field.KeyErrorf("put a space after the colon")
		}
		field.KeyErrorf("unknown field %q; %s", field.key, spell.Hint(field.key, known))
		if nearest != "" && !slices.Contains(meant, nearest) {
			meant = append(meant, nearest)
		}
	}

	if n.IsSet() && !n.IsMap() {
		meant = known
	}
	for _, name := range meant {
		field := n.Get(name)
		if !field.Written() {
			n.file.silence(field.path)
		}
	}
}

// Without returns n without the fields whose names start with prefix.
func (n Node) Without(prefix string) Node {
	if !n.IsMap() {
		return n
	}
	rest := *n.value
	rest.children = slices.DeleteFunc(slices.Clone(rest.children), func(c child) bool {
		return strings.HasPrefix(c.key, prefix)
	})
	n.value = &rest
	return n
}

// List returns a list's items.
func (n Node) List() []Node {
	if !n.expectKind(list) {
		return nil
	}
	items := make([]Node, len(n.value.children))
	for i, c := range n.value.children {
		items[i] = Node{
			file:  n.file,
			path:  itemPath(n.path, i),
			at:    c.at,
			keyAt: c.at,
			value: c.value,
		}
	}
	return items
}

// OneOrMore is List, except that anything else with a value is a list of one.
func (n Node) OneOrMore() []Node {
	if n.IsSet() && !n.IsList() {
		return []Node{n}
	}
	return n.List()
}

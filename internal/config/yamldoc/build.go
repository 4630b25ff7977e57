package yamldoc

import (
	"strings"
	"unicode/utf8"

	"github.com/goccy/go-yaml/ast"
	"github.com/goccy/go-yaml/token"
)

// A builder turns the parser's tree into values, resolving aliases and merge keys.
type builder struct {
	file    *file
	anchors map[string]*value
	// continued has the rest of each mapping that was parsed in pieces.
	continued continuations
	// expanded and expandedText count the values and bytes that aliases have added.
	expanded, expandedText int
	// failure is the first mistake that leaves the document without a meaning.
	failure *Error
}

// fail records the first failure, and returns an empty value to go on with.
func (b *builder) fail(n ast.Node, path, format string, args ...any) *value {
	if b.failure == nil {
		b.failure = b.file.errorAt(startOf(n), path, format, args...)
	}
	return &value{}
}

func (b *builder) build(node ast.Node, path string) *value {
	if node == nil || b.failure != nil {
		return &value{}
	}
	v := &value{kind: scalar, at: startOf(node), size: 1}
	switch n := node.(type) {
	case *ast.NullNode:
		v.kind = null
	case *ast.StringNode:
		v.text = n.Value
		v.plain = n.Token.Type == token.StringType
	case *ast.LiteralNode:
		v.text = n.Value.Value
	case *ast.MappingKeyNode:
		return b.build(n.Value, path)
	case *ast.TagNode:
		if !strings.HasPrefix(n.Start.Value, "!!") {
			return b.fail(n, path, "the tag %s means nothing here; if it is text, put it in quotes", n.Start.Value)
		}
		tagged := *b.build(n.Value, path)
		tagged.plain = tagged.plain && n.Start.Value != "!!str"
		return &tagged
	case *ast.AnchorNode:
		v = b.build(n.Value, path)
		b.anchors[n.Name.GetToken().Value] = v
	case *ast.AliasNode:
		return b.alias(n, path)
	case *ast.SequenceNode:
		v.kind = list
		for i, item := range n.Values {
			v.add(child{at: startOf(item), value: b.build(item, itemPath(path, i))})
		}
	case *ast.MappingNode:
		if name, ok := placeholder(n); ok {
			v.text = "{" + name + "}"
		} else {
			b.mapping(v, n.Values, path)
		}
	case *ast.MappingValueNode:
		v.at = startOf(n.Key)
		b.mapping(v, []*ast.MappingValueNode{n}, path)
	default:
		v.text = node.GetToken().Value
		v.plain = true
	}
	return v
}

// placeholder recognises an unquoted {name}. YAML would have it be a mapping
// from name to null, which nobody means.
func placeholder(n *ast.MappingNode) (name string, ok bool) {
	if !n.IsFlowStyle || len(n.Values) != 1 {
		return "", false
	}
	key := n.Start.Next
	return key.Value, key.Next == n.End && !strings.Contains(key.Value, ":")
}

func (v *value) add(c child) {
	v.children = append(v.children, c)
	v.size += c.size
	v.innerText += len(c.key) + c.textSize()
}

func (b *builder) alias(n *ast.AliasNode, path string) *value {
	name := n.Value.GetToken().Value
	v, ok := b.anchors[name]
	if !ok {
		return b.fail(n, path, "no anchor &%s comes before this alias; text that starts with * needs quotes", name)
	}
	b.expanded += v.size
	if b.expanded > maxExpansion {
		return b.fail(n, path, "aliases expand to more than %d values", maxExpansion)
	}
	b.expandedText += v.textSize()
	if b.expandedText > maxExpandedText {
		return b.fail(n, path, "aliases expand to more than %d MiB of text", maxExpandedText>>20)
	}
	return v
}

// mapping fills v with fields. The mapping's own fields take precedence over merged
// ones, and earlier merged ones over later.
func (b *builder) mapping(v *value, pairs []*ast.MappingValueNode, path string) {
	v.kind = mapping
	pairs = b.continued.complete(pairs)
	seen := make(map[string]position, len(pairs))
	var merged []child
	for _, pair := range pairs {
		if pair.Key.IsMergeKey() {
			merged = append(merged, b.merge(pair.Value, path)...)
			continue
		}
		field := child{key: b.key(pair.Key, path), at: startOf(pair.Key)}
		innerPath := fieldPath(path, field.key)
		field.value = b.build(pair.Value, innerPath)
		if first, repeated := seen[field.key]; repeated {
			twice := b.file.errorAt(field.at, innerPath, "is given twice; the first is on line %d", first.line)
			b.file.errors = append(b.file.errors, twice)
			continue
		}
		seen[field.key] = field.at
		v.add(field)
	}

	for _, field := range merged {
		if _, overridden := seen[field.key]; !overridden {
			seen[field.key] = field.at
			v.add(field)
		}
	}
}

func (b *builder) key(node ast.Node, path string) string {
	key := b.build(node, path)
	switch {
	case key.kind == null:
		return node.GetToken().Value
	case key.kind != scalar:
		b.fail(node, path, "a name must be a single value; text that starts with { or [ needs quotes")
	case utf8.RuneCountInString(key.text) > maxName:
		b.fail(node, path, "a name is at most %d characters", maxName)
	case strings.IndexFunc(key.text, isOddSpace) == 0:
		b.fail(node, "", "%s", oddSpaceAdvice)
	}
	return key.text
}

// merge returns the fields that the value of a << key contributes.
func (b *builder) merge(node ast.Node, path string) []child {
	v := b.build(node, path)
	sources := []child{{value: v}}
	if v.kind == list {
		sources = v.children
	}
	var fields []child
	for _, source := range sources {
		if source.kind != mapping {
			b.fail(node, path, "<< merges a mapping or a list of mappings, not %s", kindNames[source.kind])
		}
		fields = append(fields, source.children...)
	}
	return fields
}

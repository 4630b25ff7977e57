package dynamomodel

import (
	"fmt"
	"slices"
	"strings"
)

// maxCachedExpressions bounds the cache, since callers can build expressions
// without end.
const maxCachedExpressions = 10_000

type source struct {
	grammar grammar
	text    string
}

// parse returns the syntax of an expression, from the cache if it is there.
func (t *Table) parse(src source) (*syntax, error) {
	if s, ok := t.parsed.Get(src); ok {
		return s, nil
	}
	s, err := parse(src.grammar, src.text)
	if err != nil {
		return nil, err
	}
	t.parsed.Add(src, s)
	return s, nil
}

// expression is a syntax with one request's names and values filled in.
type expression struct {
	root   *node
	paths  []path
	values []value
}

// checker validates the parts of one request, and keeps the first error.
type checker struct {
	table  *Table
	names  map[string]string
	values Item
	used   map[string]bool
	err    error
}

func (t *Table) check(tableName *string, names map[string]string, values Item) *checker {
	c := &checker{table: t, names: names, used: make(map[string]bool, len(names)+len(values))}
	if tableName == nil || *tableName != t.cfg.Name {
		c.record(errNoTable)
	}
	if (names != nil && len(names) == 0) || (values != nil && len(values) == 0) {
		c.failf("ExpressionAttributeNames and ExpressionAttributeValues must not be empty")
	}
	if values != nil {
		c.values = c.item(values)
	}
	return c
}

// record keeps err, if it is the request's first error.
func (c *checker) record(err error) {
	if c.err == nil {
		c.err = err
	}
}

func (c *checker) failf(format string, args ...any) {
	c.record(invalidf(format, args...))
}

func (c *checker) item(item Item) Item {
	item, err := canonicalItem(item, 0)
	c.record(err)
	return item
}

// rejectLegacy refuses the parameters that expressions replaced, rather than ignore them.
func (c *checker) rejectLegacy(legacyEntries int) {
	if legacyEntries > 0 {
		c.failf("the model does not support legacy parameters: use expressions")
	}
}

// done returns the request's error, once all its expressions are bound.
func (c *checker) done() error {
	if c.err != nil || len(c.used) == len(c.names)+len(c.values) {
		return c.err
	}
	unused := slices.Concat(unusedKeys(c.names, c.used), unusedKeys(c.values, c.used))
	slices.Sort(unused)
	return invalidf("unused in expressions: %s", strings.Join(unused, ", "))
}

func unusedKeys[V any](m map[string]V, used map[string]bool) (keys []string) {
	for k := range m {
		if !used[k] {
			keys = append(keys, k)
		}
	}
	return keys
}

// bind parses an expression and fills in the request's names and values. It returns nil
// if there is no expression, or the request is invalid.
func (c *checker) bind(g grammar, text *string) *expression {
	if text == nil || c.err != nil {
		return nil
	}
	var e *expression
	s, err := c.table.parse(source{grammar: g, text: *text})
	c.record(err)
	if c.err == nil {
		e = c.resolve(s)
	}
	if c.err == nil {
		c.record(e.checkOperands(e.root))
	}
	if c.err != nil {
		c.err = fmt.Errorf("%w, in %q", c.err, *text)
		return nil
	}
	return e
}

func (c *checker) resolve(s *syntax) *expression {
	e := &expression{root: s.root, paths: make([]path, len(s.paths)), values: make([]value, len(s.values))}
	steps := make(path, 0, 2*len(s.paths))
	for i, p := range s.paths {
		for _, st := range p {
			placeholder := st.name
			if strings.HasPrefix(placeholder, "#") {
				c.used[placeholder] = true
				st.name = c.names[placeholder]
				if st.name == "" {
					c.failf("the name %s is undefined or empty", placeholder)
				}
			}
			steps = append(steps, st)
		}
		e.paths[i] = steps[len(steps)-len(p):]
	}
	for i, placeholder := range s.values {
		c.used[placeholder] = true
		e.values[i] = c.values[placeholder]
		if e.values[i] == nil {
			c.failf("the value %s is undefined", placeholder)
		}
	}
	return e
}

// projection returns the sorted paths of a projection, or nil for everything.
func (c *checker) projection(text *string) []path {
	e := c.bind(projectionGrammar, text)
	if e == nil {
		return nil
	}
	c.record(checkDisjoint(e.paths))
	return e.paths
}

// literalTypes lists the types of :value that an operator takes, where it does
// not take all.
func literalTypes(op string) []string {
	switch op {
	case "<", "<=", ">", ">=", "BETWEEN":
		return []string{"N", "S", "B"}
	case "+", "-":
		return []string{"N"}
	case "begins_with":
		return []string{"S", "B"}
	case "attribute_type":
		return []string{"S"}
	case "list_append":
		return []string{"L"}
	case "ADD":
		return []string{"N", "SS", "NS", "BS"}
	case "DELETE":
		return []string{"SS", "NS", "BS"}
	}
	return nil
}

// checkOperands finds the errors that DynamoDB reports without reading the item.
func (e *expression) checkOperands(n *node) error {
	for _, arg := range n.args {
		if arg.op != opValue {
			if err := e.checkOperands(arg); err != nil {
				return err
			}
			continue
		}
		kind := typeOf(e.values[arg.ref])
		allowed := literalTypes(n.op)
		if allowed != nil && !slices.Contains(allowed, kind) {
			return invalidf("incorrect operand type %s for %s", kind, n.op)
		}
	}
	switch n.op {
	case "BETWEEN":
		low := e.operand(n.args[1], nil)
		high := e.operand(n.args[2], nil)
		c, ok := order(low, high)
		if low != nil && high != nil && (!ok || c > 0) {
			return invalidf("the bounds of BETWEEN are reversed or differ in type")
		}
	case "=", "<>", "<", "<=", ">", ">=", "contains", "begins_with":
		a := n.args[0]
		b := n.args[1]
		if a.op == opPath && b.op == opPath && slices.Equal(e.paths[a.ref], e.paths[b.ref]) {
			return invalidf("the operands of %s must be distinct", n.op)
		}
	}
	return nil
}

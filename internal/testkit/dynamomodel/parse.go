package dynamomodel

import (
	"slices"
	"strconv"
	"strings"
)

// DynamoDB's bounds on an expression.
const (
	maxExpressionBytes  = 4096
	maxPlaceholderBytes = 255
	maxInOperands       = 100
	maxUpdateOperators  = 300
)

// grammar is a kind of expression.
type grammar int

const (
	conditionGrammar grammar = iota
	updateGrammar
	projectionGrammar
)

// Leaves of the tree. Every other op is spelled as in the expression.
const (
	opPath  = "path"
	opValue = "value"
)

// node is an operator, function or update action with its arguments, or a leaf.
type node struct {
	op      string
	args    []*node
	ref     int // a leaf's place in syntax.paths or syntax.values
	wrapped bool
}

// syntax is a parsed expression. Its placeholders are unresolved, so requests share it.
type syntax struct {
	root   *node
	paths  []path
	values []string
}

type parser struct {
	lexer
	syntax
	operators int
}

// arity gives each function's number of arguments.
var arity = map[string]int{
	"attribute_exists":     1,
	"attribute_not_exists": 1,
	"attribute_type":       2,
	"begins_with":          2,
	"contains":             2,
	"size":                 1,
	"if_not_exists":        2,
	"list_append":          2,
}

func parse(g grammar, source string) (*syntax, error) {
	if len(source) > maxExpressionBytes {
		return nil, invalidf("an expression has %d bytes, over %d", len(source), maxExpressionBytes)
	}
	p := &parser{lexer: lexer{rest: source}}
	p.next()
	switch g {
	case conditionGrammar:
		p.root = p.or()
	case updateGrammar:
		p.root = p.update()
	case projectionGrammar:
		p.root = &node{args: p.commaList(p.path)}
	}
	if p.token != "" {
		p.failf("syntax error at %q", p.token)
	}
	return &p.syntax, p.err
}

func branch(op string, args ...*node) *node { return &node{op: op, args: args} }

func (p *parser) commaList(element func() *node) []*node {
	nodes := []*node{element()}
	for p.accept(",") {
		nodes = append(nodes, element())
	}
	return nodes
}

func (p *parser) leftAssociative(op string, element func() *node) *node {
	n := element()
	for p.accept(op) {
		n = branch(op, n, element())
	}
	return n
}

func (p *parser) or() *node  { return p.leftAssociative("OR", p.and) }
func (p *parser) and() *node { return p.leftAssociative("AND", p.not) }

func (p *parser) not() *node {
	switch {
	case p.accept("NOT"):
		return branch("NOT", p.not())
	case p.token == "(":
		return p.parenthesized(p.or)
	case p.atCall() && p.token != "size":
		return p.call(p.comparand,
			"attribute_exists", "attribute_not_exists", "attribute_type", "begins_with", "contains")
	}
	return p.comparison()
}

func (p *parser) parenthesized(inner func() *node) *node {
	p.expect("(")
	n := inner()
	p.expect(")")
	if n.wrapped {
		p.failf("the expression has redundant parentheses")
	}
	n.wrapped = true
	return n
}

func (p *parser) comparison() *node {
	left := p.comparand()
	op := strings.ToUpper(p.next())
	switch op {
	case "=", "<>", "<", "<=", ">", ">=":
		return branch(op, left, p.comparand())
	case "BETWEEN":
		low := p.comparand()
		p.expect("AND")
		return branch(op, left, low, p.comparand())
	case "IN":
		p.expect("(")
		choices := p.commaList(p.comparand)
		p.expect(")")
		if len(choices) > maxInOperands {
			p.failf("IN has more than %d operands", maxInOperands)
		}
		return branch(op, append([]*node{left}, choices...)...)
	default:
		p.failf("syntax error at %q: want a comparison", op)
		return left
	}
}

func (p *parser) comparand() *node {
	if p.atCall() {
		return p.call(p.leaf, "size")
	}
	return p.leaf()
}

func (p *parser) call(argument func() *node, allowed ...string) *node {
	name := p.next()
	if !slices.Contains(allowed, name) {
		p.failf("the function %s is unknown or not allowed here", name)
	}
	p.operators++
	p.expect("(")
	args := p.commaList(argument)
	p.expect(")")
	if len(args) != arity[name] {
		p.failf("%s takes %d arguments, not %d", name, arity[name], len(args))
	}
	if args[0].op != opPath && (name == "if_not_exists" || strings.HasPrefix(name, "attribute_")) {
		p.failf("%s requires a document path", name)
	}
	return branch(name, args...)
}

// update returns a node whose arguments are the actions of all the clauses.
func (p *parser) update() *node {
	root := &node{}
	var seen []string
	for len(seen) == 0 || p.token != "" {
		verb := strings.ToUpper(p.next())
		if slices.Contains(seen, verb) {
			p.failf("the %s clause appears twice", verb)
		}
		seen = append(seen, verb)
		root.args = append(root.args, p.commaList(func() *node { return p.action(verb) })...)
	}
	if p.operators > maxUpdateOperators {
		p.failf("an update has more than %d operators and functions", maxUpdateOperators)
	}
	return root
}

func (p *parser) action(verb string) *node {
	switch verb {
	case "SET":
		target := p.path()
		p.expect("=")
		return branch(verb, target, p.sum())
	case "ADD", "DELETE":
		return branch(verb, p.path(), p.value())
	case "REMOVE":
		return branch(verb, p.path())
	}
	p.failf("syntax error at %q: want SET, REMOVE, ADD or DELETE", verb)
	return &node{}
}

func (p *parser) sum() *node {
	if p.token == "(" {
		return p.parenthesized(p.sum)
	}
	left := p.term()
	if p.token != "+" && p.token != "-" {
		return left
	}
	p.operators++
	return branch(p.next(), left, p.term())
}

func (p *parser) term() *node {
	if p.atCall() {
		return p.call(p.term, "if_not_exists", "list_append")
	}
	return p.leaf()
}

func (p *parser) leaf() *node {
	if strings.HasPrefix(p.token, ":") {
		return p.value()
	}
	return p.path()
}

func (p *parser) value() *node {
	p.values = append(p.values, p.placeholder(':'))
	return &node{op: opValue, ref: len(p.values) - 1}
}

func (p *parser) placeholder(sigil byte) string {
	token := p.next()
	if len(token) < 2 || len(token) > maxPlaceholderBytes || token[0] != sigil {
		p.failf("syntax error at %q: want a name or a placeholder", token)
	}
	return token
}

func (p *parser) path() *node {
	steps := path{p.name()}
	for p.token == "." || p.token == "[" {
		if p.next() == "." {
			steps = append(steps, p.name())
			continue
		}
		index, err := strconv.Atoi(p.token)
		if err != nil {
			p.failf("syntax error at %q: want a list index", p.token)
		}
		p.next()
		p.expect("]")
		steps = append(steps, step{index: index})
	}
	if len(steps) > maxDepth {
		p.failf("a document path is more than %d levels deep", maxDepth)
	}
	p.paths = append(p.paths, steps)
	return &node{op: opPath, ref: len(p.paths) - 1}
}

func (p *parser) name() step {
	if p.token == "" || !isAlpha(p.token[0]) {
		return step{name: p.placeholder('#')}
	}
	if reserved[strings.ToUpper(p.token)] {
		p.failf("the attribute name %s is a reserved keyword", p.token)
	}
	return step{name: p.next()}
}

package dynamomodel

import (
	"slices"
	"strconv"
	"strings"
)

// holds evaluates a condition, on a nil item if there is none. An absent
// condition always holds.
func (e *expression) holds(item Item) bool {
	return e == nil || e.test(e.root, item)
}

func (e *expression) test(n *node, item Item) bool {
	switch n.op {
	case "AND":
		return e.test(n.args[0], item) && e.test(n.args[1], item)
	case "OR":
		return e.test(n.args[0], item) || e.test(n.args[1], item)
	case "NOT":
		return !e.test(n.args[0], item)
	}
	left := e.operand(n.args[0], item)
	switch n.op {
	case "attribute_exists":
		return left != nil
	case "attribute_not_exists":
		return left == nil
	case "BETWEEN":
		return relate(">=", left, e.operand(n.args[1], item)) && relate("<=", left, e.operand(n.args[2], item))
	case "IN":
		return slices.ContainsFunc(n.args[1:], func(arg *node) bool { return equal(left, e.operand(arg, item)) })
	}
	return relate(n.op, left, e.operand(n.args[1], item))
}

// relate applies a test of two operands. Where one is missing or their types do
// not fit, only <> holds.
func relate(op string, a, b value) bool {
	switch op {
	case "=":
		return equal(a, b)
	case "<>":
		return !equal(a, b)
	case "contains":
		return contains(a, b)
	case "attribute_type":
		return a != nil && equal(&text{Value: typeOf(a)}, b)
	case "begins_with":
		x, y, ok := sequences(a, b)
		return ok && strings.HasPrefix(x, y)
	}
	sign, ok := order(a, b)
	switch {
	case !ok:
		return false
	case sign < 0:
		return op == "<" || op == "<="
	case sign > 0:
		return op == ">" || op == ">="
	}
	return op == "<=" || op == ">="
}

// sequences returns the content of two strings or two binary values.
func sequences(a, b value) (x, y string, ok bool) {
	x, ok = scalar(a)
	y, _ = scalar(b)
	return x, y, ok && typeOf(a) == typeOf(b) && typeOf(a) != "N"
}

func contains(whole, part value) bool {
	if l, ok := whole.(*list); ok {
		return slices.ContainsFunc(l.Value, func(v value) bool { return equal(v, part) })
	}
	if x, y, ok := sequences(whole, part); ok {
		return strings.Contains(x, y)
	}
	member, ok := scalar(part)
	return ok && typeOf(whole) == typeOf(part)+"S" && slices.Contains(members(whole), member)
}

// operand evaluates a leaf or a size, to nil if it is missing.
func (e *expression) operand(n *node, item Item) value {
	switch n.op {
	case opValue:
		return e.values[n.ref]
	case opPath:
		return e.paths[n.ref].in(item)
	}
	var size int
	switch v := e.operand(n.args[0], item).(type) {
	case *text, *binary:
		size = valueSize(v)
	case *document:
		size = len(v.Value)
	case *list:
		size = len(v.Value)
	case *textSet, *numberSet, *binarySet:
		size = len(members(v))
	default:
		return nil
	}
	return &number{Value: strconv.Itoa(size)}
}

package dynamomodel

import (
	"maps"
	"slices"
)

var errOperandType = invalidf("an operand in the update expression has an incorrect data type")

// targets returns the paths that an update writes to.
func (e *expression) targets() []path {
	if e == nil {
		return nil
	}
	paths := make([]path, len(e.root.args))
	for i, action := range e.root.args {
		paths[i] = e.paths[action.args[0].ref]
	}
	return paths
}

// apply returns old as an update leaves it. Every operand is read from old.
func (e *expression) apply(old Item) (Item, error) {
	if e == nil {
		return old, nil
	}
	d := draft{root: &document{Value: maps.Clone(old)}}
	var removals []path
	for _, action := range e.root.args {
		target := e.paths[action.args[0].ref]
		v, err := e.outcome(action, old)
		if err != nil {
			return nil, err
		}
		if v == nil {
			removals = append(removals, target)
			continue
		}
		if err := d.set(target, v); err != nil {
			return nil, err
		}
	}
	// Removals come last, and from the end of each list, so that indexes mean what they
	// did in old.
	slices.SortFunc(removals, comparePaths)
	for _, target := range slices.Backward(removals) {
		if err := d.set(target, nil); err != nil {
			return nil, err
		}
	}
	return d.root.Value, nil
}

// outcome returns what an action leaves at its target, or nil for nothing.
func (e *expression) outcome(action *node, old Item) (value, error) {
	switch action.op {
	case "REMOVE":
		return nil, nil
	case "SET":
		return e.compute(action.args[1], old)
	}
	current := e.operand(action.args[0], old)
	change := e.operand(action.args[1], old)
	switch {
	case current == nil && action.op == "ADD":
		return change, nil
	case current == nil:
		return nil, nil
	case typeOf(current) != typeOf(change):
		return nil, errOperandType
	case typeOf(current) == "N":
		return combine("+", current, change)
	case action.op == "ADD":
		return newSet(typeOf(current), slices.Concat(members(current), members(change))), nil
	}
	unwanted := members(change)
	kept := slices.DeleteFunc(slices.Clone(members(current)), func(member string) bool {
		return slices.Contains(unwanted, member)
	})
	return newSet(typeOf(current), kept), nil
}

// compute evaluates the right-hand side of a SET.
func (e *expression) compute(n *node, old Item) (value, error) {
	switch n.op {
	case opValue, opPath:
		v := e.operand(n, old)
		if v != nil {
			return v, nil
		}
		return nil, invalidf("the expression refers to %s, which does not exist in the item", e.paths[n.ref])
	case "if_not_exists":
		v := e.operand(n.args[0], old)
		if v != nil {
			return v, nil
		}
		return e.compute(n.args[1], old)
	}
	a, err := e.compute(n.args[0], old)
	if err != nil {
		return nil, err
	}
	b, err := e.compute(n.args[1], old)
	if err != nil {
		return nil, err
	}
	return combine(n.op, a, b)
}

func combine(op string, a, b value) (value, error) {
	want := literalTypes(op)[0]
	if typeOf(a) != want || typeOf(b) != want {
		return nil, errOperandType
	}
	sign := int64(1)
	switch op {
	case "list_append":
		return &list{Value: slices.Concat(a.(*list).Value, b.(*list).Value)}, nil
	case "-":
		sign = -1
	}
	sum, err := addNumbers(a.(*number).Value, b.(*number).Value, sign)
	return &number{Value: sum}, err
}

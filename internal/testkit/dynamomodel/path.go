package dynamomodel

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"
)

// step is a key of a map or, where name is empty, an index of a list.
type step struct {
	name  string
	index int
}

// path leads from an item to one of its values. It starts with a name.
type path []step

func (p path) String() string {
	var b strings.Builder
	for _, s := range p {
		if s.name == "" {
			fmt.Fprintf(&b, "[%d]", s.index)
		} else {
			b.WriteString("." + s.name)
		}
	}
	return b.String()[1:]
}

func comparePaths(a, b path) int {
	return slices.CompareFunc(a, b, func(x, y step) int {
		return cmp.Or(strings.Compare(x.name, y.name), cmp.Compare(x.index, y.index))
	})
}

// checkDisjoint refuses paths of which one contains another, or that take the
// same value for a map and for a list. It sorts them.
func checkDisjoint(paths []path) error {
	slices.SortFunc(paths, comparePaths)
	for i := 1; i < len(paths); i++ {
		a := paths[i-1]
		b := paths[i]
		n := 0
		for n < len(a) && a[n] == b[n] {
			n++
		}
		if n == len(a) || (a[n].name == "") != (b[n].name == "") {
			return invalidf("the document paths %s and %s overlap", a, b)
		}
	}
	return nil
}

// in returns the value that s leads to from parent, or nil.
func (s step) in(parent value) value {
	switch parent := parent.(type) {
	case *document:
		return parent.Value[s.name]
	case *list:
		if s.name == "" && s.index < len(parent.Value) {
			return parent.Value[s.index]
		}
	}
	return nil
}

// in returns the value at p, or nil.
func (p path) in(item Item) value {
	v := item[p[0].name]
	for _, s := range p[1:] {
		v = s.in(v)
	}
	return v
}

// draft is an item being changed. It copies each container once, on first change.
type draft struct {
	root *document
	own  []value
}

// set puts v at p, or removes what is there if v is nil.
func (d *draft) set(p path, v value) error {
	var parent value = d.root
	for _, s := range p[:len(p)-1] {
		child := s.in(parent)
		if !slices.Contains(d.own, child) {
			child = shallowCopy(child)
			if child == nil {
				return errBadPath(p)
			}
			s.store(parent, child)
			d.own = append(d.own, child)
		}
		parent = child
	}
	if !p[len(p)-1].store(parent, v) {
		return errBadPath(p)
	}
	return nil
}

func errBadPath(p path) error {
	return invalidf("the document path %s is invalid for update: its parent is missing or of another type", p)
}

func shallowCopy(container value) value {
	switch c := container.(type) {
	case *document:
		return &document{Value: maps.Clone(c.Value)}
	case *list:
		return &list{Value: slices.Clone(c.Value)}
	}
	return nil
}

// store puts v at s in parent, or removes what is there if v is nil. It reports false if
// parent is not the kind of container that s indexes.
func (s step) store(parent, v value) (stored bool) {
	if s.name != "" {
		m, isMap := parent.(*document)
		switch {
		case !isMap:
			return false
		case v == nil:
			delete(m.Value, s.name)
		default:
			m.Value[s.name] = v
		}
		return true
	}

	l, isList := parent.(*list)
	switch {
	case !isList:
		return false
	case s.index < len(l.Value) && v == nil:
		l.Value = slices.Delete(l.Value, s.index, s.index+1)
	case s.index < len(l.Value):
		l.Value[s.index] = v
	case v != nil:
		l.Value = append(l.Value, v)
	}
	return true
}

// project returns the parts of item at the sorted, disjoint paths, or all of it
// for no paths. The map that it returns is the caller's own.
func project(item Item, paths []path) Item {
	if paths == nil || item == nil {
		return maps.Clone(item)
	}
	if picked, ok := pick(&document{Value: item}, paths, 0).(*document); ok {
		return picked.Value
	}
	return Item{}
}

// pick is project for the value that the paths' first depth steps lead to.
func pick(v value, paths []path, depth int) value {
	if v == nil || len(paths[0]) == depth {
		return v
	}
	var out value
	for len(paths) > 0 {
		s := paths[0][depth]
		n := 1
		for n < len(paths) && paths[n][depth] == s {
			n++
		}
		child := pick(s.in(v), paths[:n], depth+1)
		if child != nil {
			if out == nil && s.name == "" {
				out = &list{}
			} else if out == nil {
				out = &document{Value: Item{}}
			}
			s.store(out, child)
		}
		paths = paths[n:]
	}
	return out
}

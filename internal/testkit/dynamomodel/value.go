package dynamomodel

import (
	"bytes"
	"maps"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/aws/aws-sdk-go-v2/service/dynamodb/types"
)

// Item is an item as the SDK represents it.
type Item = map[string]types.AttributeValue

// A value is never changed once stored: an update copies the path down to what
// it changes, so that versions of an item and answers can share the rest.
type (
	value     = types.AttributeValue
	text      = types.AttributeValueMemberS
	number    = types.AttributeValueMemberN
	binary    = types.AttributeValueMemberB
	boolean   = types.AttributeValueMemberBOOL
	null      = types.AttributeValueMemberNULL
	document  = types.AttributeValueMemberM
	list      = types.AttributeValueMemberL
	textSet   = types.AttributeValueMemberSS
	numberSet = types.AttributeValueMemberNS
	binarySet = types.AttributeValueMemberBS
)

// maxDepth is how deeply DynamoDB lets maps and lists nest.
const maxDepth = 32

// canonicalValue checks a caller's value and returns a canonical copy of it.
func canonicalValue(v value, depth int) (value, error) {
	if depth > maxDepth {
		return nil, invalidf("a value is nested more than %d levels deep", maxDepth)
	}
	switch v := v.(type) {
	case *text:
		if !utf8.ValidString(v.Value) { // the SDK's JSON encoder replaces each bad byte
			return &text{Value: string([]rune(v.Value))}, nil
		}
		return &text{Value: v.Value}, nil
	case *number:
		n, err := canonicalNumber(v.Value)
		return &number{Value: n}, err
	case *binary:
		return &binary{Value: bytes.Clone(v.Value)}, nil
	case *boolean:
		return &boolean{Value: v.Value}, nil
	case *null:
		if !v.Value {
			return nil, invalidf("a NULL value must be true")
		}
		return &null{Value: true}, nil
	case *document:
		m, err := canonicalItem(v.Value, depth)
		return &document{Value: m}, err
	case *list:
		l, err := convert(v.Value, func(v value) (value, error) { return canonicalValue(v, depth+1) })
		return &list{Value: l}, err
	case *textSet, *numberSet, *binarySet:
		return canonicalSet(v)
	}
	return nil, invalidf("a value has no type")
}

func canonicalItem(item Item, depth int) (Item, error) {
	out := make(Item, len(item))
	var firstName string
	var first error // by name, not by the map's order, so that a seed replays
	for name, v := range item {
		v, err := canonicalValue(v, depth+1)
		if name == "" {
			err = invalidf("an attribute's name is empty")
		}
		if err != nil && (first == nil || name < firstName) {
			firstName = name
			first = err
		}
		out[name] = v
	}
	return out, first
}

func canonicalSet(v value) (value, error) {
	all, err := convert(members(v), func(m string) (string, error) {
		if typeOf(v) == "NS" {
			return canonicalNumber(m)
		}
		return m, nil
	})
	if err != nil {
		return nil, err
	}
	set := newSet(typeOf(v), all)
	if set == nil || len(members(set)) != len(all) {
		return nil, invalidf("a set is empty or holds a member twice")
	}
	return set, nil
}

func convert[A, B any](in []A, f func(A) (B, error)) (out []B, err error) {
	out = make([]B, len(in))
	for i := range in {
		out[i], err = f(in[i])
		if err != nil {
			return nil, err
		}
	}
	return out, nil
}

// members returns what a set holds, or nil for any other value.
func members(v value) (all []string) {
	switch v := v.(type) {
	case *textSet:
		return v.Value
	case *numberSet:
		return v.Value
	case *binarySet:
		for _, b := range v.Value {
			all = append(all, string(b))
		}
	}
	return all
}

// newSet returns a sorted set, or nil for no members. It takes over all.
func newSet(kind string, all []string) value {
	slices.Sort(all)
	all = slices.Compact(all)
	switch {
	case len(all) == 0:
		return nil
	case kind == "SS":
		return &textSet{Value: all}
	case kind == "NS":
		return &numberSet{Value: all}
	}
	set := &binarySet{}
	for _, m := range all {
		set.Value = append(set.Value, []byte(m))
	}
	return set
}

// typeOf returns DynamoDB's name for a value's type, or "" for a missing value.
func typeOf(v value) string {
	switch v.(type) {
	case *text:
		return "S"
	case *number:
		return "N"
	case *binary:
		return "B"
	case *boolean:
		return "BOOL"
	case *null:
		return "NULL"
	case *document:
		return "M"
	case *list:
		return "L"
	case *textSet:
		return "SS"
	case *numberSet:
		return "NS"
	case *binarySet:
		return "BS"
	}
	return ""
}

// scalar returns the content of a string, number or binary value.
func scalar(v value) (content string, ok bool) {
	switch v := v.(type) {
	case *text:
		return v.Value, true
	case *number:
		return v.Value, true
	case *binary:
		return string(v.Value), true
	}
	return "", false
}

// order compares two values, if they are scalars of one type.
func order(a, b value) (sign int, ok bool) {
	x, ok := scalar(a)
	y, _ := scalar(b)
	switch {
	case !ok || typeOf(a) != typeOf(b):
		return 0, false
	case typeOf(a) == "N":
		return compareNumbers(x, y), true
	}
	return strings.Compare(x, y), true
}

// equal is false where either value is missing.
func equal(a, b value) bool {
	if a == nil || typeOf(a) != typeOf(b) {
		return false
	}
	if c, ok := order(a, b); ok {
		return c == 0
	}
	switch a := a.(type) {
	case *boolean:
		return a.Value == b.(*boolean).Value
	case *document:
		return maps.EqualFunc(a.Value, b.(*document).Value, equal)
	case *list:
		return slices.EqualFunc(a.Value, b.(*list).Value, equal)
	}
	return slices.Equal(members(a), members(b))
}

// itemSize follows AWS's published rules for the bytes that are billed.
func itemSize(item Item) (size int) {
	for name, v := range item {
		size += len(name) + valueSize(v)
	}
	return size
}

func numberSize(n string) int { return (significantDigits(n)+1)/2 + 1 }

func valueSize(v value) (size int) {
	const containerOverhead = 3 // and one byte for each element
	switch v := v.(type) {
	case *text:
		return len(v.Value)
	case *number:
		return numberSize(v.Value)
	case *binary:
		return len(v.Value)
	case *boolean, *null:
		return 1
	case *document:
		return containerOverhead + len(v.Value) + itemSize(v.Value)
	case *list:
		for _, element := range v.Value {
			size += 1 + valueSize(element)
		}
		return containerOverhead + size
	case *numberSet:
		for _, n := range v.Value {
			size += numberSize(n)
		}
		return size
	}
	for _, m := range members(v) {
		size += len(m)
	}
	return size
}

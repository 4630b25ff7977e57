package dynamomodel

import (
	"cmp"
	"strings"
)

// The table's fixed attributes.
const (
	partitionAttribute = "pk"
	sortAttribute      = "sk"
	ttlAttribute       = "ttl"
)

// DynamoDB's bounds on the keys of a table or an index.
const (
	maxPartitionKeyBytes = 2048
	maxSortKeyBytes      = 1024
)

// key is a pair of partition and sort key. The zero key stands for none.
type key struct{ pk, sk string }

func (k key) String() string { return k.pk + "\x00" + k.sk }

func (k key) compare(other key) int {
	return cmp.Or(strings.Compare(k.pk, other.pk), strings.Compare(k.sk, other.sk))
}

// prefix is the partition key up to its first '#', by which usage is counted.
func (k key) prefix() string {
	prefix, _, _ := strings.Cut(k.pk, "#")
	return prefix
}

// schema names the key attributes of the table or of its index.
type schema struct{ pk, sk string }

var tableSchema = schema{partitionAttribute, sortAttribute}

// keyOf returns the zero key if item lacks either attribute.
func (s schema) keyOf(item Item) (key, error) {
	pk, err := keyPart(s.pk, item[s.pk], maxPartitionKeyBytes)
	if err != nil {
		return key{}, err
	}
	sk, err := keyPart(s.sk, item[s.sk], maxSortKeyBytes)
	if pk == "" || sk == "" {
		return key{}, err
	}
	return key{pk, sk}, nil
}

func keyPart(name string, v value, maxBytes int) (string, error) {
	if v == nil {
		return "", nil
	}
	s, ok := v.(*text)
	if !ok || s.Value == "" || len(s.Value) > maxBytes {
		return "", invalidf("the key attribute %s must be a string of 1 to %d bytes", name, maxBytes)
	}
	return s.Value, nil
}

// write adds k's attributes to item, and returns item.
func (s schema) write(k key, item Item) Item {
	item[s.pk] = &text{Value: k.pk}
	item[s.sk] = &text{Value: k.sk}
	return item
}

func (c *checker) keyIn(s schema, item Item) key {
	k, err := s.keyOf(item)
	c.record(err)
	if k == (key{}) {
		c.failf("the key needs both %s and %s", s.pk, s.sk)
	}
	return k
}

// key reads a request's Key, which holds the key attributes and nothing else.
func (c *checker) key(item Item) key {
	if len(item) != 2 {
		c.failf("the provided key does not match the schema")
	}
	return c.keyIn(tableSchema, c.item(item))
}

package dynamomodel

// aboveAll sorts after every key that shares what precedes it, since UTF-8
// never holds this byte.
const aboveAll = "\xff"

// keyRange holds the keys from low up to, but not including, high.
type keyRange struct{ low, high key }

func (r keyRange) contains(k key) bool {
	return k.compare(r.low) >= 0 && k.compare(r.high) < 0
}

// keyRange reads a key condition: an equality on the partition key, and at most
// one test of the sort key.
func (c *checker) keyRange(s schema, condition *string) keyRange {
	e := c.bind(conditionGrammar, condition)
	if e == nil {
		c.failf("a query needs a KeyConditionExpression")
		return keyRange{}
	}
	tests := []*node{e.root}
	if e.root.op == "AND" {
		tests = e.root.args
	}
	var pk, low string
	high := aboveAll
	sorted := false
	for _, test := range tests {
		name, operands := c.keyTest(e, test)
		switch {
		case name == s.pk && test.op == "=" && pk == "":
			pk = operands[0]
		case name == s.sk && !sorted:
			low, high = c.sortRange(test.op, operands)
			sorted = true
		default:
			c.failf("the key condition %q is not supported", *condition)
		}
	}
	if pk == "" {
		c.failf("the key condition lacks %s", s.pk)
	}
	return keyRange{key{pk, low}, key{pk, high}}
}

// keyTest returns no name unless test compares one attribute with values.
func (c *checker) keyTest(e *expression, test *node) (name string, operands []string) {
	if len(test.args) < 2 || test.args[0].op != opPath || len(e.paths[test.args[0].ref]) != 1 {
		return "", nil
	}
	name = e.paths[test.args[0].ref][0].name
	for _, arg := range test.args[1:] {
		if arg.op != opValue {
			return "", nil
		}
		operand, err := keyPart(name, e.values[arg.ref], maxPartitionKeyBytes)
		c.record(err)
		operands = append(operands, operand)
	}
	return name, operands
}

func (c *checker) sortRange(op string, operands []string) (low, high string) {
	first := operands[0]
	afterLast := operands[len(operands)-1] + "\x00"
	switch op {
	case "=", "BETWEEN":
		return first, afterLast
	case "<":
		return "", first
	case "<=":
		return "", afterLast
	case ">":
		return afterLast, aboveAll
	case ">=":
		return first, aboveAll
	case "begins_with":
		return first, first + aboveAll
	}
	c.failf("a key condition cannot use %s", op)
	return "", ""
}

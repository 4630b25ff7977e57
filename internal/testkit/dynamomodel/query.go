package dynamomodel

import (
	"context"
	"math"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/dynamodb"
	"github.com/aws/aws-sdk-go-v2/service/dynamodb/types"

	"github.com/sluice/sluice/internal/testkit/fault"
)

// maxPageBytes is how much a query or scan reads, before its filter.
const maxPageBytes = 1 << 20

// Query models the SDK's method of that name. Without ConsistentRead it may miss
// a new item or show an old version, but never shows a deleted item of the table.
func (c *Client) Query(
	ctx context.Context, in *dynamodb.QueryInput, options ...func(*dynamodb.Options),
) (*dynamodb.QueryOutput, error) {
	check := c.table.check(in.TableName, in.ExpressionAttributeNames, in.ExpressionAttributeValues)
	check.rejectLegacy(len(in.AttributesToGet) + len(in.KeyConditions) + len(in.QueryFilter))
	s := check.search(in.IndexName, in.ConsistentRead, in.Limit, in.FilterExpression)
	s.keys = check.keyRange(s.schema, in.KeyConditionExpression)
	s.backward = in.ScanIndexForward != nil && !*in.ScanIndexForward
	check.selection(s, in.Select, in.ProjectionExpression)
	check.start(s, in.ExclusiveStartKey)
	if s.filter != nil {
		for _, p := range s.filter.paths {
			name := p[0].name
			if name == s.schema.pk || name == s.schema.sk {
				check.failf("a query's filter cannot use the key attribute %s", name)
			}
		}
	}
	r := request{op: "Query", key: s.keys.low, invalid: check.done(), options: options}
	return send(ctx, c, r, func(d fault.Dice) (*dynamodb.QueryOutput, error) {
		return c.table.page(r.op, s, d), nil
	})
}

// Scan models the SDK's method of that name. Unlike DynamoDB, it goes in order
// of partition key.
func (c *Client) Scan(
	ctx context.Context, in *dynamodb.ScanInput, options ...func(*dynamodb.Options),
) (*dynamodb.ScanOutput, error) {
	check := c.table.check(in.TableName, in.ExpressionAttributeNames, in.ExpressionAttributeValues)
	check.rejectLegacy(len(in.AttributesToGet) + len(in.ScanFilter))
	if in.Segment != nil || in.TotalSegments != nil {
		check.failf("the model does not support parallel scans")
	}
	s := check.search(in.IndexName, in.ConsistentRead, in.Limit, in.FilterExpression)
	s.keys.high.pk = aboveAll
	check.selection(s, in.Select, in.ProjectionExpression)
	check.start(s, in.ExclusiveStartKey)
	r := request{op: "Scan", invalid: check.done(), options: options}
	return send(ctx, c, r, func(d fault.Dice) (*dynamodb.ScanOutput, error) {
		p := c.table.page(r.op, s, d)
		return &dynamodb.ScanOutput{
			Items:            p.Items,
			Count:            p.Count,
			ScannedCount:     p.ScannedCount,
			LastEvaluatedKey: p.LastEvaluatedKey,
		}, nil
	})
}

// search is a checked query or scan.
type search struct {
	schema     schema
	keys       keyRange
	after      position // zero: from the start
	limit      int32
	filter     *expression
	projection []path

	onIndex, consistent, backward, countOnly bool
}

func (c *checker) search(index *string, consistent *bool, limit *int32, filter *string) *search {
	s := &search{
		schema:     tableSchema,
		limit:      math.MaxInt32,
		consistent: aws.ToBool(consistent),
		filter:     c.bind(conditionGrammar, filter),
	}
	if index != nil {
		s.onIndex = true
		s.schema = c.table.indexSchema
		if *index == "" || *index != c.table.cfg.Index.Name {
			c.failf("the table does not have the index %q", *index)
		}
		if s.consistent {
			c.failf("a global index does not support consistent reads")
		}
	}
	if limit != nil {
		s.limit = *limit
		if s.limit < 1 {
			c.failf("Limit must be at least 1")
		}
	}
	return s
}

func (c *checker) selection(s *search, selected types.Select, projection *string) {
	s.projection = c.projection(projection)
	s.countOnly = selected == types.SelectCount
	fits := projection == nil
	switch selected {
	case "":
		fits = true
	case types.SelectSpecificAttributes:
		fits = projection != nil
	case types.SelectAllAttributes:
		fits = fits && !s.onIndex
	case types.SelectAllProjectedAttributes:
		fits = fits && s.onIndex
	default:
		fits = fits && s.countOnly
	}
	if !fits {
		c.failf("Select %s does not fit the projection or the index", selected)
	}
	for _, p := range s.projection {
		if s.onIndex && c.table.indexEntry(position{})[p[0].name] == nil {
			c.failf("the index does not project %s", p)
		}
	}
}

func (c *checker) start(s *search, start Item) {
	if start == nil {
		return
	}
	s.after = position{c.keyIn(s.schema, start), c.keyIn(tableSchema, start)}
	if len(start) != len(s.keyAttributes(s.after)) || !s.keys.contains(s.after.at) {
		c.failf("the starting key does not match the schema or lies outside the key condition")
	}
}

func (s *search) keyAttributes(p position) Item {
	return s.schema.write(p.at, tableSchema.write(p.item, Item{}))
}

// page reads one page. As in DynamoDB, a page that ends at the limit has a
// LastEvaluatedKey even if nothing follows.
func (t *Table) page(op string, s *search, d fault.Dice) *dynamodb.QueryOutput {
	out := &dynamodb.QueryOutput{}
	size := 0
	t.walk(s, func(p position) bool {
		var v version
		if s.onIndex {
			v.item = t.indexEntry(p)
			v.size = itemSize(v.item)
		} else {
			v = t.read(p.item, s.consistent, d)
		}
		if v.item == nil {
			return true // this reader does not see the item yet
		}
		size += v.size
		out.ScannedCount++
		if s.filter.holds(v.item) {
			out.Count++
			if !s.countOnly {
				out.Items = append(out.Items, project(v.item, s.projection))
			}
		}
		if out.ScannedCount == s.limit || size >= maxPageBytes {
			out.LastEvaluatedKey = s.keyAttributes(p)
		}
		return out.LastEvaluatedKey == nil
	})
	t.billRead(op, s.keys.low, size, s.consistent)
	return out
}

// walk visits the positions that s covers, in its order, until visit returns false.
func (t *Table) walk(s *search, visit func(position) bool) {
	tree := t.primary
	if s.onIndex {
		tree = t.index
	}
	iterate := tree.AscendGreaterOrEqual
	from := position{at: s.keys.low}
	if s.backward {
		iterate = tree.DescendLessOrEqual
		from = position{at: s.keys.high}
	}
	if s.after != (position{}) {
		from = s.after
	}
	iterate(from, func(p position) bool {
		if p == s.after {
			return true // the starting key is exclusive
		}
		return s.keys.contains(p.at) && visit(p)
	})
}

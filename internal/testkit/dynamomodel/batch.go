package dynamomodel

import (
	"context"
	"slices"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/dynamodb"
	"github.com/aws/aws-sdk-go-v2/service/dynamodb/types"

	"github.com/sluice/sluice/internal/testkit/fault"
)

// DynamoDB's bounds on a batch.
const (
	maxBatchWrites    = 25
	maxBatchGets      = 100
	maxBatchReadBytes = 16 << 20
)

// BatchGetItem models the SDK's method of that name. Items come back in no
// particular order. If no key can be processed, the call is throttled.
func (c *Client) BatchGetItem(
	ctx context.Context, in *dynamodb.BatchGetItemInput, options ...func(*dynamodb.Options),
) (*dynamodb.BatchGetItemOutput, error) {
	t := c.table
	name, requested := soleTable(in.RequestItems)
	check := t.check(name, requested.ExpressionAttributeNames, nil)
	check.rejectLegacy(len(requested.AttributesToGet))
	paths := check.projection(requested.ProjectionExpression)
	consistent := aws.ToBool(requested.ConsistentRead)
	keys := make([]key, len(requested.Keys))
	for i, k := range requested.Keys {
		keys[i] = check.key(k)
	}
	r := request{op: "BatchGetItem", key: check.batch(keys, maxBatchGets), options: options}
	r.invalid = check.done()
	return send(ctx, c, r, func(d fault.Dice) (*dynamodb.BatchGetItemOutput, error) {
		items := []Item{}
		unprocessed := requested
		unprocessed.Keys = nil
		size := 0
		start := int(d % maxBatchGets) // so that no caller can rely on the order
		for i := range keys {
			k := keys[(start+i)%len(keys)]
			v := t.read(k, consistent, d)
			if size+v.size > maxBatchReadBytes || c.skips(d, i) {
				unprocessed.Keys = append(unprocessed.Keys, tableSchema.write(k, Item{}))
				continue
			}
			size += v.size
			t.billRead(r.op, k, v.size, consistent)
			if v.item != nil {
				items = append(items, project(v.item, paths))
			}
		}
		if len(unprocessed.Keys) == len(keys) {
			return nil, endpoint.Throttled
		}
		out := &dynamodb.BatchGetItemOutput{
			Responses:       map[string][]Item{t.cfg.Name: items},
			UnprocessedKeys: map[string]types.KeysAndAttributes{},
		}
		if unprocessed.Keys != nil {
			out.UnprocessedKeys[t.cfg.Name] = unprocessed
		}
		return out, nil
	})
}

// BatchWriteItem models the SDK's method of that name. If no entry can be
// processed, the call is throttled.
func (c *Client) BatchWriteItem(
	ctx context.Context, in *dynamodb.BatchWriteItemInput, options ...func(*dynamodb.Options),
) (*dynamodb.BatchWriteItemOutput, error) {
	t := c.table
	name, entries := soleTable(in.RequestItems)
	entries = slices.Clone(entries)
	check := t.check(name, nil, nil)
	writes := make([]*write, len(entries))
	keys := make([]key, len(entries))
	for i, entry := range entries {
		writes[i] = check.entry(entry)
		keys[i] = writes[i].key
	}
	r := request{op: "BatchWriteItem", key: check.batch(keys, maxBatchWrites), write: true, options: options}
	r.invalid = check.done()
	return send(ctx, c, r, func(d fault.Dice) (*dynamodb.BatchWriteItemOutput, error) {
		unprocessed := map[string][]types.WriteRequest{}
		for i, w := range writes {
			if !c.skips(d, i) {
				_, throttled := t.write(r.op, w)
				if throttled == nil {
					continue
				}
			}
			unprocessed[t.cfg.Name] = append(unprocessed[t.cfg.Name], entries[i])
		}
		if len(unprocessed[t.cfg.Name]) == len(writes) {
			return nil, endpoint.Throttled
		}
		return &dynamodb.BatchWriteItemOutput{UnprocessedItems: unprocessed}, nil
	})
}

// skips reports whether an injected fault leaves a batch's entry unprocessed.
func (c *Client) skips(d fault.Dice, entry int) bool {
	return c.process.Injects(fault.DynamoDB, fault.PartialBatch, d.WithInt(int64(entry)))
}

// soleTable returns no name unless a batch is for exactly one table.
func soleTable[T any](byTable map[string]T) (name *string, requested T) {
	if len(byTable) == 1 {
		for table, requested := range byTable {
			return &table, requested
		}
	}
	return nil, requested
}

func (c *checker) entry(entry types.WriteRequest) *write {
	switch {
	case (entry.PutRequest == nil) == (entry.DeleteRequest == nil):
		c.failf("a write request must hold one put or one delete")
		return &write{}
	case entry.PutRequest != nil:
		return c.put(entry.PutRequest.Item)
	}
	return &write{key: c.key(entry.DeleteRequest.Key)}
}

// batch checks a batch's keys and returns the first.
func (c *checker) batch(keys []key, maxEntries int) key {
	if len(keys) == 0 || len(keys) > maxEntries {
		c.failf("a batch has %d entries: want 1 to %d", len(keys), maxEntries)
		return key{}
	}
	for i, k := range keys {
		if slices.Contains(keys[:i], k) {
			c.failf("the batch holds the key (%q, %q) twice", k.pk, k.sk)
		}
	}
	return keys[0]
}

package dynamokv

import (
	"context"
	"iter"
	"strconv"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/dynamodb"

	"github.com/sluice/sluice/internal/gate"
	"github.com/sluice/sluice/internal/kv"
	"github.com/sluice/sluice/internal/table"
)

// List implements [kv.Store].
func (s *Store) List(ctx context.Context, part, after string, limit int) ([]kv.Item, error) {
	in := dynamodb.QueryInput{
		ConsistentRead: aws.Bool(true), Limit: aws.Int32(int32(limit)),
		KeyConditionExpression:    aws.String(table.PartitionKey + " = :part"),
		ExpressionAttributeValues: table.Item{":part": table.S(part)},
	}
	if after != "" {
		*in.KeyConditionExpression += " AND " + table.SortKey + " > :after"
		in.ExpressionAttributeValues[":after"] = table.S(after)
	}
	var items []kv.Item
	for item, err := range s.query(ctx, in) {
		if err != nil {
			return nil, err
		}
		items = append(items, item)
		if len(items) == limit {
			break
		}
	}
	return items, nil
}

// Due implements [kv.Store]. It takes from each shard in turn, so that a
// caller that runs out of time has neglected none.
func (s *Store) Due(ctx context.Context, until gate.Instant) iter.Seq2[kv.Item, error] {
	return func(yield func(kv.Item, error) bool) {
		var shards []func() (kv.Item, error, bool)
		for shard := range wakeShards {
			next, stop := iter.Pull2(s.query(ctx, dynamodb.QueryInput{
				IndexName:                 aws.String(table.WakeIndex),
				KeyConditionExpression:    aws.String(table.WakeShard + " = :shard AND " + table.WakeAt + " <= :until"),
				ExpressionAttributeValues: table.Item{":shard": table.S(strconv.Itoa(shard)), ":until": table.S(wakeText(until))},
			}))
			defer stop()
			shards = append(shards, next)
		}
		for len(shards) > 0 {
			next := shards[0]
			shards = shards[1:]
			if item, err, more := next(); more {
				if !yield(item, err) {
					return
				}
				shards = append(shards, next)
			}
		}
	}
}

// Scan implements [kv.Store].
func (s *Store) Scan(ctx context.Context, prefix string) iter.Seq2[kv.Item, error] {
	return s.pages(func(start table.Item) ([]table.Item, table.Item, error) {
		out, err := s.client.Scan(ctx, &dynamodb.ScanInput{
			TableName: &s.table.Name, ConsistentRead: aws.Bool(true), ExclusiveStartKey: start,
			FilterExpression:          aws.String("begins_with(" + table.PartitionKey + ", :prefix)"),
			ExpressionAttributeValues: table.Item{":prefix": table.S(prefix)},
		})
		if err != nil {
			return nil, nil, err
		}
		return out.Items, out.LastEvaluatedKey, nil
	})
}

func (s *Store) query(ctx context.Context, in dynamodb.QueryInput) iter.Seq2[kv.Item, error] {
	return s.pages(func(start table.Item) ([]table.Item, table.Item, error) {
		in.TableName = &s.table.Name
		in.ExclusiveStartKey = start
		out, err := s.client.Query(ctx, &in)
		if err != nil {
			return nil, nil, err
		}
		return out.Items, out.LastEvaluatedKey, nil
	})
}

func (s *Store) pages(read func(start table.Item) (items []table.Item, last table.Item, err error)) iter.Seq2[kv.Item, error] {
	return func(yield func(kv.Item, error) bool) {
		for start := table.Item(nil); ; {
			items, last, err := read(start)
			if err != nil {
				yield(kv.Item{}, s.table.Wrap(err))
				return
			}
			for _, raw := range items {
				if !yield(decode(raw)) {
					return
				}
			}
			start = last
			if len(start) == 0 {
				return
			}
		}
	}
}

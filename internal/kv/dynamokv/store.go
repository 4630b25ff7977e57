// Package dynamokv is a [kv.Store] in the DynamoDB table.
package dynamokv

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/dynamodb"
	"github.com/aws/aws-sdk-go-v2/service/dynamodb/types"

	"github.com/sluice/sluice/internal/kv"
	"github.com/sluice/sluice/internal/table"
)

const (
	// maxBatch is DynamoDB's bound on one BatchWriteItem.
	maxBatch = 25
	// Items that a batch leaves unprocessed are sent again after firstBackoff,
	// doubling, up to maxResends times.
	firstBackoff = 25 * time.Millisecond
	maxResends   = 6
)

// Client is the part of the DynamoDB client that a shelf uses.
type Client interface {
	table.Client
	PutItem(context.Context, *dynamodb.PutItemInput, ...func(*dynamodb.Options)) (*dynamodb.PutItemOutput, error)
	DeleteItem(context.Context, *dynamodb.DeleteItemInput, ...func(*dynamodb.Options)) (*dynamodb.DeleteItemOutput, error)
	BatchWriteItem(context.Context, *dynamodb.BatchWriteItemInput, ...func(*dynamodb.Options)) (*dynamodb.BatchWriteItemOutput, error)
	Query(context.Context, *dynamodb.QueryInput, ...func(*dynamodb.Options)) (*dynamodb.QueryOutput, error)
	Scan(context.Context, *dynamodb.ScanInput, ...func(*dynamodb.Options)) (*dynamodb.ScanOutput, error)
}

// Store is a [kv.Store].
type Store struct {
	client Client
	table  table.Table
}

// New returns a shelf on a table made as [table.Definition] says.
func New(client Client, name string) *Store {
	return &Store{client: client, table: table.Table{Client: client, Name: name}}
}

// Get implements [kv.Store].
func (s *Store) Get(ctx context.Context, key kv.Key) (kv.Item, error) {
	raw, err := s.table.Get(ctx, keyOf(key))
	if err != nil || len(raw) == 0 {
		return kv.Item{Key: key}, err
	}
	return decode(raw)
}

// CompareAndSwap implements [kv.Store].
func (s *Store) CompareAndSwap(ctx context.Context, next kv.Item, rev int64) (kv.Item, bool, error) {
	in := &dynamodb.PutItemInput{
		TableName: &s.table.Name, Item: encode(next),
		ConditionExpression:                 aws.String("attribute_not_exists(" + attrRev + ")"),
		ReturnValuesOnConditionCheckFailure: types.ReturnValuesOnConditionCheckFailureAllOld,
	}
	if rev != 0 {
		in.ConditionExpression, in.ExpressionAttributeValues = hasRev(rev)
	}
	_, err := s.client.PutItem(ctx, in)
	if err == nil {
		return next, true, nil
	}
	refusal, refused := errors.AsType[*types.ConditionalCheckFailedException](err)
	if !refused {
		return kv.Item{}, false, s.table.Wrap(err)
	}
	var current kv.Item
	if len(refusal.Item) > 0 {
		current, err = decode(refusal.Item)
	} else {
		current, err = s.Get(ctx, next.Key)
	}
	// Finding our own write means that a retry followed one that was applied.
	return current, err == nil && current.Rev == next.Rev && bytes.Equal(current.Value, next.Value), err
}

func hasRev(rev int64) (*string, table.Item) {
	return aws.String(attrRev + " = :rev"), table.Item{":rev": table.N(rev)}
}

// Put implements [kv.Store].
func (s *Store) Put(ctx context.Context, items []kv.Item) error {
	for batch := range slices.Chunk(items, maxBatch) {
		writes := make([]types.WriteRequest, len(batch))
		for i, item := range batch {
			writes[i].PutRequest = &types.PutRequest{Item: encode(item)}
		}
		if err := s.putBatch(ctx, writes); err != nil {
			return s.table.Wrap(err)
		}
	}
	return nil
}

func (s *Store) putBatch(ctx context.Context, writes []types.WriteRequest) error {
	for resends := 0; ; resends++ {
		out, err := s.client.BatchWriteItem(ctx, &dynamodb.BatchWriteItemInput{RequestItems: map[string][]types.WriteRequest{s.table.Name: writes}})
		if err != nil {
			return err
		}
		writes = out.UnprocessedItems[s.table.Name]
		if len(writes) == 0 {
			return nil
		}
		if resends == maxResends {
			return fmt.Errorf("%d writes stayed unprocessed", len(writes))
		}
		select {
		case <-time.After(firstBackoff << resends):
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

// Delete implements [kv.Store].
func (s *Store) Delete(ctx context.Context, key kv.Key, rev int64) (bool, error) {
	in := &dynamodb.DeleteItemInput{TableName: &s.table.Name, Key: keyOf(key), ConditionExpression: aws.String("attribute_exists(" + attrRev + ")")}
	if rev != kv.AnyRev {
		in.ConditionExpression, in.ExpressionAttributeValues = hasRev(rev)
	}
	_, err := s.client.DeleteItem(ctx, in)
	_, refused := errors.AsType[*types.ConditionalCheckFailedException](err)
	if err != nil && !refused {
		return false, s.table.Wrap(err)
	}
	return err == nil, nil
}

// Add implements [kv.Store].
func (s *Store) Add(ctx context.Context, key kv.Key, n int64) error {
	u := table.Update{Once: true}
	u.Set(u.Path(table.Format), table.N(format))
	u.Add(u.Path(attrRev), n)
	_, _, err := s.table.Update(ctx, keyOf(key), &u)
	return err
}

// Sync implements [kv.Store]. DynamoDB answers a write once it is durable.
func (s *Store) Sync(context.Context) error { return nil }

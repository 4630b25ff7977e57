// Package table holds what every user of the DynamoDB table shares: its key
// schema, attribute conversions and a builder for conditional updates.
package table

import (
	"context"
	"errors"
	"fmt"
	"strconv"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/dynamodb"
	"github.com/aws/aws-sdk-go-v2/service/dynamodb/types"
)

// The names in the table's schema.
const (
	PartitionKey = "pk"
	SortKey      = "sk"
	// TTL is in seconds since the epoch. Nothing depends on when it deletes.
	TTL = "ttl"
	// Format is the version of an item's layout.
	Format = "f"

	// WakeIndex is a sparse, keys-only index of what the pump must look at, and when.
	// Under other shards it lists the gates of each API's keys.
	WakeIndex = "wake"
	WakeShard = "ws"
	WakeAt    = "wt"
)

// An Item is an item or a map attribute.
type Item = map[string]types.AttributeValue

// Client is the part of the DynamoDB client that reads and updates one item.
type Client interface {
	GetItem(context.Context, *dynamodb.GetItemInput, ...func(*dynamodb.Options)) (*dynamodb.GetItemOutput, error)
	UpdateItem(context.Context, *dynamodb.UpdateItemInput, ...func(*dynamodb.Options)) (*dynamodb.UpdateItemOutput, error)
}

// A Table is one table on one client.
type Table struct {
	Client Client
	Name   string
}

// Key returns an item's primary key.
func Key(partition, sort string) Item {
	return Item{PartitionKey: S(partition), SortKey: S(sort)}
}

// Get reads an item consistently. It is empty if there is none.
func (t Table) Get(ctx context.Context, key Item) (Item, error) {
	out, err := t.Client.GetItem(ctx, &dynamodb.GetItemInput{TableName: &t.Name, Key: key, ConsistentRead: aws.Bool(true)})
	if err != nil {
		return nil, t.Wrap(err)
	}
	return out.Item, nil
}

// Update applies u if its condition holds. Either way it returns the item as it
// now stands.
func (t Table) Update(ctx context.Context, key Item, u *Update) (item Item, applied bool, err error) {
	in := u.input()
	in.TableName = &t.Name
	in.Key = key
	var options []func(*dynamodb.Options)
	if u.Once {
		options = append(options, func(o *dynamodb.Options) { o.RetryMaxAttempts = 1 })
	}
	out, err := t.Client.UpdateItem(ctx, in, options...)
	if err == nil {
		return out.Attributes, true, nil
	}
	refusal, refused := errors.AsType[*types.ConditionalCheckFailedException](err)
	if !refused {
		return nil, false, t.Wrap(err)
	}
	if len(refusal.Item) > 0 {
		return refusal.Item, false, nil
	}
	// The item is gone, or an emulator left it out of the refusal.
	item, err = t.Get(ctx, key)
	return item, false, err
}

// Wrap names the table in an error from the client.
func (t Table) Wrap(err error) error { return fmt.Errorf("table %s: %w", t.Name, err) }

// CheckFormat refuses an item that a later release wrote in a layout of its own.
func CheckFormat(item Item, known int64) error {
	f := Int(item[Format])
	if f > known {
		return fmt.Errorf("item %s has format %d, and this release reads up to %d: upgrade", Text(item[PartitionKey]), f, known)
	}
	return nil
}

// S is a string attribute.
func S(s string) types.AttributeValue { return &types.AttributeValueMemberS{Value: s} }

// N is a number attribute.
func N[T ~int | ~int64](n T) types.AttributeValue {
	return &types.AttributeValueMemberN{Value: strconv.FormatInt(int64(n), 10)}
}

// B is a binary attribute.
func B(b []byte) types.AttributeValue { return &types.AttributeValueMemberB{Value: b} }

// M is a map attribute.
func M(m Item) types.AttributeValue { return &types.AttributeValueMemberM{Value: m} }

// Text reads a string attribute. Like the other readers it gives the zero
// value for one that is missing.
func Text(v types.AttributeValue) string {
	if s, ok := v.(*types.AttributeValueMemberS); ok {
		return s.Value
	}
	return ""
}

// Int reads a number attribute.
func Int(v types.AttributeValue) int64 {
	n, ok := v.(*types.AttributeValueMemberN)
	if !ok {
		return 0
	}
	i, err := strconv.ParseInt(n.Value, 10, 64)
	if err == nil {
		return i
	}
	f, _ := strconv.ParseFloat(n.Value, 64) // some emulators answer with exponents
	return int64(f)
}

// Bytes reads a binary attribute.
func Bytes(v types.AttributeValue) []byte {
	if b, ok := v.(*types.AttributeValueMemberB); ok {
		return b.Value
	}
	return nil
}

// Map reads a map attribute.
func Map(v types.AttributeValue) Item {
	if m, ok := v.(*types.AttributeValueMemberM); ok {
		return m.Value
	}
	return nil
}

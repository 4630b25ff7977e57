// Package table holds what every user of the DynamoDB table shares: its key schema
// and requests for one item (table.go), attribute conversions (attributes.go) and a
// builder for conditional updates (update.go).
package table

import (
	"context"
	"errors"
	"fmt"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/dynamodb"
	"github.com/aws/aws-sdk-go-v2/service/dynamodb/types"
)

// The names in the table's schema.
const (
	PartitionKey = "pk"
	SortKey      = "sk"
	// TTL is in seconds since the epoch. Nothing depends on how soon DynamoDB deletes.
	TTL = "ttl"
	// Format is the version of an item's layout.
	Format = "f"

	// WakeIndex is a sparse, keys-only index of what the pump must look at, and when.
	// The same index lists the gates of each API's keys, under other values of WakeShard.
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
	in := &dynamodb.GetItemInput{TableName: &t.Name, Key: key, ConsistentRead: aws.Bool(true)}
	out, err := t.Client.GetItem(ctx, in)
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
	stored := Int(item[Format])
	if stored > known {
		return fmt.Errorf("item %s has format %d, and this release reads up to %d: upgrade",
			Text(item[PartitionKey]), stored, known)
	}
	return nil
}

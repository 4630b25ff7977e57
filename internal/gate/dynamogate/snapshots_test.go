package dynamogate

import (
	"context"
	"strconv"
	"testing"
	"time"

	"github.com/aws/aws-sdk-go-v2/service/dynamodb"

	"github.com/sluice/sluice/internal/gate"
)

type writeCounter struct {
	Client
	writes int
}

func (c *writeCounter) UpdateItem(ctx context.Context, in *dynamodb.UpdateItemInput, options ...func(*dynamodb.Options)) (*dynamodb.UpdateItemOutput, error) {
	c.writes++
	return c.Client.UpdateItem(ctx, in, options...)
}

func TestKeysInRotationMostlyKeepTheirSnapshotsPastTheBound(t *testing.T) {
	const keys = maxSnapshots + maxSnapshots/20
	world, model := newModel(t)
	client := &writeCounter{Client: model.Client(world.StartReliable("worker"))}
	store := New(client, "sluice")
	limits, err := gate.Prepare(gate.Limit{Amount: 100, Period: time.Hour})
	if err != nil {
		t.Fatal(err)
	}
	now := gate.At(time.Date(2040, 1, 1, 0, 0, 0, 0, time.UTC))
	for range 2 {
		client.writes = 0
		for i := range keys {
			if _, err := store.Acquire(t.Context(), strconv.Itoa(i), gate.Request{Limits: limits, Cost: 1}, now); err != nil {
				t.Fatal(err)
			}
		}
	}
	if client.writes > keys*3/2 || len(store.snapshots) != maxSnapshots {
		t.Errorf("%d writes for %d calls, and %d snapshots", client.writes, keys, len(store.snapshots))
	}
}

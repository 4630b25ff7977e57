package dynamogate

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/dynamodb"

	"github.com/sluice/sluice/internal/gate"
	"github.com/sluice/sluice/internal/table"
	"github.com/sluice/sluice/internal/testkit/dynamomodel"
	"github.com/sluice/sluice/internal/testkit/fault"
)

// shortPages cuts a query's pages at 500 items, where DynamoDB cuts them at 1 MB.
type shortPages struct{ Client }

func (c shortPages) Query(ctx context.Context, in *dynamodb.QueryInput, options ...func(*dynamodb.Options)) (*dynamodb.QueryOutput, error) {
	short := *in
	short.Limit = aws.Int32(500)
	return c.Client.Query(ctx, &short, options...)
}

func indexedClient() Client {
	world := fault.NewWorld(fault.Config{Seed: 1, Latency: time.Millisecond})
	index := dynamomodel.Index{Name: table.WakeIndex, PartitionKey: table.WakeShard, SortKey: table.WakeAt}
	model := dynamomodel.New(world, dynamomodel.Config{Name: "sluice", Index: index})
	return shortPages{model.Client(world.StartReliable("worker"))}
}

func spend(t *testing.T, s *Store, keys ...string) {
	t.Helper()
	limits, err := gate.Prepare(gate.Limit{Amount: 60, Period: time.Hour})
	if err != nil {
		t.Fatal(err)
	}
	for _, key := range keys {
		d, err := s.Acquire(t.Context(), key, gate.Request{Limits: limits, Cost: 1}, gate.At(time.Now()))
		if err != nil || d.Verdict != gate.Granted {
			t.Fatalf("%s: got %+v, %v", key, d, err)
		}
	}
	time.Sleep(time.Second) // the index lags
}

func expectNames(t *testing.T, s *Store, prefix string, want ...string) {
	t.Helper()
	got, err := s.Names(t.Context(), prefix)
	slices.Sort(got)
	if err != nil || !slices.Equal(got, want) {
		t.Errorf("under %s: got %d names, from %q, %v; want %d", prefix, len(got), got[:min(3, len(got))], err, len(want))
	}
}

func TestNamesListsTheKeysOfOneAPI(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := New(indexedClient(), "sluice")
		spend(t, s, "key:books/", "key:books/a", "key:books/a", "key:books/a/b", "key:bookshop/a", "api:books", "lib:books/a")
		expectNames(t, s, "key:books/", "key:books/", "key:books/a", "key:books/a/b")
		expectNames(t, s, "key:mail/")
		expectNames(t, s, "lib:books/")
	})
}

func TestNamesGivesAllOrSaysThatThereAreTooMany(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := New(indexedClient(), "sluice")
		var keys []string
		for i := range maxNames {
			keys = append(keys, fmt.Sprintf("key:books/%05d", i))
		}
		spend(t, s, keys...)
		expectNames(t, s, "key:books/", keys...)

		spend(t, s, "key:books/one-more")
		if got, err := s.Names(t.Context(), "key:books/"); !errors.Is(err, gate.ErrUnlisted) || got != nil {
			t.Errorf("got %d names and %v, want ErrUnlisted", len(got), err)
		}
	})
}

func TestAnItemThatIsNotListedIsByItsNextWrite(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		client := indexedClient()
		spend(t, New(client, "sluice"), "key:books/a")
		_, err := client.UpdateItem(t.Context(), &dynamodb.UpdateItemInput{
			TableName: aws.String("sluice"), Key: itemKey("key:books/a"), UpdateExpression: aws.String("REMOVE ws, wt"),
		})
		if err != nil {
			t.Fatal(err)
		}
		time.Sleep(time.Second)

		s := New(client, "sluice")
		expectNames(t, s, "key:books/")
		spend(t, s, "key:books/a")
		expectNames(t, s, "key:books/", "key:books/a")
	})
}

func TestATableWithoutTheIndexCannotList(t *testing.T) {
	world := fault.NewWorld(fault.Config{Seed: 1, Latency: time.Nanosecond})
	s := New(dynamomodel.New(world, dynamomodel.Config{Name: "sluice"}).Client(world.StartReliable("worker")), "sluice")
	if _, err := s.Names(t.Context(), "key:books/"); !errors.Is(err, gate.ErrUnlisted) {
		t.Errorf("got %v, want ErrUnlisted", err)
	}
}

package mapping_test

import (
	"context"
	"fmt"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/aws/aws-lambda-go/events"
	"github.com/aws/aws-sdk-go-v2/service/dynamodb"
	"github.com/aws/aws-sdk-go-v2/service/dynamodb/types"

	"github.com/sluice/sluice/internal/testkit/dynamomodel"
	"github.com/sluice/sluice/internal/testkit/fault"
	"github.com/sluice/sluice/internal/testkit/mapping"
)

var everyFault = fault.Rates{
	fault.CrashBefore: 0.005, fault.CrashAfter: 0.005, fault.Throttle: 0.2, fault.ServerError: 0.1, fault.LostReply: 0.1,
	fault.Stall: 0.01, fault.Unreachable: 0.01, fault.Duplicate: 0.1, fault.Late: 0.1,
}

// history runs all the models together: workers race to number their messages
// from one counter. It returns who got which number, and when.
func history(t *testing.T, seed uint64, messages int) (lines []string) {
	simulate(t, seed, func(r rig) {
		r.world.Inject(fault.Window{Rates: everyFault, Until: time.Now().Add(3 * time.Minute)})
		table := dynamomodel.New(r.world, dynamomodel.Config{Name: "sluice"})
		var mu sync.Mutex
		cfg := mapping.Config{MaximumConcurrency: 8, BatchWindow: time.Second, ReportBatchItemFailures: true}
		m := r.start(cfg, func(ctx context.Context, p *fault.Process, batch []events.SQSMessage) (failed []string, _ error) {
			for _, record := range batch {
				n, err := increment(ctx, table.Client(p))
				if err != nil {
					failed = append(failed, record.MessageId)
				}
				mu.Lock()
				lines = append(lines, fmt.Sprint(time.Now().UnixNano(), " ", p.Name(), " ", record.MessageId, " ", n, " ", err))
				mu.Unlock()
			}
			return failed, nil
		})
		r.send(messages, "job")
		time.Sleep(time.Hour)
		m.Stop()
		for kind := range everyFault {
			if r.world.Injected(kind) == 0 {
				r.Errorf("seed %d: no %s", seed, kind)
			}
		}
		if buffered := r.queue.Stats().Total(); buffered > 0 || r.world.Ties() > 0 {
			r.Errorf("seed %d: %d messages left, %d ties", seed, buffered, r.world.Ties())
		}
		lines = append(lines, fmt.Sprint(m.Stats(), r.queue.Stats(), table.Usage()))
	})
	return lines
}

func increment(ctx context.Context, client *dynamomodel.Client) (string, error) {
	name := &types.AttributeValueMemberS{Value: "counter"}
	out, err := client.UpdateItem(ctx, &dynamodb.UpdateItemInput{
		TableName: new("sluice"), Key: dynamomodel.Item{"pk": name, "sk": name}, ReturnValues: types.ReturnValueAllNew,
		UpdateExpression: new("ADD n :one"), ExpressionAttributeValues: dynamomodel.Item{":one": &types.AttributeValueMemberN{Value: "1"}},
	})
	if err != nil {
		return "", err
	}
	return out.Attributes["n"].(*types.AttributeValueMemberN).Value, nil
}

func TestOneSeedGivesOneHistory(t *testing.T) {
	const messages = 1000
	var previous []string
	for seed := range uint64(5) {
		first := history(t, seed, messages)
		for range 2 {
			if !slices.Equal(history(t, seed, messages), first) {
				t.Errorf("seed %d gave two histories", seed)
			}
		}
		if slices.Equal(first, previous) {
			t.Errorf("seed %d repeats the seed before it", seed)
		}
		previous = first
	}
}

package sqsqueue

import (
	"context"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/aws/aws-lambda-go/events"

	"github.com/sluice/sluice/internal/queue"
	"github.com/sluice/sluice/internal/testkit/fault"
	"github.com/sluice/sluice/internal/testkit/sqsmodel"
)

func TestTheHandlerSaysHowLongAMessageWaitedBeyondItsDelay(t *testing.T) {
	entry, _ := entryOf(queue.Outgoing{Body: []byte("job"), Delay: 10 * time.Second})
	for receives, want := range map[string]time.Duration{"1": 2500 * time.Millisecond, "2": 0} {
		record := events.SQSMessage{
			MessageId: "id", Attributes: map[string]string{receiveCount: receives, sentAt: "1000", firstReceivedAt: "13500"},
			MessageAttributes: map[string]events.SQSMessageAttribute{attrDelay: {StringValue: entry.MessageAttributes[attrDelay].StringValue}},
		}
		response, err := Handler(func(_ context.Context, messages []queue.Message) []string {
			if got := messages[0].Waited; got != want {
				t.Errorf("delivery %s waited %v, want %v", receives, got, want)
			}
			return []string{messages[0].ID}
		})(t.Context(), events.SQSEvent{Records: []events.SQSMessage{record}})
		if err != nil || len(response.BatchItemFailures) != 1 || response.BatchItemFailures[0].ItemIdentifier != "id" {
			t.Errorf("got %+v, %v", response, err)
		}
	}
}

func TestWhateverIsSentFitsSQS(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		world := fault.NewWorld(fault.Config{Seed: 1})
		world.Inject(fault.Window{Rates: fault.Rates{fault.PartialBatch: 0.1}})
		service := sqsmodel.New(world)
		model, err := service.CreateQueue(sqsmodel.QueueConfig{URL: "https://sqs.invalid/0/jobs"})
		if err != nil {
			t.Fatal(err)
		}
		var messages []queue.Outgoing
		for _, body := range []string{"", "\x00\xff\uffff", "plain", strings.Repeat("é", maxBytes), strings.Repeat("x", maxBytes/2)} {
			m := queue.Outgoing{Body: []byte(body), Attributes: map[string]string{"why": "\x01"}, Group: "tenant", Delay: time.Hour}
			messages = append(messages, m, m, m)
		}
		q := &Queue{Client: service.Client(world.Start("sender")), URL: model.Config().URL, Fair: true}
		if err := q.Send(t.Context(), messages); err != nil || model.Stats().Total() != len(messages) {
			t.Fatalf("%d of %d were sent: %v", model.Stats().Total(), len(messages), err)
		}
		time.Sleep(maxDelay)
		received, err := q.Receive(t.Context(), 100, 100*time.Hour, time.Hour)
		if err != nil || len(received) == 0 {
			t.Fatalf("received %d: %v", len(received), err)
		}
		if err := q.Hide(t.Context(), []queue.VisibilityChange{{Receipt: received[0].Receipt, For: 100 * time.Hour}}); err != nil || len(service.Invalid()) > 0 {
			t.Errorf("%v; invalid requests: %v", err, service.Invalid())
		}
	})
}

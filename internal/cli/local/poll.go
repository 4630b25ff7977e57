package local

import (
	"context"
	"encoding/json"
	"fmt"
	"log/slog"
	"maps"
	"slices"
	"strconv"
	"time"

	"github.com/aws/aws-lambda-go/events"

	"github.com/sluice/sluice/internal/queue"
)

const (
	// pollWait is short because some emulators' long polls miss a delay that ends.
	pollWait = time.Second
	// errorPause keeps a stopped emulator from filling the terminal.
	errorPause = time.Second
)

// A Mapping plays Lambda's event source mapping, with ReportBatchItemFailures.
type Mapping struct {
	Queue     queue.Queue
	BatchSize int
	// Visibility is how long a batch stays hidden if the function fails.
	Visibility time.Duration
	Log        *slog.Logger
}

// Poll hands batches to consumer, one at a time, until ctx ends. Call it once for
// each consumer that is to run at once.
func (m *Mapping) Poll(ctx context.Context, consumer Invoker) {
	for ctx.Err() == nil {
		err := m.deliver(ctx, consumer)
		if err != nil && ctx.Err() == nil {
			m.Log.Warn("could not deliver a batch", "error", err)
			sleep(ctx, errorPause)
		}
	}
}

func (m *Mapping) deliver(ctx context.Context, consumer Invoker) error {
	messages, err := m.Queue.Receive(ctx, m.BatchSize, m.Visibility, pollWait)
	if err != nil || len(messages) == 0 {
		return err
	}
	answer, err := consumer(ctx, sqsEvent(messages))
	if err != nil {
		return err
	}
	done, err := acknowledged(messages, answer)
	if err != nil {
		return err
	}
	m.Log.Info("batch", "received", len(messages), "kept", len(messages)-len(done))
	return m.Queue.Delete(ctx, done)
}

func sqsEvent(messages []queue.Message) []byte {
	var event events.SQSEvent
	for _, m := range messages {
		record := events.SQSMessage{
			MessageId:         m.ID,
			ReceiptHandle:     m.Receipt,
			Body:              string(m.Body),
			EventSource:       "aws:sqs",
			Attributes:        map[string]string{"ApproximateReceiveCount": strconv.Itoa(m.Receives)},
			MessageAttributes: map[string]events.SQSMessageAttribute{},
		}
		for name, value := range m.Attributes {
			record.MessageAttributes[name] = events.SQSMessageAttribute{DataType: "String", StringValue: &value}
		}
		event.Records = append(event.Records, record)
	}
	data, _ := json.Marshal(event) // plain data cannot fail to encode
	return data
}

// acknowledged returns the receipts of the messages that answer does not report as failed.
// As in Lambda, an answer that cannot be understood fails the whole batch.
func acknowledged(messages []queue.Message, answer []byte) ([]string, error) {
	var response events.SQSEventResponse
	err := json.Unmarshal(answer, &response)
	if err != nil && len(answer) > 0 {
		return nil, fmt.Errorf("the function's answer is not a batch response: %w", err)
	}

	receipts := map[string]string{}
	for _, m := range messages {
		receipts[m.ID] = m.Receipt
	}
	done := maps.Clone(receipts)
	for _, failure := range response.BatchItemFailures {
		if _, known := receipts[failure.ItemIdentifier]; !known {
			return nil, fmt.Errorf("the function reported message %q, which is not in the batch", failure.ItemIdentifier)
		}
		delete(done, failure.ItemIdentifier)
	}
	return slices.Sorted(maps.Values(done)), nil
}

// Schedule invokes a function at once and then at each interval, until ctx ends.
// Runs never overlap.
func Schedule(ctx context.Context, every time.Duration, function Invoker, log *slog.Logger) {
	for ctx.Err() == nil {
		start := time.Now()
		event, _ := json.Marshal(events.EventBridgeEvent{
			Source:     "aws.events",
			DetailType: "Scheduled Event",
			Time:       start.UTC(),
			Detail:     []byte("{}"),
		})
		_, err := function(ctx, event)
		if err != nil && ctx.Err() == nil {
			log.Warn("the scheduled run failed", "error", err)
		}
		sleep(ctx, every-time.Since(start))
	}
}

func sleep(ctx context.Context, d time.Duration) {
	select {
	case <-time.After(d):
	case <-ctx.Done():
	}
}

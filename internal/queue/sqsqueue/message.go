package sqsqueue

import (
	"context"
	"strconv"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/aws/aws-lambda-go/events"
	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/sqs/types"

	"github.com/sluice/sluice/internal/queue"
)

const (
	receiveCount    = string(types.MessageSystemAttributeNameApproximateReceiveCount)
	sentAt          = string(types.MessageSystemAttributeNameSentTimestamp)
	firstReceivedAt = string(types.MessageSystemAttributeNameApproximateFirstReceiveTimestamp)
	// attrDelay is a message's delay in seconds, which SQS does not tell its receiver.
	attrDelay = "sluice-delay"
	// attrAltered marks a body that SQS would not have taken as it was.
	attrAltered = "sluice-body-altered"
)

// Handler makes a Lambda handler of consume, which returns the ids of the
// messages that must stay in the queue. The event source mapping has to list
// ReportBatchItemFailures, or those are deleted too.
func Handler(consume func(context.Context, []queue.Message) []string) func(context.Context, events.SQSEvent) (events.SQSEventResponse, error) {
	return func(ctx context.Context, event events.SQSEvent) (events.SQSEventResponse, error) {
		messages := make([]queue.Message, len(event.Records))
		for i, r := range event.Records {
			messages[i] = messageOf(r.MessageId, r.ReceiptHandle, r.Body, r.Attributes)
			for name, attribute := range r.MessageAttributes {
				messages[i].Attributes[name] = aws.ToString(attribute.StringValue)
			}
			messages[i].Waited = waited(&messages[i], r.Attributes)
		}
		response := events.SQSEventResponse{BatchItemFailures: []events.SQSBatchItemFailure{}}
		for _, id := range consume(ctx, messages) {
			response.BatchItemFailures = append(response.BatchItemFailures, events.SQSBatchItemFailure{ItemIdentifier: id})
		}
		return response, nil
	}
}

func messageOf(id, receipt, body string, system map[string]string) queue.Message {
	receives, _ := strconv.Atoi(system[receiveCount]) // a hand-made event may have none
	return queue.Message{ID: id, Receipt: receipt, Body: []byte(body), Attributes: map[string]string{}, Receives: max(1, receives)}
}

func waited(message *queue.Message, system map[string]string) time.Duration {
	sent, err := strconv.ParseInt(system[sentAt], 10, 64)
	if err != nil || message.Receives > 1 {
		return 0
	}
	received, _ := strconv.ParseInt(system[firstReceivedAt], 10, 64) // zero, as is the delay, if there is none
	delay, _ := strconv.Atoi(message.Attributes[attrDelay])
	return max(0, time.Duration(received-sent)*time.Millisecond-time.Duration(delay)*time.Second)
}

// entryOf returns m as SQS takes it, and its size. Sluice's own messages always
// fit; what others sent may be anything, and must still reach the DLQ.
func entryOf(message queue.Outgoing) (types.SendMessageBatchRequestEntry, int) {
	entry := types.SendMessageBatchRequestEntry{DelaySeconds: seconds(message.Delay, maxDelay)}
	size := 0
	set := func(name, value string) {
		if entry.MessageAttributes == nil {
			entry.MessageAttributes = map[string]types.MessageAttributeValue{}
		}
		value = strings.Map(replaceIllegal, value)
		entry.MessageAttributes[name] = types.MessageAttributeValue{DataType: aws.String("String"), StringValue: &value}
		size += len(name) + len("String") + len(value)
	}
	for name, value := range message.Attributes {
		set(name, value)
	}
	if entry.DelaySeconds > 0 {
		set(attrDelay, strconv.Itoa(int(entry.DelaySeconds)))
	}
	body := strings.Map(replaceIllegal, string(message.Body))
	if body == "" {
		body = " "
	}
	if body != string(message.Body) || size+len(body) > maxBytes {
		set(attrAltered, "to fit SQS")
		body = strings.ToValidUTF8(body[:min(len(body), maxBytes-size)], "")
	}
	entry.MessageBody = &body
	return entry, size + len(body)
}

func replaceIllegal(r rune) rune {
	if (r < ' ' && r != '\t' && r != '\n' && r != '\r') || r == 0xFFFE || r == 0xFFFF {
		return utf8.RuneError
	}
	return r
}

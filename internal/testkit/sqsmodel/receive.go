package sqsmodel

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/aws/aws-sdk-go-v2/service/sqs"
	"github.com/aws/aws-sdk-go-v2/service/sqs/types"
)

// ReceiveMessage models the SDK's method of that name. It returns as many
// messages as it can, where SQS may return fewer. With 120,000 messages in
// flight, a short poll fails with OverLimit and a long poll finds nothing.
func (c *Client) ReceiveMessage(
	ctx context.Context, in *sqs.ReceiveMessageInput, options ...func(*sqs.Options),
) (*sqs.ReceiveMessageOutput, error) {
	maxMessages := int(cmp.Or(in.MaxNumberOfMessages, 1))
	wait := seconds(in.WaitTimeSeconds)
	visibility := seconds(in.VisibilityTimeout)
	system := slices.Clone(in.MessageSystemAttributeNames)
	for _, name := range in.AttributeNames { //nolint:staticcheck // deprecated, but SQS still honours it
		system = append(system, types.MessageSystemAttributeName(name))
	}
	custom := slices.Clone(in.MessageAttributeNames)
	invalid := cmp.Or(
		checkRange("MaxNumberOfMessages", maxMessages, 1, maxBatchEntries),
		checkRange("WaitTimeSeconds", wait, 0, maxWait),
		checkRange("VisibilityTimeout", visibility, 0, maxVisibility),
	)
	// A receive is a write: it hides messages even if the answer is lost.
	r := request{
		op:      "ReceiveMessage",
		url:     in.QueueUrl,
		write:   true,
		invalid: invalid,
		options: options,
	}
	return send(ctx, c, r, func(a *attempt) (*sqs.ReceiveMessageOutput, error) {
		if wait == 0 && a.count[inFlight] >= maxInFlight {
			return nil, &types.OverLimit{Message: new("too many messages are in flight")}
		}
		if err := a.longPoll(ctx, wait); err != nil {
			return nil, err
		}
		out := &sqs.ReceiveMessageOutput{}
		until := a.now.Add(cmp.Or(visibility, a.cfg.Visibility) + jitter(a.dice))
		for range maxMessages {
			m := a.receiveNext(until)
			if m == nil {
				break
			}
			a.meter(m.content)
			out.Messages = append(out.Messages, types.Message{
				MessageId:         new(m.id),
				ReceiptHandle:     new(a.receiptHandle(m)),
				Body:              new(m.body),
				MD5OfBody:         new(m.md5),
				Attributes:        m.systemAttributes(system),
				MessageAttributes: m.customAttributes(custom),
			})
		}
		return out, nil
	})
}

// longPoll unlocks the queue until a message can be received or wait is over.
func (a *attempt) longPoll(ctx context.Context, wait time.Duration) error {
	if wait == 0 || a.receivable() {
		return nil
	}
	p := a.client.process
	pollCtx, cancel := context.WithTimeout(ctx, wait)
	defer cancel()
	stopWatching := context.AfterFunc(p.Context(), cancel)
	defer stopWatching()
	for !a.receivable() && pollCtx.Err() == nil {
		a.unlock()
		if a.Await(pollCtx) {
			// Pollers wake together: the seed, not the scheduler, picks the winner.
			_ = p.Sleep(pollCtx, 1+jitter(a.dice.With("wake")))
		}
		a.lock()
	}
	return p.Err(ctx)
}

func (m *message) systemAttributes(wanted []types.MessageSystemAttributeName) map[string]string {
	if len(wanted) == 0 {
		return nil
	}
	all := map[string]string{
		"ApproximateReceiveCount":          strconv.Itoa(m.receives),
		"ApproximateFirstReceiveTimestamp": strconv.FormatInt(m.firstReceived.UnixMilli(), 10),
		"SentTimestamp":                    strconv.FormatInt(m.sent.UnixMilli(), 10),
		"MessageGroupId":                   m.group,
		"AWSTraceHeader":                   m.trace,
	}
	if m.source != nil {
		all["DeadLetterQueueSourceArn"] = m.source.ARN()
	}
	return selectAttributes(all, wanted)
}

// selectAttributes keeps the attributes that are set and were requested, by name or as "All".
func selectAttributes[Name ~string](attributes map[string]string, wanted []Name) map[string]string {
	all := slices.Contains(wanted, "All")
	maps.DeleteFunc(attributes, func(name, value string) bool {
		requested := all || slices.Contains(wanted, Name(name))
		return value == "" || !requested
	})
	return attributes
}

func (m *message) customAttributes(patterns []string) map[string]types.MessageAttributeValue {
	picked := maps.Clone(m.attributes)
	maps.DeleteFunc(picked, func(name string, _ types.MessageAttributeValue) bool {
		return !slices.ContainsFunc(patterns, func(pattern string) bool {
			prefix, wild := strings.CutSuffix(pattern, ".*")
			return pattern == "All" || pattern == name || (wild && strings.HasPrefix(name, prefix))
		})
	})
	return picked
}

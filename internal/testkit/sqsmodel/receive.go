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
func (c *Client) ReceiveMessage(ctx context.Context, in *sqs.ReceiveMessageInput, options ...func(*sqs.Options)) (*sqs.ReceiveMessageOutput, error) {
	most := int(cmp.Or(in.MaxNumberOfMessages, 1))
	wait := seconds(in.WaitTimeSeconds)
	hide := seconds(in.VisibilityTimeout)
	system := slices.Clone(in.MessageSystemAttributeNames)
	for _, name := range in.AttributeNames { //nolint:staticcheck // deprecated, but SQS still honours it
		system = append(system, types.MessageSystemAttributeName(name))
	}
	custom := slices.Clone(in.MessageAttributeNames)
	// A receive is a write: it hides messages even if the answer is lost.
	r := request{op: "ReceiveMessage", url: in.QueueUrl, write: true, options: options, invalid: cmp.Or(
		within("MaxNumberOfMessages", most, 1, maxBatchEntries),
		within("WaitTimeSeconds", wait, 0, maxWait),
		within("VisibilityTimeout", hide, 0, maxVisibility),
	)}
	return send(ctx, c, r, func(v *visit) (*sqs.ReceiveMessageOutput, error) {
		if wait == 0 && v.count[inFlight] >= maxInFlight {
			return nil, &types.OverLimit{Message: new("too many messages are in flight")}
		}
		if err := v.longPoll(ctx, wait); err != nil {
			return nil, err
		}
		out := &sqs.ReceiveMessageOutput{}
		until := v.now.Add(cmp.Or(hide, v.cfg.Visibility) + jitter(v.dice))
		for range most {
			m := v.take(until)
			if m == nil {
				break
			}
			v.carry(m.content)
			out.Messages = append(out.Messages, types.Message{
				MessageId: new(m.id), ReceiptHandle: new(v.handle(m)), Body: new(m.body), MD5OfBody: new(m.md5),
				Attributes: m.systemAttributes(system), MessageAttributes: m.customAttributes(custom),
			})
		}
		return out, nil
	})
}

// longPoll lets go of the queue until a message can be received or wait is over.
func (v *visit) longPoll(ctx context.Context, wait time.Duration) error {
	if wait == 0 || v.receivable() {
		return nil
	}
	p := v.client.process
	poll, cancel := context.WithTimeout(ctx, wait)
	defer cancel()
	defer context.AfterFunc(p.Context(), cancel)()
	for !v.receivable() && poll.Err() == nil {
		v.unlock()
		if v.Await(poll) {
			// Pollers wake together: the seed, not the scheduler, picks the winner.
			_ = p.Sleep(poll, 1+jitter(v.dice.With("wake")))
		}
		v.lock()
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
	return only(all, wanted)
}

// only keeps the attributes that are set and were asked for, by name or as "All".
func only[Name ~string](attributes map[string]string, wanted []Name) map[string]string {
	all := slices.Contains(wanted, "All")
	maps.DeleteFunc(attributes, func(name, v string) bool { return v == "" || !all && !slices.Contains(wanted, Name(name)) })
	return attributes
}

func (m *message) customAttributes(patterns []string) map[string]types.MessageAttributeValue {
	picked := maps.Clone(m.attributes)
	maps.DeleteFunc(picked, func(name string, _ types.MessageAttributeValue) bool {
		return !slices.ContainsFunc(patterns, func(pattern string) bool {
			prefix, wild := strings.CutSuffix(pattern, ".*")
			return pattern == "All" || pattern == name || wild && strings.HasPrefix(name, prefix)
		})
	})
	return picked
}

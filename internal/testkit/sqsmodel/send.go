package sqsmodel

import (
	"cmp"
	"context"
	"fmt"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/sqs"
	"github.com/aws/aws-sdk-go-v2/service/sqs/types"

	"github.com/sluice/sluice/internal/testkit/fault"
)

// maxLateness bounds how long a late message or a duplicate is held back. AWS
// states no bound; this one outlasts most calls and leases.
const maxLateness = 2 * time.Minute

// outgoing is a checked message.
type outgoing struct {
	content
	delay time.Duration
	err   error
}

func prepare(e *types.SendMessageBatchRequestEntry) outgoing {
	c, err := admit(e)
	delay := seconds(e.DelaySeconds)
	return outgoing{c, delay, cmp.Or(err, within("DelaySeconds", delay, 0, maxDelay))}
}

// SendMessage models the SDK's method of that name.
func (c *Client) SendMessage(ctx context.Context, in *sqs.SendMessageInput, options ...func(*sqs.Options)) (*sqs.SendMessageOutput, error) {
	o := prepare(&types.SendMessageBatchRequestEntry{
		MessageBody: in.MessageBody, DelaySeconds: in.DelaySeconds,
		MessageAttributes: in.MessageAttributes, MessageSystemAttributes: in.MessageSystemAttributes,
		MessageGroupId: in.MessageGroupId, MessageDeduplicationId: in.MessageDeduplicationId,
	})
	r := request{op: "SendMessage", url: in.QueueUrl, key: o.md5, write: true, invalid: o.err, options: options}
	return send(ctx, c, r, func(v *visit) (*sqs.SendMessageOutput, error) {
		return &sqs.SendMessageOutput{MessageId: new(v.enqueue(o)), MD5OfMessageBody: new(o.md5)}, nil
	})
}

// SendMessageBatch models the SDK's method of that name.
func (c *Client) SendMessageBatch(ctx context.Context, in *sqs.SendMessageBatchInput, options ...func(*sqs.Options)) (*sqs.SendMessageBatchOutput, error) {
	r := request{op: "SendMessageBatch", url: in.QueueUrl, write: true, options: options}
	ids := make([]string, len(in.Entries))
	messages := make([]outgoing, len(in.Entries))
	size := 0
	for i := range in.Entries {
		ids[i], messages[i] = aws.ToString(in.Entries[i].Id), prepare(&in.Entries[i])
		size += messages[i].size
		r.key = messages[i].md5
	}
	r.invalid = checkBatch(ids)
	if size > maxMessageBytes {
		r.invalid = &types.BatchRequestTooLong{Message: new(fmt.Sprintf("the batch has %d bytes, over %d", size, maxMessageBytes))}
	}
	return send(ctx, c, r, func(v *visit) (*sqs.SendMessageBatchOutput, error) {
		out := &sqs.SendMessageBatchOutput{}
		out.Failed = v.each(ids, func(i int) error {
			o := messages[i]
			if o.err != nil {
				return v.refuse(o.err)
			}
			out.Successful = append(out.Successful, types.SendMessageBatchResultEntry{
				Id: &ids[i], MessageId: new(v.enqueue(o)), MD5OfMessageBody: new(o.md5),
			})
			return nil
		})
		return out, nil
	})
}

// enqueue stores a message and returns its id.
func (v *visit) enqueue(o outgoing) string {
	world := v.service.world
	d := v.dice
	m := message{content: o.content, id: uuid(d), sent: v.now}
	due := v.now.Add(cmp.Or(o.delay, v.cfg.Delay) + jitter(d))
	if world.Strikes(fault.SQS, fault.Duplicate, d) {
		v.add(m, due.Add(lateness(d.With("copy"))))
	}
	if world.Strikes(fault.SQS, fault.Late, d) {
		due = due.Add(lateness(d))
	}
	v.add(m, due)
	v.carry(o.content)
	v.stats.Sent++
	return m.id
}

// lateness is as often milliseconds as minutes, so that some duplicates meet
// their twin in flight and others come after it is done.
func lateness(d fault.Dice) time.Duration {
	const halvings = 14
	return d.Between("lateness", 0, maxLateness>>(d.With("scale")%halvings))
}

func uuid(d fault.Dice) string {
	hex := fmt.Sprintf("%016x%016x", uint64(d.With("high")), uint64(d.With("low")))
	return hex[:8] + "-" + hex[8:12] + "-" + hex[12:16] + "-" + hex[16:20] + "-" + hex[20:]
}

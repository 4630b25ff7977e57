package sqsmodel

import (
	"context"
	"errors"
	"strconv"
	"strings"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/sqs"
	"github.com/aws/aws-sdk-go-v2/service/sqs/types"
)

// handle names the copy and its latest receive.
func (q *Queue) handle(m *message) string {
	return q.cfg.URL + " " + strconv.FormatUint(m.serial, 10) + " " + strconv.Itoa(m.receives)
}

// redeem returns the message that a handle is for, or nil if it has since been
// deleted or received again.
func (v *visit) redeem(handle string) (*message, error) {
	rest, ours := strings.CutPrefix(handle, v.cfg.URL+" ")
	first, second, _ := strings.Cut(rest, " ")
	serial, errSerial := strconv.ParseUint(first, 10, 64)
	receives, errReceives := strconv.Atoi(second)
	if !ours || errors.Join(errSerial, errReceives) != nil {
		return nil, v.refuse(&types.ReceiptHandleIsInvalid{Message: new("not a receipt handle of this queue: " + handle)})
	}
	m := v.copies[serial]
	if m == nil || m.receives != receives {
		return nil, nil
	}
	v.fair = v.fair || m.group != ""
	return m, nil
}

func (v *visit) delete(handle string) error {
	m, err := v.redeem(handle)
	if m != nil {
		v.remove(m)
		v.stats.Deleted++
	} else if err == nil {
		v.stats.StaleHandles++
	}
	return err
}

func (v *visit) hide(handle string, timeout time.Duration) error {
	if err := within("VisibilityTimeout", timeout, 0, maxVisibility); err != nil {
		return v.refuse(err)
	}
	m, err := v.redeem(handle)
	switch {
	case err != nil:
		return err
	case m == nil || m.state != inFlight:
		v.stats.StaleHandles++
		return &types.MessageNotInflight{Message: new("the message is not in flight under this receipt handle")}
	case v.now.Sub(m.lastReceived)+timeout > maxVisibility:
		return v.refuse(invalidf("VisibilityTimeout %v ends more than %v after the receive", timeout, maxVisibility))
	}
	v.move(m, inFlight, v.now.Add(timeout+jitter(v.dice)))
	return nil
}

// DeleteMessage models the SDK's method of that name. With the handle of an
// earlier receive it succeeds and deletes nothing.
func (c *Client) DeleteMessage(ctx context.Context, in *sqs.DeleteMessageInput, options ...func(*sqs.Options)) (*sqs.DeleteMessageOutput, error) {
	handle := aws.ToString(in.ReceiptHandle)
	r := request{op: "DeleteMessage", url: in.QueueUrl, key: handle, write: true, options: options}
	return send(ctx, c, r, func(v *visit) (*sqs.DeleteMessageOutput, error) {
		return &sqs.DeleteMessageOutput{}, v.delete(handle)
	})
}

// ChangeMessageVisibility models the SDK's method of that name.
func (c *Client) ChangeMessageVisibility(ctx context.Context, in *sqs.ChangeMessageVisibilityInput, options ...func(*sqs.Options)) (*sqs.ChangeMessageVisibilityOutput, error) {
	handle := aws.ToString(in.ReceiptHandle)
	timeout := seconds(in.VisibilityTimeout)
	r := request{op: "ChangeMessageVisibility", url: in.QueueUrl, key: handle, write: true, options: options}
	return send(ctx, c, r, func(v *visit) (*sqs.ChangeMessageVisibilityOutput, error) {
		return &sqs.ChangeMessageVisibilityOutput{}, v.hide(handle, timeout)
	})
}

// receipts is the copied entries of a batch of deletes or visibility changes.
type receipts struct {
	ids, handles []string
}

func (b *receipts) add(id, handle *string) {
	b.ids = append(b.ids, aws.ToString(id))
	b.handles = append(b.handles, aws.ToString(handle))
}

func (b *receipts) request(op string, url *string, options []func(*sqs.Options)) request {
	r := request{op: op, url: url, write: true, invalid: checkBatch(b.ids), options: options}
	if r.invalid == nil {
		r.key = b.handles[0]
	}
	return r
}

// DeleteMessageBatch models the SDK's method of that name.
func (c *Client) DeleteMessageBatch(ctx context.Context, in *sqs.DeleteMessageBatchInput, options ...func(*sqs.Options)) (*sqs.DeleteMessageBatchOutput, error) {
	var b receipts
	for _, e := range in.Entries {
		b.add(e.Id, e.ReceiptHandle)
	}
	return send(ctx, c, b.request("DeleteMessageBatch", in.QueueUrl, options), func(v *visit) (*sqs.DeleteMessageBatchOutput, error) {
		out := &sqs.DeleteMessageBatchOutput{}
		out.Failed = v.each(b.ids, func(i int) error {
			err := v.delete(b.handles[i])
			if err == nil {
				out.Successful = append(out.Successful, types.DeleteMessageBatchResultEntry{Id: &b.ids[i]})
			}
			return err
		})
		return out, nil
	})
}

// ChangeMessageVisibilityBatch models the SDK's method of that name.
func (c *Client) ChangeMessageVisibilityBatch(ctx context.Context, in *sqs.ChangeMessageVisibilityBatchInput, options ...func(*sqs.Options)) (*sqs.ChangeMessageVisibilityBatchOutput, error) {
	var b receipts
	var timeouts []time.Duration
	for _, e := range in.Entries {
		b.add(e.Id, e.ReceiptHandle)
		timeouts = append(timeouts, seconds(e.VisibilityTimeout))
	}
	r := b.request("ChangeMessageVisibilityBatch", in.QueueUrl, options)
	return send(ctx, c, r, func(v *visit) (*sqs.ChangeMessageVisibilityBatchOutput, error) {
		out := &sqs.ChangeMessageVisibilityBatchOutput{}
		out.Failed = v.each(b.ids, func(i int) error {
			err := v.hide(b.handles[i], timeouts[i])
			if err == nil {
				out.Successful = append(out.Successful, types.ChangeMessageVisibilityBatchResultEntry{Id: &b.ids[i]})
			}
			return err
		})
		return out, nil
	})
}

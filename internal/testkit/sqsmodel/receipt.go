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

// receiptHandle names the copy and its latest receive.
func (q *Queue) receiptHandle(m *message) string {
	return q.cfg.URL + " " + strconv.FormatUint(m.serial, 10) + " " + strconv.Itoa(m.receives)
}

// resolveHandle returns the message that a handle is for, or nil if it has since been
// deleted or received again.
func (a *attempt) resolveHandle(handle string) (*message, error) {
	rest, ours := strings.CutPrefix(handle, a.cfg.URL+" ")
	first, second, _ := strings.Cut(rest, " ")
	serial, errSerial := strconv.ParseUint(first, 10, 64)
	receives, errReceives := strconv.Atoi(second)
	if !ours || errors.Join(errSerial, errReceives) != nil {
		return nil, a.refuse(&types.ReceiptHandleIsInvalid{
			Message: new("not a receipt handle of this queue: " + handle),
		})
	}
	m := a.copies[serial]
	if m == nil || m.receives != receives {
		return nil, nil
	}
	a.fair = a.fair || m.group != ""
	return m, nil
}

func (a *attempt) delete(handle string) error {
	m, err := a.resolveHandle(handle)
	if err != nil {
		return err
	}
	if m == nil {
		a.stats.StaleHandles++
		return nil
	}
	a.remove(m)
	a.stats.Deleted++
	return nil
}

func (a *attempt) changeVisibility(handle string, timeout time.Duration) error {
	if err := checkRange("VisibilityTimeout", timeout, 0, maxVisibility); err != nil {
		return a.refuse(err)
	}
	m, err := a.resolveHandle(handle)
	switch {
	case err != nil:
		return err
	case m == nil || m.state != inFlight:
		a.stats.StaleHandles++
		return &types.MessageNotInflight{Message: new("the message is not in flight under this receipt handle")}
	case a.now.Sub(m.lastReceived)+timeout > maxVisibility:
		return a.refuse(invalidf("VisibilityTimeout %v ends more than %v after the receive", timeout, maxVisibility))
	}
	a.move(m, inFlight, a.now.Add(timeout+jitter(a.dice)))
	return nil
}

// DeleteMessage models the SDK's method of that name. With the handle of an
// earlier receive it succeeds and deletes nothing.
func (c *Client) DeleteMessage(
	ctx context.Context, in *sqs.DeleteMessageInput, options ...func(*sqs.Options),
) (*sqs.DeleteMessageOutput, error) {
	handle := aws.ToString(in.ReceiptHandle)
	r := request{op: "DeleteMessage", url: in.QueueUrl, key: handle, write: true, options: options}
	return send(ctx, c, r, func(a *attempt) (*sqs.DeleteMessageOutput, error) {
		return &sqs.DeleteMessageOutput{}, a.delete(handle)
	})
}

// ChangeMessageVisibility models the SDK's method of that name.
func (c *Client) ChangeMessageVisibility(
	ctx context.Context, in *sqs.ChangeMessageVisibilityInput, options ...func(*sqs.Options),
) (*sqs.ChangeMessageVisibilityOutput, error) {
	handle := aws.ToString(in.ReceiptHandle)
	timeout := seconds(in.VisibilityTimeout)
	r := request{op: "ChangeMessageVisibility", url: in.QueueUrl, key: handle, write: true, options: options}
	return send(ctx, c, r, func(a *attempt) (*sqs.ChangeMessageVisibilityOutput, error) {
		return &sqs.ChangeMessageVisibilityOutput{}, a.changeVisibility(handle, timeout)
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
func (c *Client) DeleteMessageBatch(
	ctx context.Context, in *sqs.DeleteMessageBatchInput, options ...func(*sqs.Options),
) (*sqs.DeleteMessageBatchOutput, error) {
	var batch receipts
	for _, e := range in.Entries {
		batch.add(e.Id, e.ReceiptHandle)
	}
	r := batch.request("DeleteMessageBatch", in.QueueUrl, options)
	return send(ctx, c, r, func(a *attempt) (*sqs.DeleteMessageBatchOutput, error) {
		out := &sqs.DeleteMessageBatchOutput{}
		out.Failed = a.applyEntries(batch.ids, func(i int) error {
			err := a.delete(batch.handles[i])
			if err == nil {
				out.Successful = append(out.Successful, types.DeleteMessageBatchResultEntry{Id: &batch.ids[i]})
			}
			return err
		})
		return out, nil
	})
}

// ChangeMessageVisibilityBatch models the SDK's method of that name.
func (c *Client) ChangeMessageVisibilityBatch(
	ctx context.Context, in *sqs.ChangeMessageVisibilityBatchInput, options ...func(*sqs.Options),
) (*sqs.ChangeMessageVisibilityBatchOutput, error) {
	var batch receipts
	var timeouts []time.Duration
	for _, e := range in.Entries {
		batch.add(e.Id, e.ReceiptHandle)
		timeouts = append(timeouts, seconds(e.VisibilityTimeout))
	}
	r := batch.request("ChangeMessageVisibilityBatch", in.QueueUrl, options)
	return send(ctx, c, r, func(a *attempt) (*sqs.ChangeMessageVisibilityBatchOutput, error) {
		out := &sqs.ChangeMessageVisibilityBatchOutput{}
		out.Failed = a.applyEntries(batch.ids, func(i int) error {
			err := a.changeVisibility(batch.handles[i], timeouts[i])
			if err == nil {
				entry := types.ChangeMessageVisibilityBatchResultEntry{Id: &batch.ids[i]}
				out.Successful = append(out.Successful, entry)
			}
			return err
		})
		return out, nil
	})
}

package sqsmodel

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/sqs"
	"github.com/aws/aws-sdk-go-v2/service/sqs/types"
	"github.com/aws/smithy-go"

	"github.com/sluice/sluice/internal/testkit/fault"
)

var endpoint = &fault.Endpoint{
	Service:   fault.SQS,
	Throttled: &types.RequestThrottled{Message: new("the request was throttled")},
	Internal:  &smithy.GenericAPIError{Code: "InternalError", Message: "internal error", Fault: smithy.FaultServer},
}

func invalidf(format string, args ...any) error {
	return &smithy.GenericAPIError{Code: "InvalidParameterValue", Message: fmt.Sprintf(format, args...), Fault: smithy.FaultClient}
}

func within[T cmp.Ordered](name string, v, lo, hi T) error {
	if v < lo || v > hi {
		return invalidf("%s is %v: want %v to %v", name, v, lo, hi)
	}
	return nil
}

func seconds(n int32) time.Duration { return time.Duration(n) * time.Second }

// jitter keeps messages from falling due at one instant. It is never early, and
// shorter than a request.
func jitter(d fault.Dice) time.Duration { return d.Between("jitter", 0, time.Millisecond) }

// Client is one process's handle on the queues, in place of a *sqs.Client. Of
// the SDK's options it heeds Retryer and RetryMaxAttempts.
type Client struct {
	service *Service
	process *fault.Process
	options []func(*sqs.Options)
}

// Client returns a handle whose requests share the fate of p. The options apply
// to every call, before the call's own.
func (s *Service) Client(p *fault.Process, options ...func(*sqs.Options)) *Client {
	return &Client{service: s, process: p, options: options}
}

// request is what send needs to know of a call.
type request struct {
	op      string
	url     *string
	key     string
	write   bool
	invalid error
	options []func(*sqs.Options)
}

// visit is one attempt at a request, while it has its queue locked.
type visit struct {
	*Queue
	client *Client
	op     string
	dice   fault.Dice
	bytes  int
	fair   bool
}

// carry notes for the bill that the request carries a message.
func (v *visit) carry(c content) {
	v.bytes += c.size
	v.fair = v.fair || c.group != ""
}

// refuse lists err as an invalid request, and returns it.
func (v *visit) refuse(err error) error {
	s := v.client.service
	s.invalid = append(s.invalid, fault.Invalid{At: time.Now(), Process: v.client.process.Name(), Op: v.op, Err: err})
	return err
}

func (v *visit) bill() {
	chunks := max(1, (v.bytes+billedBytes-1)/billedBytes)
	v.stats.Requests[v.op]++
	v.stats.Billed += chunks
	if v.fair {
		v.stats.BilledFair += chunks
	}
}

func (v *visit) open(url string) error {
	s := v.client.service
	s.mu.Lock()
	defer s.mu.Unlock()
	v.Queue = s.queues[url]
	if v.Queue == nil {
		return v.refuse(&types.QueueDoesNotExist{Message: new("no queue has the URL " + url)})
	}
	return nil
}

// send runs apply for each attempt that reaches the queue.
func send[T any](ctx context.Context, c *Client, r request, apply func(*visit) (*T, error)) (*T, error) {
	var o sqs.Options
	for _, set := range slices.Concat(c.options, r.options) {
		set(&o)
	}
	url := aws.ToString(r.url)
	carried := fault.Request{To: endpoint, Op: r.op, Key: url + r.key, Write: r.write, Attempts: fault.Attempts(o.Retryer, o.RetryMaxAttempts)}
	return fault.Do(ctx, c.process, carried, func(d fault.Dice) (*T, error) {
		v := &visit{client: c, op: r.op, dice: d}
		if err := v.open(url); err != nil {
			return nil, err
		}
		v.lock()
		defer v.unlock()
		defer v.bill()
		if r.invalid != nil {
			return nil, v.refuse(r.invalid)
		}
		return apply(v)
	})
}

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
	return &smithy.GenericAPIError{
		Code:    "InvalidParameterValue",
		Message: fmt.Sprintf(format, args...),
		Fault:   smithy.FaultClient,
	}
}

func checkRange[T cmp.Ordered](name string, v, lo, hi T) error {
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
// the SDK's options it honours Retryer and RetryMaxAttempts.
type Client struct {
	service *Service
	process *fault.Process
	options []func(*sqs.Options)
}

// Client returns a handle whose requests meet p's faults and fail once p is dead. The
// options apply to every call, before the call's own.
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

// An attempt is one try of a request, while it has its queue locked.
type attempt struct {
	*Queue
	client *Client
	op     string
	dice   fault.Dice
	bytes  int
	fair   bool
}

// meter adds a message that the request carries to what it will be billed for.
func (a *attempt) meter(c content) {
	a.bytes += c.size
	a.fair = a.fair || c.group != ""
}

// refuse lists err as an invalid request, and returns it.
func (a *attempt) refuse(err error) error {
	s := a.client.service
	s.invalid = append(s.invalid, fault.Invalid{
		At:      time.Now(),
		Process: a.client.process.Name(),
		Op:      a.op,
		Err:     err,
	})
	return err
}

func (a *attempt) bill() {
	chunks := max(1, (a.bytes+billedBytes-1)/billedBytes)
	a.stats.Requests[a.op]++
	a.stats.Billed += chunks
	if a.fair {
		a.stats.BilledFair += chunks
	}
}

func (a *attempt) findQueue(url string) error {
	s := a.client.service
	s.mu.Lock()
	defer s.mu.Unlock()
	a.Queue = s.queues[url]
	if a.Queue == nil {
		return a.refuse(&types.QueueDoesNotExist{Message: new("no queue has the URL " + url)})
	}
	return nil
}

// send runs apply for each attempt that reaches the queue.
func send[T any](ctx context.Context, c *Client, r request, apply func(*attempt) (*T, error)) (*T, error) {
	var o sqs.Options
	for _, option := range slices.Concat(c.options, r.options) {
		option(&o)
	}
	url := aws.ToString(r.url)
	call := fault.Request{
		To:       endpoint,
		Op:       r.op,
		Key:      url + r.key,
		Write:    r.write,
		Attempts: fault.Attempts(o.Retryer, o.RetryMaxAttempts),
	}
	return fault.Do(ctx, c.process, call, func(d fault.Dice) (*T, error) {
		a := &attempt{client: c, op: r.op, dice: d}
		if err := a.findQueue(url); err != nil {
			return nil, err
		}
		a.lock()
		defer a.unlock()
		defer a.bill()
		if r.invalid != nil {
			return nil, a.refuse(r.invalid)
		}
		return apply(a)
	})
}

package dynamomodel

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/aws/aws-sdk-go-v2/service/dynamodb"
	"github.com/aws/aws-sdk-go-v2/service/dynamodb/types"
	"github.com/aws/smithy-go"

	"github.com/sluice/sluice/internal/testkit/fault"
)

var (
	errNoTable = &types.ResourceNotFoundException{Message: new("no table has that name")}
	endpoint   = &fault.Endpoint{
		Service:   fault.DynamoDB,
		Throttled: &types.ProvisionedThroughputExceededException{Message: new("throughput exceeded")},
		Internal:  &types.InternalServerError{Message: new("internal server error")},
	}
)

// invalidf returns a ValidationException, for which the SDK has no type of its own.
func invalidf(format string, args ...any) error {
	return &smithy.GenericAPIError{
		Code:    "ValidationException",
		Message: fmt.Sprintf(format, args...),
		Fault:   smithy.FaultClient,
	}
}

func isInvalid(err error) bool {
	_, ok := errors.AsType[*smithy.GenericAPIError](err)
	return ok || errors.Is(err, errNoTable)
}

// Client is one process's handle on the table, in place of a *dynamodb.Client.
// Of the SDK's options it honours Retryer and RetryMaxAttempts.
type Client struct {
	table   *Table
	process *fault.Process
	options []func(*dynamodb.Options)
}

// Client returns a handle whose requests meet p's faults and fail once p is dead. The
// options apply to every call, before the call's own.
func (t *Table) Client(p *fault.Process, options ...func(*dynamodb.Options)) *Client {
	return &Client{table: t, process: p, options: options}
}

// request is what send needs to know of a call.
type request struct {
	op      string
	key     key
	write   bool
	invalid error
	options []func(*dynamodb.Options)
}

func (c *Client) attempts(options []func(*dynamodb.Options)) int {
	if len(c.options)+len(options) == 0 {
		return fault.Attempts(nil, 0)
	}
	var o dynamodb.Options
	for _, option := range slices.Concat(c.options, options) {
		option(&o)
	}
	return fault.Attempts(o.Retryer, o.RetryMaxAttempts)
}

// send runs apply, with the table locked, for each attempt that reaches it.
func send[T any](ctx context.Context, c *Client, r request, apply func(fault.Dice) (*T, error)) (*T, error) {
	t := c.table
	call := fault.Request{
		To:       endpoint,
		Op:       r.op,
		Key:      r.key.String(),
		Write:    r.write,
		Attempts: c.attempts(r.options),
	}
	return fault.Do(ctx, c.process, call, func(d fault.Dice) (out *T, err error) {
		t.lock()
		defer t.mu.Unlock()
		t.bill(r.op, r.key, Tally{Requests: 1})
		err = r.invalid
		if err == nil {
			out, err = apply(d)
		}
		if err != nil && isInvalid(err) {
			t.invalid = append(t.invalid, fault.Invalid{At: t.now, Process: c.process.Name(), Op: r.op, Err: err})
		}
		return out, err
	})
}

// Package lazyaws builds an AWS client when it is first needed. So a user of
// none needs no AWS account, and a cold start pays for none.
package lazyaws

import (
	"context"
	"fmt"
	"sync/atomic"

	"github.com/aws/aws-sdk-go-v2/aws"
)

// Client returns a function that gives the client which build makes of load's
// configuration. A failure is not remembered. Callers that race may each build one.
func Client[C, O any](load func(context.Context) (aws.Config, error), build func(aws.Config, ...O) *C) func(context.Context) (*C, error) {
	var built atomic.Pointer[C]
	return func(ctx context.Context) (*C, error) {
		c := built.Load()
		if c != nil {
			return c, nil
		}
		cfg, err := load(ctx)
		if err != nil {
			return nil, fmt.Errorf("loading the AWS configuration: %w", err)
		}
		built.CompareAndSwap(nil, build(cfg))
		return built.Load(), nil
	}
}

// Package lazyaws builds an AWS client when it is first needed. A program that uses no
// AWS service then needs no AWS account, and a cold start pays for no unused client.
package lazyaws

import (
	"context"
	"fmt"
	"sync/atomic"

	"github.com/aws/aws-sdk-go-v2/aws"
)

// Client returns a function that returns an AWS client. Its first call loads the
// configuration and builds the client. Unlike with [sync.OnceValues], a failure is not
// remembered. Callers that race may each build a client, and all get the same one.
func Client[C, O any](
	load func(context.Context) (aws.Config, error),
	build func(aws.Config, ...O) *C,
) func(context.Context) (*C, error) {
	var built atomic.Pointer[C]
	return func(ctx context.Context) (*C, error) {
		client := built.Load()
		if client != nil {
			return client, nil
		}
		cfg, err := load(ctx)
		if err != nil {
			return nil, fmt.Errorf("loading the AWS configuration: %w", err)
		}
		built.CompareAndSwap(nil, build(cfg))
		return built.Load(), nil
	}
}

package upstream

import "context"

// Flush waits until every OAuth token that was asked for is in the store, and
// reports one that is not when ctx ends. Call it before the process stops.
func (c *Client) Flush(ctx context.Context) error { return c.credentials.Flush(ctx) }

// BeginInvocation is for a Lambda handler, whose process is frozen when it
// returns. The handler must work under the returned context, which starts no token
// refresh that could not end by ctx's deadline, and call finish last.
func (c *Client) BeginInvocation(ctx context.Context) (_ context.Context, finish func() error) {
	return c.credentials.BeginInvocation(ctx)
}

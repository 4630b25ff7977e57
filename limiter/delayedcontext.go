package limiter

import "context"

// A delayedContext ends when its parent does, and with the same error, unless detach has
// been called. It then ends only when propagate is. That gives a [watchedBody] a moment
// to finish reading before net/http sees that the request was cancelled.
type delayedContext struct {
	context.Context
	// ended is cancelled when this context ends.
	ended context.Context
	// detach reports false if the parent's end has already been passed on.
	detach func() (inTime bool)
	// propagate may be called only after the parent has ended.
	propagate func()
}

func newDelayedContext(parent context.Context) *delayedContext {
	c := &delayedContext{Context: parent}
	c.ended, c.propagate = context.WithCancel(context.Background())
	c.detach = context.AfterFunc(parent, c.propagate)
	return c
}

func (c *delayedContext) Done() <-chan struct{} { return c.ended.Done() }

func (c *delayedContext) Err() error {
	if c.ended.Err() == nil {
		return nil
	}
	return c.Context.Err()
}

// AfterFunc spares each child context a goroutine.
func (c *delayedContext) AfterFunc(f func()) (stop func() bool) {
	return context.AfterFunc(c.ended, f)
}

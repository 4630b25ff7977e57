package limiter

import "context"

// A relay is a context that ends when its parent does, and with the same error,
// unless that is held back. Then it ends at pass.
type relay struct {
	context.Context
	passed context.Context
	// holdBack reports false if it comes too late.
	holdBack func() bool
	// pass may be called only after the parent has ended.
	pass func()
}

func newRelay(parent context.Context) *relay {
	r := &relay{Context: parent}
	r.passed, r.pass = context.WithCancel(context.Background())
	r.holdBack = context.AfterFunc(parent, r.pass)
	return r
}

func (r *relay) Done() <-chan struct{} { return r.passed.Done() }

func (r *relay) Err() error {
	if r.passed.Err() == nil {
		return nil
	}
	return r.Context.Err()
}

// AfterFunc spares each child context a goroutine.
func (r *relay) AfterFunc(f func()) (stop func() bool) { return context.AfterFunc(r.passed, f) }

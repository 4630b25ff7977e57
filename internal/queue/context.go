package queue

import "context"

type messageKey struct{}

// WithMessage marks ctx as the work on one message, so that a client which
// traces requests can separate those of messages that are handled concurrently.
func WithMessage(ctx context.Context, id string) context.Context {
	return context.WithValue(ctx, messageKey{}, id)
}

// MessageIn returns the id that [WithMessage] put in ctx; empty if there is none.
func MessageIn(ctx context.Context) string {
	id, _ := ctx.Value(messageKey{}).(string)
	return id
}

package gateclient

import (
	"github.com/sluice/sluice/internal/reply"
)

// Replies is what lies behind limiter.Replies, in the same way as [Store].
type Replies struct{ rules *reply.Rules }

// NewReplies wraps rules.
func NewReplies(rules *reply.Rules) *Replies { return &Replies{rules: rules} }

// Rules returns the wrapped rules. For a nil Replies it returns nil, which stands
// for the general rules.
func (r *Replies) Rules() *reply.Rules {
	if r == nil {
		return nil
	}
	return r.rules
}

package inbound

import (
	"fmt"
	"net/http"
	"strconv"
	"time"

	"github.com/sluice/sluice/internal/gate"
	"github.com/sluice/sluice/internal/gate/gateclient"
	"github.com/sluice/sluice/internal/httpreply"
)

// An Answer says whether a request may go on, and where its client stands.
type Answer struct {
	Allowed bool
	// Rule names the rule that refused or, failing that, the one with least left.
	// It is empty if no limit applied.
	Rule string
	// Remaining is what is left of that rule's tightest limit, and Reset the time
	// until there is more.
	Remaining         int64
	Reset, RetryAfter time.Duration
	// Soft says that the request was allowed beyond a stated limit.
	Soft      bool
	Penalized bool
	// StoreDown says that the store did not answer for at least one rule.
	StoreDown bool

	limit     *limitHeaders
	tooCostly bool
}

// answerOf describes the refusal or, if there is none, the rule with least left.
// Clients are never told of a rule that cannot refuse them.
func answerOf(checks []Check, refusal *Check) Answer {
	answer := Answer{Allowed: refusal == nil}
	shown := refusal
	for i := range checks {
		c := &checks[i]
		if c.outcome == storeDown {
			answer.StoreDown = true
		}
		if c.Rule.policy.ShadowMode || !c.spent() {
			continue
		}
		if c.outcome == overSoftLimit {
			answer.Soft = true
		}
		if shown == nil || c.decision.Remaining < shown.decision.Remaining {
			shown = c
		}
	}
	if shown == nil {
		return answer
	}

	answer.Rule = shown.Rule.Name
	if shown.outcome == storeDown {
		answer.RetryAfter = gateclient.ProbeEvery
		return answer
	}
	decision := &shown.decision
	answer.Remaining = decision.Remaining
	answer.Reset = decision.Reset
	answer.RetryAfter = decision.Wait
	answer.Penalized = shown.penalized
	answer.limit = &shown.Rule.headers[decision.Limit]
	answer.tooCostly = shown.tooCostly
	return answer
}

// limitHeaders are the parts of the headers that depend only on the limit, and so are
// formatted once.
type limitHeaders struct{ amount, name, policy string }

func headersFor(limits []gate.Limit) []limitHeaders {
	headers := make([]limitHeaders, len(limits))
	for i, limit := range limits {
		name := strconv.Quote(limit.String())
		headers[i] = limitHeaders{
			amount: strconv.FormatInt(limit.Capacity(), 10),
			name:   name,
			policy: fmt.Sprintf("%s;q=%d;w=%s", name, limit.Amount, seconds(limit.Period)),
		}
	}
	return headers
}

// seconds rounds up, so that a client that waits so long is never early.
func seconds(d time.Duration) string {
	return strconv.FormatInt(int64((d+time.Second-1)/time.Second), 10)
}

// SetHeaders tells the client where it stands.
func (a *Answer) SetHeaders(h http.Header) {
	// The names are in net/http's canonical case, which saves it converting them.
	if a.limit != nil {
		remaining := strconv.FormatInt(a.Remaining, 10)
		reset := seconds(a.Reset)
		h.Set("X-Ratelimit-Limit", a.limit.amount)
		h.Set("X-Ratelimit-Remaining", remaining)
		h.Set("X-Ratelimit-Reset", reset)
		h.Set("Ratelimit-Policy", a.limit.policy)
		h.Set("Ratelimit", a.limit.name+";r="+remaining+";t="+reset)
	}
	if a.Soft {
		h.Set("X-Ratelimit-Soft-Exceeded", "true")
	}
	if !a.Allowed {
		h.Set("Retry-After", seconds(a.RetryAfter))
		h.Set("X-Ratelimit-Retry-After", seconds(a.RetryAfter))
	}
}

// Status is 200, 429, or 503 if the request was refused for want of a store.
func (a *Answer) Status() int {
	switch {
	case a.Allowed:
		return http.StatusOK
	case a.limit == nil:
		return http.StatusServiceUnavailable
	}
	return http.StatusTooManyRequests
}

// Refuse writes the status and the body of a refusal.
func (a *Answer) Refuse(w http.ResponseWriter) {
	if a.tooCostly {
		httpreply.Error(w, a.Status(), "The request counts for more than the rate limit allows at once.")
		return
	}
	detail := "The rate limit cannot be checked just now."
	if a.limit != nil {
		detail = "Over the rate limit."
	}
	httpreply.Error(w, a.Status(), detail+" Try again in "+seconds(a.RetryAfter)+" s.")
}

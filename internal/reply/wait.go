package reply

import (
	"fmt"
	"net/http"
	"strconv"
	"time"
)

// retryAfter lists the headers that state a wait outright, the most exact first.
var retryAfter = []Source{
	{Header: "Retry-After-Ms", Unit: Milliseconds},
	{Header: "X-Ms-Retry-After-Ms", Unit: Milliseconds},
	{Header: "Retry-After"},
}

// A statedWait is a wait in seconds, and where in the reply it was read.
type statedWait struct {
	seconds float64
	from    string
}

func (w *statedWait) String() string {
	seconds := w.seconds
	d := duration(seconds)
	if d < saturatedWait {
		seconds = float64(d) / float64(time.Second)
	}
	return fmt.Sprintf("%s asks for a wait of %s s", w.from, strconv.FormatFloat(seconds, 'f', -1, 64))
}

// readWaits sets the verdict's waits. A wait in the reply is either for this job alone,
// or a pause of all calls in the verdict's scope.
func (r *Rules) readWaits(v *Verdict, resp *Response, c *Case, quotas []quotaInfo, now time.Time) {
	stated := r.findWait(resp, v.Outcome, now)
	pause := stated
	minPause := c.MinWait
	if c.Scope == nil && waitConcernsJob(v, resp) {
		pause = nil
		minPause = 0
		v.JobWait = c.MinWait
		if stated != nil {
			v.JobWait = duration(stated.seconds)
			v.Reason += "; " + stated.String() + " for this job"
		}
	}
	if pause == nil {
		pause = latestReset(quotas, v.Outcome)
	}
	if pause == nil {
		v.MinWait = minPause
		return
	}
	v.setWait(pause.seconds)
	v.Reason += "; " + pause.String()
}

// waitConcernsJob reports whether a wait that the reply asks for is about this
// request's own resource, and so no reason to hold up other calls.
func waitConcernsJob(v *Verdict, resp *Response) bool {
	if v.Outcome == Throttled || v.Fault != JobFault {
		return false
	}
	if v.Outcome == Retry || IsRedirect(resp.Status) {
		return true
	}
	switch resp.Status {
	case http.StatusCreated, http.StatusAccepted, http.StatusNotFound, http.StatusConflict, http.StatusGone,
		http.StatusRequestEntityTooLarge, http.StatusUnprocessableEntity, http.StatusLocked:
		return true
	}
	// A success that says where to poll for its result also says when.
	h := resp.Header
	hasLocation := h.Get("Location") != "" || h.Get("Operation-Location") != "" || h.Get("Azure-Asyncoperation") != ""
	return v.Outcome == OK && hasLocation
}

// findWait looks at Retry-After and then, if the job will be sent again, where the API's
// rules say that it states waits. It returns nil if there is none, or if the wait ran
// out while the reply was in a cache.
func (r *Rules) findWait(resp *Response, outcome Outcome, now time.Time) *statedWait {
	w := r.firstWait(resp, outcome, sentAt(resp, now))
	cachedFor := age(resp)
	if w == nil || (cachedFor > 0 && w.seconds <= cachedFor) {
		return nil
	}
	w.seconds -= cachedFor
	return w
}

func (r *Rules) firstWait(resp *Response, outcome Outcome, base time.Time) *statedWait {
	for _, source := range retryAfter {
		if seconds, ok := r.withDeclaredUnit(source, resp).wait(resp, base); ok {
			return &statedWait{seconds, source.String()}
		}
	}
	if !outcome.sendsAgain() {
		return nil
	}
	for i := range r.Waits {
		w := r.Waits[i].read(resp, base)
		if w != nil {
			return w
		}
	}
	return nil
}

// withDeclaredUnit gives a common header the unit that the API's own rules state for it.
func (r *Rules) withDeclaredUnit(s Source, resp *Response) Source {
	for i := range r.Waits {
		w := &r.Waits[i]
		if w.At.Unit != Guess && w.At.samePlace(s) && w.When.matches(resp) {
			return w.At
		}
	}
	for i := range r.Counters {
		c := &r.Counters[i]
		if c.Reset.Unit != Guess && c.Reset.samePlace(s) && c.When.matches(resp) {
			return c.Reset
		}
	}
	return s
}

// latestReset is when the last of the limits that are used up starts again.
func latestReset(quotas []quotaInfo, outcome Outcome) *statedWait {
	var latest *statedWait
	for _, quota := range quotas {
		binds := quota.exhausted() || (outcome == Throttled && !quota.stated)
		if binds && quota.hasWait && (latest == nil || quota.wait > latest.seconds) {
			latest = &statedWait{quota.wait, quota.from}
		}
	}
	return latest
}

// read returns the wait that this rule finds in the reply, or nil.
func (w *Wait) read(resp *Response, base time.Time) *statedWait {
	if !w.When.matches(resp) {
		return nil
	}
	if w.At != (Source{}) {
		seconds, ok := w.At.wait(resp, base)
		if !ok {
			return nil
		}
		return &statedWait{seconds, w.At.String()}
	}
	needed, hasNeeded := w.Needed.number(resp)
	available, hasAvailable := w.Available.number(resp)
	rate, _ := w.PerSecond.number(resp)
	if !hasNeeded || !hasAvailable || rate <= 0 {
		return nil
	}
	seconds := finite((needed - available) / rate)
	return &statedWait{max(0, seconds), w.Needed.String()}
}

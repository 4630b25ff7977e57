package reply

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"strconv"
	"strings"
	"time"
)

// Read gives the meaning of a reply that arrived at now. The verdict's reason
// quotes nothing of the body, which may echo a secret.
func (r *Rules) Read(resp Response, now time.Time) Verdict {
	if r == nil {
		r = &Rules{}
	}
	resp.Header = canonical(resp.Header)
	v := byStatus(resp.Status)
	v.Reason = strings.TrimSpace(strconv.Itoa(resp.Status) + " " + http.StatusText(resp.Status))
	c := r.firstCase(&resp)
	c.apply(&v)
	if resp.Status/100 == 3 && v.Outcome == Fail && c.Reason == "" && resp.Header.Get("Location") != "" {
		v.Reason += ": a redirect is followed only to a place under the API's url, with no secret in its address"
	}

	base := sentAt(&resp, now)
	readings := r.readCounters(&resp, base)
	for _, found := range readings {
		if found.known {
			v.Counts = append(v.Counts, found.Count)
		}
	}
	if seconds, from, ok := r.statedWait(&resp, base, v.Outcome, readings); ok {
		v.setWait(seconds)
		v.Reason += fmt.Sprintf("; %s asks for a wait of %s s", from, strconv.FormatFloat(v.WaitSeconds(), 'f', -1, 64))
	} else {
		v.MinWait = c.MinWait
	}

	if scope := c.scope(); scope != nil {
		v.Scope = *scope
	} else if v.Fault == NoCredit {
		v.Scope = API
	} else if v.Outcome == Throttled || (v.Outcome == OK && v.HasWait) {
		v.Scope = exhaustedScope(readings)
	}
	return v
}

// canonical makes a header that was not built by net/http safe to look into.
func canonical(header http.Header) http.Header {
	for name := range header {
		if name == http.CanonicalHeaderKey(name) {
			continue
		}
		mended := make(http.Header, len(header))
		for name, values := range header {
			name = http.CanonicalHeaderKey(name)
			mended[name] = append(mended[name], values...)
		}
		return mended
	}
	return header
}

func byStatus(status int) Verdict {
	switch {
	case status/100 == 2, status == http.StatusNotModified:
		return Verdict{Outcome: OK}
	case status == http.StatusTooManyRequests:
		return Verdict{Outcome: Throttled}
	case status/100 == 5, status == http.StatusRequestTimeout:
		return Verdict{Outcome: Retry, Fault: Outage}
	case status == http.StatusTooEarly:
		return Verdict{Outcome: Retry}
	case status == http.StatusUnauthorized:
		return Verdict{Outcome: Fail, Fault: Credentials}
	case status == http.StatusPaymentRequired:
		return Verdict{Outcome: Fail, Fault: NoCredit}
	}
	return Verdict{Outcome: Fail}
}

// noCase changes nothing.
var noCase Case

func (r *Rules) firstCase(resp *Response) *Case {
	for i := range r.Cases {
		if r.Cases[i].When.matches(resp) {
			return &r.Cases[i]
		}
	}
	return &noCase
}

func (c *Case) apply(v *Verdict) {
	// The status's fault goes with the status's outcome.
	if c.Outcome != "" && c.Outcome != v.Outcome {
		v.Outcome, v.Fault = c.Outcome, JobFault
	}
	if c.Fault != nil {
		v.Fault = *c.Fault
	}
	if c.Reason != "" {
		v.Reason += ": " + c.Reason
	}
}

// statedWait looks at Retry-After, then where the API states its waits, then at
// the latest reset of the limits that are used up.
func (r *Rules) statedWait(resp *Response, base time.Time, outcome Outcome, readings []reading) (seconds float64, from string, ok bool) {
	for _, source := range retryAfter {
		if seconds, ok := source.wait(resp, base); ok {
			return seconds, source.String(), true
		}
	}
	for i := 0; i < len(r.Waits) && outcome.waits(); i++ {
		if seconds, source, ok := r.Waits[i].read(resp, base); ok {
			return seconds, source.String(), true
		}
	}
	for _, found := range readings {
		binds := found.exhausted() || (outcome == Throttled && !found.stated)
		if binds && found.hasWait && (!ok || found.wait > seconds) {
			seconds, from, ok = found.wait, found.from, true
		}
	}
	return seconds, from, ok
}

// exhaustedScope is the scope of the limits that are used up. Where they differ
// it is the key: one key's long wait must not stop the others.
func exhaustedScope(readings []reading) Scope {
	scope, seen := Key, false
	for _, found := range readings {
		if !found.exhausted() {
			continue
		}
		if seen && found.Scope != scope {
			return Key
		}
		scope, seen = found.Scope, true
	}
	return scope
}

// ReadError gives the meaning of a call that got no reply. sent says that some
// of the request may have been written. The reason leaves out the URL, whose
// query may hold a secret.
func ReadError(err error, sent bool) Verdict {
	for {
		withURL, ok := errors.AsType[*url.Error](err)
		if !ok {
			break
		}
		err = withURL.Err
	}
	cause := strings.ReplaceAll(fmt.Sprint(err), context.DeadlineExceeded.Error(), "timed out")
	if sent {
		return Verdict{Outcome: Retry, Fault: Outage, Unknown: true, Reason: "no reply after the request was sent: " + cause}
	}
	return Verdict{Outcome: Retry, Fault: Outage, Reason: "the request was not sent: " + cause}
}

package reply

import "net/http"

// A meaning is one row of the table by which every reply is classified.
type meaning struct {
	outcome Outcome
	effect  Effect
	fault   Fault
	// partial says that the reply shows work that was done, which no error beside it undoes.
	partial bool
}

// The meanings. Only an answer that says so makes a call done or not done.
var (
	done      = meaning{outcome: OK, effect: Done, fault: JobFault}
	throttled = meaning{outcome: Throttled, effect: NotDone, fault: JobFault}
	// refused means that the API rejects this request, and conflict that it does so only for now.
	refused  = meaning{outcome: Fail, effect: NotDone, fault: JobFault}
	conflict = meaning{outcome: Retry, effect: NotDone, fault: JobFault}
	// An unavailable call never reached the API's code. A lost one may have run to its end.
	unavailable = meaning{outcome: Retry, effect: NotDone, fault: Outage}
	lost        = meaning{outcome: Retry, effect: Unknown, fault: Outage}
	// inProgress is a conflict that may be with the job's own earlier call.
	inProgress = meaning{outcome: Retry, effect: Unknown, fault: JobFault}
	// unclear is a final answer that does not show whether the call was done. A repeat would not show it either.
	unclear    = meaning{outcome: Fail, effect: Unknown, fault: JobFault}
	partlyDone = meaning{outcome: Fail, effect: Unknown, fault: JobFault, partial: true}

	badCredentials = meaning{outcome: Fail, effect: NotDone, fault: Credentials}
	noCredit       = meaning{outcome: Fail, effect: NotDone, fault: NoCredit}
	blocked        = meaning{outcome: Retry, effect: NotDone, fault: Blocked}
)

// statusMeanings has the statuses that differ from the rest of their class.
var statusMeanings = map[int]meaning{
	// These two may follow a write that was made, or stand in for one that was not.
	http.StatusFound:       unclear,
	http.StatusSeeOther:    unclear,
	http.StatusNotModified: done,

	http.StatusUnauthorized:       badCredentials,
	http.StatusPaymentRequired:    noCredit,
	http.StatusProxyAuthRequired:  blocked,
	http.StatusRequestTimeout:     unavailable,
	http.StatusMisdirectedRequest: unavailable,
	http.StatusTooEarly:           conflict,
	http.StatusTooManyRequests:    throttled,
	499:                           lost, // a gateway cancelled the call midway

	http.StatusNotImplemented:                unavailable,
	http.StatusServiceUnavailable:            unavailable,
	http.StatusHTTPVersionNotSupported:       unavailable,
	http.StatusNetworkAuthenticationRequired: blocked,
	521:                                      unavailable, // 521 to 526, but for 524: Cloudflare got no connection to the API
	522:                                      unavailable,
	523:                                      unavailable,
	525:                                      unavailable,
	526:                                      unavailable,
	529:                                      unavailable, // overloaded
	530:                                      unavailable, // Cloudflare did not find the API
}

func meaningOfStatus(status int) meaning {
	if m, listed := statusMeanings[status]; listed {
		return m
	}
	switch status / 100 {
	case 2:
		return done
	case 5:
		// Code can fail after it has saved, and a gateway that gives up knows nothing.
		return lost
	}
	return refused
}

// limitSigns are what a reply's headers show of a limit, whatever its status.
type limitSigns struct {
	// statesWait says that there is a Retry-After or the like, and positiveWait that it is above zero.
	statesWait, positiveWait bool
	// usedUp says that some remaining count is zero.
	usedUp bool
}

// generalMeaning reads a reply by the rules that hold for any API, and says
// what besides the status decided.
func generalMeaning(resp *Response, signs limitSigns) (m meaning, reason string) {
	m = meaningOfStatus(resp.Status)
	locked := resp.Status == http.StatusConflict || resp.Status == http.StatusLocked
	switch {
	case locked && resp.Request.MaybeDelivered:
		return inProgress, "the earlier call may still be running"
	case locked && signs.statesWait:
		return conflict, ""
	case resp.Status == http.StatusForbidden && signs.positiveWait:
		return throttled, ""
	case resp.Status == http.StatusForbidden && signs.usedUp:
		// This may be a real refusal that happened to take the last slot. As a throttle,
		// it would be retried for ever.
		return noCredit, "a quota is used up"
	case resp.Status >= 400 && resp.Header.Get("Cf-Mitigated") == "challenge":
		return blocked, "a firewall asks for a browser"
	case resp.streamFailed:
		return lost, "the stream has an error, or nothing at all"
	case resp.Status/100 == 2:
		return graphQLMeaning(resp)
	}
	return m, ""
}

// damagedMeaning is the meaning of a reply whose body could not be read whole,
// given what the rest of it means. bodyDecides says that a rule looks in the body.
func damagedMeaning(m meaning, resp *Response, bodyDecides bool) meaning {
	writes := resp.Request.Writes()
	switch {
	case resp.Damage == TooLong && (m != done || !writes):
		return m // another try would be as long
	case m == refused && bodyDecides:
		return unavailable // the body may have said that the fault is not the job's
	case m != done:
		return m
	case !writes:
		return unavailable // the body is what a read is for
	case resp.Damage == BrokenOff && resp.Status == http.StatusOK:
		return lost // servers send a 200 ahead of work that then fails
	case bodyDecides:
		return unclear
	}
	return done
}

func (m meaning) verdict(reason string) Verdict {
	return Verdict{Outcome: m.outcome, Effect: m.effect, Fault: m.fault, Reason: reason}
}

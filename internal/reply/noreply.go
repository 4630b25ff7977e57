package reply

import (
	"context"
	"errors"
	"fmt"
	"net/url"
	"strings"
)

// Errors of a call that say whose fault it was.
var (
	// ErrLocal matches a call that our own machine kept from ending well: it was
	// suspended, or ran out of sockets.
	ErrLocal = errors.New("this machine's fault")
	// ErrBlocked matches a proxy's refusal to pass calls on.
	ErrBlocked = errors.New("the proxy refused")
	// ErrUnprocessed matches a request that the server says it did not act on.
	ErrUnprocessed = errors.New("the server did not take up the request")
)

// ReadError gives the meaning of a call that got no reply. sent says that some
// of the request may have been written. The reason leaves out the URL, whose
// query may hold a secret.
func ReadError(err error, sent bool) Verdict {
	var v Verdict
	switch {
	case errors.Is(err, ErrBlocked):
		v = blocked.verdict("the request was not sent: " + cause(err))
		v.Scope = API
	case errors.Is(err, ErrUnprocessed):
		v = unavailable.verdict(cause(err))
	case sent:
		v = lost.verdict("no reply after the request was sent: " + cause(err))
	default:
		v = unavailable.verdict("the request was not sent: " + cause(err))
	}
	if errors.Is(err, ErrLocal) {
		v.Fault = Local
	}
	return v
}

// cause describes err without any URL that wraps it.
func cause(err error) string {
	for {
		withURL, ok := errors.AsType[*url.Error](err)
		if !ok {
			return strings.ReplaceAll(fmt.Sprint(err), context.DeadlineExceeded.Error(), "timed out")
		}
		err = withURL.Err
	}
}

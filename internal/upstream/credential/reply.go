package credential

import (
	"bytes"
	"cmp"
	"compress/gzip"
	"errors"
	"fmt"
	"io"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/tidwall/gjson"

	"github.com/sluice/sluice/internal/text/textfile"
)

const (
	// maxReply is far above any real reply.
	maxReply = 1 << 20
	// maxToken keeps two tokens within the size of a stored item.
	maxToken = 64 << 10
	// maxNesting is how deep in a reply a token is looked for.
	maxNesting = 2
	// A stated life is kept between these: a shorter one would mean a refresh for
	// each call, and a longer one stands for "never" and may not fit a Duration.
	minLife = time.Second
	maxLife = 365 * 24 * time.Hour
)

// The error codes that say more than "no", as [normalize] writes them. They are
// those of RFC 6749 and RFC 8628, and of Slack, GitHub and HubSpot.
var (
	throttleCodes = []string{"slowdown", "ratelimited", "ratelimit", "ratelimitexceeded", "toomanyrequests"}
	outageCodes   = []string{
		"temporarilyunavailable", "servererror", "internalerror", "fatalerror", "serviceunavailable", "requesttimeout",
	}
	badGrantCodes = []string{"invalidgrant", "invalidrefreshtoken", "badrefreshtoken"}
)

// errUnclosed is the only sign of a cut in a reply that states no length.
var errUnclosed = errors.New("the token endpoint's reply ends in the middle of its JSON")

// A tokenReply is what could be read of the token endpoint's answer. Each field
// is read by itself, so that one that is odd does not cost the others.
type tokenReply struct {
	// status is zero if there was no answer.
	status     int
	retryAfter string
	// err says why there was no answer, or only a part of one.
	err error

	// access is empty unless the request succeeded. refresh may be set even then.
	access, refresh string
	expiry          string

	// hasError says that the body reports an error, with this code and description.
	hasError          bool
	code, description string
}

// readTokenBody returns as much of a body as arrives, even with an error. It
// recognises gzip by its first bytes, since some servers compress unasked.
func readTokenBody(from io.Reader) ([]byte, error) {
	body, err := readAtMost(from)
	if !bytes.HasPrefix(body, []byte("\x1f\x8b")) {
		return body, err
	}
	unzip, zipErr := gzip.NewReader(bytes.NewReader(body))
	if zipErr != nil {
		return nil, cmp.Or(err, zipErr)
	}
	body, zipErr = readAtMost(unzip)
	return body, cmp.Or(err, zipErr)
}

func readAtMost(from io.Reader) ([]byte, error) {
	body, err := io.ReadAll(io.LimitReader(from, maxReply+1))
	if len(body) > maxReply {
		err = errors.New("it is larger than 1 MiB")
	}
	return body, err
}

// parseTokenReply reads a JSON object or a form, whatever the Content-Type says.
// A readErr means that body is only the beginning.
func parseTokenReply(status int, header http.Header, body []byte, readErr error) tokenReply {
	decoded, err := textfile.Decode(body)
	if err == nil {
		body = decoded
	}
	text := strings.TrimSpace(strings.TrimPrefix(string(body), "\uFEFF"))
	var top replyObject
	isJSON := strings.HasPrefix(text, "{")
	if isJSON {
		top = parseJSONObject(gjson.Parse(repairValues(text)), maxNesting)
	} else {
		top = parseForm(text, readErr != nil)
	}

	reply := tokenReply{status: status, retryAfter: header.Get("Retry-After")}
	reply.hasError, reply.code, reply.description = top.readError()
	if readErr != nil {
		reply.err = fmt.Errorf("reading the token endpoint's reply: %w", readErr)
	}
	if !reply.is2xx() {
		return reply
	}

	holder := top.holderOf("accesstoken")
	if holder == nil {
		holder = cmp.Or(top.holderOf("refreshtoken"), &top)
	}
	refresh := cmp.Or(holder.fields["refreshtoken"], top.fields["refreshtoken"], top.loneRefreshToken())
	reply.refresh = usableToken(refresh)
	reply.expiry = cmp.Or(holder.expiry(), top.expiry())
	if reply.err == nil && reply.refresh == "" && isJSON && !isClosed(text) {
		reply.err = errUnclosed
	}
	// A reply that was cut gives no access token, because the missing part may have had
	// the new refresh token. Requesting again soon is the best chance that the endpoint
	// still accepts the old one.
	if reply.err == nil {
		reply.access = usableToken(strings.TrimPrefix(holder.fields["accesstoken"], "Bearer "))
	}
	return reply
}

func usableToken(text string) string {
	if len(text) > maxToken || !ValidHeaderValue(text) {
		return ""
	}
	return text
}

func (r tokenReply) is2xx() bool { return r.status/100 == 2 }

func (r tokenReply) hasCode(codes []string) bool {
	return slices.Contains(codes, normalize(r.code))
}

func (r tokenReply) throttled() bool {
	return r.status == http.StatusTooManyRequests || r.hasCode(throttleCodes)
}

// refused reports whether the endpoint said "no", as opposed to "not now" or nothing.
func (r tokenReply) refused() bool {
	if r.status == 0 || r.access != "" || r.throttled() || r.hasCode(outageCodes) {
		return false
	}
	switch r.status {
	case http.StatusProxyAuthRequired, http.StatusRequestTimeout, http.StatusConflict, http.StatusTooEarly:
		return false
	}
	if r.is2xx() {
		return r.hasError && r.refresh == ""
	}
	return r.status < http.StatusInternalServerError
}

// mayBeAboutStyle reports whether the same request might succeed if written otherwise.
func (r tokenReply) mayBeAboutStyle() bool {
	return r.refused() && !r.hasCode(badGrantCodes)
}

// life returns how long the token lasts, if the reply says so credibly. The reply
// may give seconds, or the end as a date or in Unix seconds or milliseconds.
func (r tokenReply) life(now time.Time) (life time.Duration, stated bool) {
	seconds, err := strconv.ParseFloat(r.expiry, 64)
	unixNow := float64(now.Unix())
	switch {
	case err != nil:
		end, err := time.Parse(time.RFC3339, r.expiry)
		if err != nil {
			return 0, false
		}
		seconds = end.Sub(now).Seconds()
	case seconds > 1000*unixNow/2: // Unix milliseconds
		seconds = seconds/1000 - unixNow
	case seconds > unixNow/2: // Unix seconds, since no token lives for decades
		seconds -= unixNow
	}
	if seconds > 0 {
		seconds = min(seconds, maxLife.Seconds())
		return max(time.Duration(seconds*float64(time.Second)), minLife), true
	}
	return 0, false
}

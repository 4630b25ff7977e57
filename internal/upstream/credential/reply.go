package credential

import (
	"bytes"
	"cmp"
	"compress/gzip"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"regexp"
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
	// A stated life is held between these: a shorter one would mean a refresh for
	// each call, and a longer one stands for "never" and may not fit a Duration.
	minLife = time.Second
	maxLife = 365 * 24 * time.Hour
)

// The error codes that say more than "no", as [normalize] writes them. They are
// those of RFC 6749 and RFC 8628, and of Slack, GitHub and HubSpot.
var (
	throttleCodes = []string{"slowdown", "ratelimited", "ratelimit", "ratelimitexceeded", "toomanyrequests"}
	outageCodes   = []string{"temporarilyunavailable", "servererror", "internalerror", "fatalerror", "serviceunavailable", "requesttimeout"}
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

	// denied says that the body reports an error, with this code and description.
	denied            bool
	code, description string
}

// readTokenBody returns as much of a body as arrives, even beside an error. It
// knows gzip by its first bytes, since some servers compress unasked.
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
	if text, err := textfile.Decode(body); err == nil {
		body = text
	}
	text := strings.TrimSpace(strings.TrimPrefix(string(body), "\uFEFF"))
	var top replyObject
	isJSON := strings.HasPrefix(text, "{")
	if isJSON {
		top = parseJSONObject(gjson.Parse(mendValues(text)), maxNesting)
	} else {
		top = parseForm(text, readErr != nil)
	}

	r := tokenReply{status: status, retryAfter: header.Get("Retry-After")}
	r.denied, r.code, r.description = top.denial()
	if readErr != nil {
		r.err = fmt.Errorf("reading the token endpoint's reply: %w", readErr)
	}
	if !r.is2xx() {
		return r
	}
	holder := top.holderOf("accesstoken")
	if holder == nil {
		holder = cmp.Or(top.holderOf("refreshtoken"), &top)
	}
	r.refresh = usableToken(cmp.Or(holder.fields["refreshtoken"], top.fields["refreshtoken"], top.loneRefreshToken()))
	r.expiry = cmp.Or(holder.expiry(), top.expiry())
	if r.err == nil && r.refresh == "" && isJSON && !closes(text) {
		r.err = errUnclosed
	}
	// The part that is missing may have held the new refresh token. To ask again
	// soon is the best chance that the old one is still taken.
	if r.err == nil {
		r.access = usableToken(strings.TrimPrefix(holder.fields["accesstoken"], "Bearer "))
	}
	return r
}

func usableToken(text string) string {
	if len(text) > maxToken || !ValidHeaderValue(text) {
		return ""
	}
	return text
}

func (r tokenReply) is2xx() bool { return r.status/100 == 2 }

func (r tokenReply) hasCode(codes []string) bool { return slices.Contains(codes, normalize(r.code)) }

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
		return r.denied && r.refresh == ""
	}
	return r.status < http.StatusInternalServerError
}

// mayBeAboutStyle reports whether the same request might succeed if written otherwise.
func (r tokenReply) mayBeAboutStyle() bool { return r.refused() && !r.hasCode(badGrantCodes) }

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
	case seconds > 1000*unixNow/2:
		seconds = seconds/1000 - unixNow
	case seconds > unixNow/2: // decades: no token lives that long
		seconds -= unixNow
	}
	if seconds > 0 {
		seconds = min(seconds, maxLife.Seconds())
		return max(time.Duration(seconds*float64(time.Second)), minLife), true
	}
	return 0, false
}

// A replyObject is a form, or one object of a JSON reply. Its names are normalized.
type replyObject struct {
	// fields has the strings and numbers, and flags the booleans.
	fields  map[string]string
	flags   map[string]bool
	objects map[string]*replyObject
}

var separators = strings.NewReplacer("_", "", "-", "")

// normalize makes access_token, accessToken and ACCESS-TOKEN one name.
func normalize(name string) string {
	return strings.ToLower(separators.Replace(name))
}

// valuePattern matches a string, a value that is left out, or a bare word.
var valuePattern = regexp.MustCompile(`"(?:[^"\\]|\\.)*"|:\s*,|[^\s"{}\[\]:,]+`)

// mendValues puts null for values that are not JSON, such as NaN or none at all.
// The parser would otherwise take the next member's name for the value.
func mendValues(text string) string {
	return valuePattern.ReplaceAllStringFunc(text, func(value string) string {
		switch {
		case value[0] == ':':
			return ":null,"
		case value[0] == '"' || gjson.Valid(value):
			return value
		}
		return "null"
	})
}

// stringPattern matches a string, even one that the end of the text cuts short.
var stringPattern = regexp.MustCompile(`"(?:[^"\\]|\\.)*"?`)

// closes reports whether the object that text begins with has an end.
func closes(text string) bool {
	depth := 0
	for _, c := range stringPattern.ReplaceAllString(text, "") {
		switch c {
		case '{':
			depth++
		case '}':
			depth--
		}
		if depth == 0 {
			return true
		}
	}
	return false
}

// parseJSONObject takes the members that are whole, even if the text is not valid JSON.
func parseJSONObject(object gjson.Result, nesting int) replyObject {
	o := replyObject{fields: map[string]string{}, flags: map[string]bool{}, objects: map[string]*replyObject{}}
	for key, value := range object.ForEach {
		name := normalize(key.Str)
		switch {
		case value.Type == gjson.String:
			o.fields[name] = strings.TrimSpace(value.Str)
		case value.Type == gjson.Number && !strings.HasSuffix(object.Raw, value.Raw):
			o.fields[name] = value.Raw // a number at the very end may have been cut
		case value.IsBool():
			o.flags[name] = value.Bool()
		case value.IsObject() && nesting > 0:
			inner := parseJSONObject(value, nesting-1)
			o.objects[name] = &inner
		}
	}
	return o
}

func parseForm(text string, cut bool) replyObject {
	if cut {
		text = text[:strings.LastIndexByte(text, '&')+1]
	}
	values, _ := url.ParseQuery(text) // it returns the pairs that it can read
	o := replyObject{fields: map[string]string{}}
	for name := range values {
		o.fields[normalize(name)] = strings.TrimSpace(values.Get(name))
	}
	return o
}

// holderOf returns o if it has the field, or else the one object within it that
// does. Of several it returns none: they are the tokens of different parties.
func (o *replyObject) holderOf(name string) *replyObject {
	if o.fields[name] != "" {
		return o
	}
	var found *replyObject
	for _, inner := range o.objects {
		holder := inner.holderOf(name)
		if holder != nil && found != nil {
			return nil
		}
		found = cmp.Or(holder, found)
	}
	return found
}

// loneRefreshToken returns the one refresh token within o that has no access token
// beside it. One that has is another party's.
func (o *replyObject) loneRefreshToken() string {
	found := slices.Compact(o.loneRefreshTokens())
	if len(found) != 1 {
		return ""
	}
	return found[0]
}

func (o *replyObject) loneRefreshTokens() []string {
	var found []string
	if o.fields["refreshtoken"] != "" && o.fields["accesstoken"] == "" {
		found = append(found, o.fields["refreshtoken"])
	}
	for _, inner := range o.objects {
		found = append(found, inner.loneRefreshTokens()...)
	}
	return found
}

func (o *replyObject) expiry() string {
	return cmp.Or(o.fields["expiresin"], o.fields["expiresat"], o.fields["expireson"], o.fields["expires"])
}

// denial reads an error as RFC 6749 writes it, or in the other usual fields.
func (o *replyObject) denial() (denied bool, code, description string) {
	inner := o.objects["error"]
	if inner != nil {
		return true, cmp.Or(inner.fields["code"], inner.fields["type"]), inner.fields["message"]
	}
	ok, saysOK := o.flags["ok"]
	denied = o.fields["error"] != "" || (saysOK && !ok)
	code = cmp.Or(o.fields["error"], o.fields["code"], o.fields["status"])
	return denied, code, cmp.Or(o.fields["errordescription"], o.fields["message"])
}

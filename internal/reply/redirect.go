package reply

import "net/http"

// A Redirect says how a reply's Location is followed.
type Redirect uint8

// The ways to follow a redirect.
const (
	NoRedirect Redirect = iota
	// Resend makes the same request at the new place.
	Resend
	// Fetch reads the request's result there, with a GET.
	Fetch
)

// IsRedirect reports whether a reply with that status points to another place.
func IsRedirect(status int) bool {
	switch status {
	case http.StatusMovedPermanently, http.StatusFound, http.StatusSeeOther,
		http.StatusTemporaryRedirect, http.StatusPermanentRedirect:
		return true
	}
	return false
}

// followRedirect decides how a redirect goes on, given the rule c that matched it. A
// write is sent again only if it was not made, and never turns into a GET unless
// the API says that its result is there.
func (v *Verdict) followRedirect(resp *Response, c *Case) {
	ruleSaysError := c.Fault != nil || (c.Outcome != "" && c.Outcome != OK)
	if !IsRedirect(resp.Status) || ruleSaysError {
		return
	}

	writes := resp.Request.Writes()
	resultIsThere := resp.Status == http.StatusSeeOther || (resp.Status == http.StatusFound && writes && c.Outcome == OK)
	switch {
	case !resp.MayFollow:
		if v.Outcome == Fail && c.Reason == "" && resp.Header.Get("Location") != "" {
			v.Reason += ": a redirect is followed only to a place under the API's url, with no secret in its address"
		}
		return
	case resultIsThere:
		v.Redirect = Fetch
		v.Effect = Unknown // until the result has been read
		v.Reason += ": the result is read from its Location"
	case writes && v.Effect == Unknown:
		v.Reason += ": this may or may not mean that the write was made; a rule under replies can say which"
		return
	default:
		v.Redirect = Resend
		v.Effect = NotDone
		v.Reason += ": the call is made again at its Location"
	}
	v.Outcome = OK
}

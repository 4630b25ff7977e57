package job

import (
	"errors"
	"strings"
)

func (j *Job) checkHeaders() *Error {
	var first *Error // by name, so that the same job always gets the same error
	for name, value := range j.Headers {
		if err := CheckHeader(name, value); err != nil {
			found := fault("headers."+excerpt(name), "%v", err)
			if first == nil || found.Field < first.Field {
				first = found
			}
		}
	}
	return first
}

// CheckHeader refuses a header that is malformed, or is not a job's to set.
func CheckHeader(name, value string) error {
	if name == "" || strings.ContainsFunc(name, func(c rune) bool { return !isAlphanumeric(c) && !strings.ContainsRune("!#$%&'*+-.^_`|~", c) }) {
		return errors.New("is not a header name: use letters, digits and hyphens")
	}
	// Gateways in the CGI tradition read an underscore as a hyphen.
	name = strings.ReplaceAll(strings.ToLower(name), "_", "-")
	switch name {
	case "authorization", "proxy-authorization", "cookie", "cookie2":
		return errors.New("a job cannot set credentials; they come from the API's auth in the configuration")
	case "content-length", "transfer-encoding", "connection", "proxy-connection", "keep-alive",
		"upgrade", "http2-settings", "te", "trailer", "expect":
		return errors.New("a job cannot set this header; it belongs to the connection")
	case "host", "forwarded", "x-forwarded", "x-host", "x-original-host", "x-http-host-override",
		"x-original-url", "x-original-uri", "x-rewrite-url", "x-override-url", "x-envoy-original-path":
		return errReroutes
	}
	if strings.HasPrefix(name, "x-forwarded-") && name != "x-forwarded-for" {
		return errReroutes
	}
	return checkPrintable(strings.ReplaceAll(value, "\t", " "))
}

var errReroutes = errors.New("a job cannot set this header; the host and path come from the API's url")

func isAlphanumeric(c rune) bool {
	return 'a' <= c && c <= 'z' || 'A' <= c && c <= 'Z' || '0' <= c && c <= '9'
}

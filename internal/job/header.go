package job

import (
	"errors"
	"strings"
)

func (j *Job) checkHeaders() *Error {
	// The first header by name is reported, so that a job always gets the same error.
	var first *Error
	for name, value := range j.Headers {
		if err := CheckHeader(name, value); err != nil {
			found := errorf("headers."+excerpt(name), "%v", err)
			if first == nil || found.Field < first.Field {
				first = found
			}
		}
	}
	return first
}

// CheckHeader refuses a header that is malformed, or is not a job's to set.
func CheckHeader(name, value string) error {
	if name == "" || strings.ContainsFunc(name, isIllegalInHeaderName) {
		return errors.New("is not a header name: use letters, digits and hyphens")
	}
	// CGI-style gateways read an underscore as a hyphen.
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

func isIllegalInHeaderName(c rune) bool {
	return !isAlphanumeric(c) && !strings.ContainsRune("!#$%&'*+-.^_`|~", c)
}

func isAlphanumeric(c rune) bool {
	return 'a' <= c && c <= 'z' || 'A' <= c && c <= 'Z' || '0' <= c && c <= '9'
}

// AddDefaultHeaders gives j those of another job's headers that it lacks.
func (j *Job) AddDefaultHeaders(defaults *Job) {
	for name, value := range defaults.Headers {
		if _, own := j.Headers[name]; !own {
			j.setHeader(name, defaults.spelling(name), value)
		}
	}
}

func (j *Job) setHeader(name, written, value string) {
	if j.Headers == nil {
		j.Headers = map[string]string{}
	}
	j.Headers[name] = value
	if written == name {
		return
	}
	if j.HeaderSpellings == nil {
		j.HeaderSpellings = map[string]string{}
	}
	j.HeaderSpellings[name] = written
}

func (j *Job) spelling(name string) string {
	if written, ok := j.HeaderSpellings[name]; ok {
		return written
	}
	return name
}

// spelledHeaders returns the headers under their names as they were written.
func (j *Job) spelledHeaders() map[string]string {
	if len(j.HeaderSpellings) == 0 {
		return j.Headers
	}
	spelled := make(map[string]string, len(j.Headers))
	for name, value := range j.Headers {
		spelled[j.spelling(name)] = value
	}
	return spelled
}

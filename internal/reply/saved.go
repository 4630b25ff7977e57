package reply

import (
	"bytes"
	"errors"
	"fmt"
	"net/http"
	"regexp"
	"strconv"
	"strings"
)

var (
	statusLine = regexp.MustCompile(`^HTTP/\d(?:\.\d)? +([1-9]\d\d)(?:[ \t].*)?$`)
	headerLine = regexp.MustCompile("^([-!#$%&'*+.^_`|~0-9A-Za-z]+)[ \t]*:(.*)$")
)

// ParseSaved reads a response in UTF-8 as "curl -i" saves it. Where that holds
// several (100 Continue, a proxy's answer to CONNECT, redirects), it returns the
// last. The body is taken as it stands, whatever Content-Length and
// Transfer-Encoding say, since curl has decoded it already.
func ParseSaved(data []byte) (Response, error) {
	s := saved{rest: bytes.TrimPrefix(data, []byte("\uFEFF"))}
	s.skipBlankLines()
	if len(s.rest) == 0 {
		return Response{}, errors.New("the response is empty: save one with curl -i")
	}
	for {
		resp, err := s.head()
		if err != nil {
			return Response{}, err
		}
		resp.Body = s.rest
		s.skipBlankLines()
		if !statusLine.MatchString(s.peek()) || !mayBeHop(resp) {
			return resp, nil
		}
	}
}

// mayBeHop tells a proxy's "200 Connection established" from a success whose
// body happens to be a saved response.
func mayBeHop(resp Response) bool {
	length := resp.Header.Get("Content-Length")
	return resp.Status/100 != 2 || length == "0" || (length == "" && resp.Header.Get("Content-Type") == "")
}

// saved is what is left to read, after line lines.
type saved struct {
	rest []byte
	line int
}

func (s *saved) peek() string {
	line, _, _ := bytes.Cut(s.rest, []byte("\n"))
	return string(bytes.TrimRight(line, " \t\r"))
}

func (s *saved) next() string {
	line := s.peek()
	_, s.rest, _ = bytes.Cut(s.rest, []byte("\n"))
	s.line++
	return line
}

func (s *saved) skipBlankLines() {
	for len(s.rest) > 0 && s.peek() == "" {
		s.next()
	}
}

func (s *saved) head() (Response, error) {
	m := statusLine.FindStringSubmatch(strings.TrimSpace(s.next()))
	if m == nil {
		return Response{}, fmt.Errorf(`line %d: expected a status line such as "HTTP/1.1 429 Too Many Requests": save the response with curl -i`, s.line)
	}
	status, _ := strconv.Atoi(m[1])
	resp := Response{Status: status, Header: http.Header{}}
	var latest []string // the values of the header read last
	for !statusLine.MatchString(s.peek()) {
		line := s.next()
		if line == "" {
			break
		}
		m := headerLine.FindStringSubmatch(line)
		if m != nil {
			resp.Header.Add(m[1], strings.TrimSpace(m[2]))
			latest = resp.Header.Values(m[1])
		} else if latest != nil && (line[0] == ' ' || line[0] == '\t') {
			latest[len(latest)-1] += " " + strings.TrimSpace(line)
		} else {
			return Response{}, fmt.Errorf(`line %d: expected a header such as "Retry-After: 30", or a blank line before the body`, s.line)
		}
	}
	return resp, nil
}

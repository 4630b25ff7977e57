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
	s := lineReader{rest: bytes.TrimPrefix(data, []byte("\uFEFF"))}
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
		if !statusLine.MatchString(s.peek()) || !mayBeInterim(resp) {
			return resp, nil
		}
	}
}

// mayBeInterim tells a proxy's "200 Connection established" from a success whose
// body happens to be a saved response.
func mayBeInterim(resp Response) bool {
	length := resp.Header.Get("Content-Length")
	return resp.Status/100 != 2 || length == "0" || (length == "" && resp.Header.Get("Content-Type") == "")
}

// A lineReader reads a saved response. [http.ReadResponse] will not do, since it refuses
// the "HTTP/2 200" that curl writes, and its errors name no line.
type lineReader struct {
	rest []byte
	// line is the number of the line read last.
	line int
}

func (s *lineReader) peek() string {
	line, _, _ := bytes.Cut(s.rest, []byte("\n"))
	return string(bytes.TrimRight(line, " \t\r"))
}

func (s *lineReader) next() string {
	line := s.peek()
	_, s.rest, _ = bytes.Cut(s.rest, []byte("\n"))
	s.line++
	return line
}

func (s *lineReader) skipBlankLines() {
	for len(s.rest) > 0 && s.peek() == "" {
		s.next()
	}
}

// head reads a status line and the headers after it.
func (s *lineReader) head() (Response, error) {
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
		header := headerLine.FindStringSubmatch(line)
		continues := latest != nil && (line[0] == ' ' || line[0] == '\t')
		switch {
		case header != nil:
			resp.Header.Add(header[1], strings.TrimSpace(header[2]))
			latest = resp.Header.Values(header[1])
		case continues:
			latest[len(latest)-1] += " " + strings.TrimSpace(line)
		default:
			return Response{}, fmt.Errorf(`line %d: expected a header such as "Retry-After: 30", or a blank line before the body`, s.line)
		}
	}
	return resp, nil
}

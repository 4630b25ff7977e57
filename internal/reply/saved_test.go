package reply

import (
	"strings"
	"testing"
)

func TestParseSaved(t *testing.T) {
	const last = "HTTP/2 429 \nretry-after: 7\n\n{}"
	for name, c := range map[string]struct {
		saved  string
		status int
		wait   string
		body   string
	}{
		"HTTP/2":             {last, 429, "7", "{}"},
		"mark and blanks":    {"\uFEFF\n\n" + last, 429, "7", "{}"},
		"continue":           {"HTTP/1.1 100 Continue\n\n" + last, 429, "7", "{}"},
		"continue, no blank": {"HTTP/1.1 100 Continue\n" + last, 429, "7", "{}"},
		"proxy":              {"HTTP/1.0 200 Connection established\nProxy-Agent: p\n\n" + last, 429, "7", "{}"},
		"redirect":           {"HTTP/1.1 302 Found\nRetry-After: 1\nContent-Length: 90\n\n" + last, 429, "7", "{}"},
		"no blank line":      {"HTTP/1.1 429 Too Many Requests\nRetry-After:7", 429, "7", ""},
		"status alone":       {"HTTP/3 204", 204, "", ""},
		"dechunked":          {"HTTP/1.1 200 OK\nTransfer-Encoding: chunked\n\nabc", 200, "", "abc"},
		"wrong length":       {"HTTP/1.1 200 OK\nContent-Length: 1\n\nabc", 200, "", "abc"},
		"folded":             {"HTTP/1.1 503 x\nRetry-After: Thu,\n\t15 Jan\n\n", 503, "Thu, 15 Jan", ""},
		"response as a body": {"HTTP/1.1 200 OK\nContent-Type: text/plain\n\nHTTP/1.1 500 x", 200, "", "HTTP/1.1 500 x"},
	} {
		for _, end := range []string{"\n", "\r\n"} {
			resp, err := ParseSaved([]byte(strings.ReplaceAll(c.saved, "\n", end)))
			if err != nil || resp.Status != c.status || resp.Header.Get("Retry-After") != c.wait || string(resp.Body) != c.body {
				t.Errorf("%s, %q: %d %v %q, %v", name, end, resp.Status, resp.Header, resp.Body, err)
			}
		}
	}
}

func TestParseSavedRefuses(t *testing.T) {
	for saved, want := range map[string]string{
		" \n":                        "the response is empty",
		`{"error": "slow down"}`:     "line 1: expected a status line",
		"\nHTTP/1.1 42 x":            "line 2: expected a status line",
		"HTTP/1.1 200 OK\n{\"a\":1}": "line 2: expected a header",
	} {
		if _, err := ParseSaved([]byte(saved)); err == nil || !strings.HasPrefix(err.Error(), want) {
			t.Errorf("%q: %v, want %q", saved, err, want)
		}
	}
}

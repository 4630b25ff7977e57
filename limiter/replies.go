package limiter

import (
	"bytes"
	"compress/gzip"
	"io"
	"net/http"
	"strings"
	"time"

	"github.com/sluice/sluice/internal/gate/gateclient"
	"github.com/sluice/sluice/internal/reply"
)

// maxPeek is how much of a body is read to look for a refusal. Refusals are
// short, but some APIs state what is left at the end of a long answer.
const maxPeek = 1 << 20

// backoff pauses for at least a second after a throttle, and doubles that with each resend,
// ten times at most. A stated wait of a second or more is always believed.
var backoff = reply.Backoff{Floor: time.Second, Ceiling: 1024 * time.Second}

// Replies says how to read one provider's replies. Get one from the package preset.
type Replies gateclient.Replies

// read gives the meaning of resp, whose body can still be read from its start.
func (r *Replies) read(resp *http.Response) reply.Verdict {
	rules := (*gateclient.Replies)(r).Rules()
	seen := reply.Response{Status: resp.StatusCode, Header: resp.Header}
	streams := resp.StatusCode == http.StatusSwitchingProtocols ||
		strings.HasPrefix(resp.Header.Get("Content-Type"), "text/event-stream")
	if resp.Body != nil && !streams && rules.BodyMayPause(seen) {
		seen.Body = peek(resp)
	}
	return rules.Read(seen, time.Now())
}

// peek returns the start of the body, and puts it back for the caller to read.
func peek(resp *http.Response) []byte {
	start, err := io.ReadAll(io.LimitReader(resp.Body, maxPeek))
	var rest io.Reader = resp.Body
	if err != nil {
		rest = failedReader{err}
	}
	resp.Body = readCloser{io.MultiReader(bytes.NewReader(start), rest), resp.Body}
	// net/http leaves a body compressed if the caller asked for that itself.
	if strings.EqualFold(resp.Header.Get("Content-Encoding"), "gzip") {
		plain, err := gzip.NewReader(bytes.NewReader(start))
		if err == nil {
			start, _ = io.ReadAll(io.LimitReader(plain, maxPeek))
		}
	}
	return start
}

// A failedReader hands the caller an error that was met while reading ahead.
type failedReader struct{ err error }

func (f failedReader) Read([]byte) (int, error) { return 0, f.err }

// pauseFor is how long a verdict stops its key, after that many resends.
func pauseFor(v reply.Verdict, resends int) time.Duration {
	return min(backoff.Pause(&v, resends), reply.MaxWait)
}

// readCloser reads from one thing and closes another.
type readCloser struct {
	io.Reader
	io.Closer
}

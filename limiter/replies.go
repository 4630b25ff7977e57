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

const (
	// maxPeek is how much of a body is read to look for a refusal. Refusals are
	// short, but some APIs state what is left at the end of a long answer.
	maxPeek = 1 << 20
	// minPause follows a refusal that states no wait, or one that is already over.
	minPause = time.Second
	// maxPause keeps one absurd header from stopping a key for good.
	maxPause = 25 * time.Hour
	// maxDoublings stops the pause for refusals that state no wait near 15 minutes.
	maxDoublings = 10
)

// Replies says how to read one provider's replies. Get one from the package preset.
type Replies gateclient.Replies

// read gives the meaning of resp, whose body can still be read from its start.
func (r *Replies) read(resp *http.Response) reply.Verdict {
	rules := (*gateclient.Replies)(r).Rules()
	seen := reply.Response{Status: resp.StatusCode, Header: resp.Header}
	streams := resp.StatusCode == http.StatusSwitchingProtocols || strings.HasPrefix(resp.Header.Get("Content-Type"), "text/event-stream")
	if resp.Body != nil && !streams && rules.BodyMayPause(seen) {
		seen.Body = peek(resp)
	}
	return rules.Read(seen, time.Now())
}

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

// failedReader keeps a read's error for the caller, whom it concerns.
type failedReader struct{ err error }

func (f failedReader) Read([]byte) (int, error) { return 0, f.err }

// pauseFor is how long a verdict stops its key, after that many resends.
func pauseFor(v reply.Verdict, resends int) time.Duration {
	pause := max(v.Wait, v.MinWait)
	// A wait below minPause says no more than none, once a resend has proved it wrong.
	if v.Outcome == reply.Throttled && (!v.HasWait || pause < minPause) {
		pause = max(pause, minPause<<min(resends, maxDoublings))
	}
	return min(pause, maxPause)
}

// readCloser reads from one thing and closes another.
type readCloser struct {
	io.Reader
	io.Closer
}

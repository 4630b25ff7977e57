package job

import (
	"bytes"
	"encoding/json"
	"slices"
	"time"

	"github.com/sluice/sluice/internal/text/plainjson"
)

// A State is where a job stands.
type State string

// The states. The last three are final.
const (
	Queued    State = "queued"
	Running   State = "running"
	Succeeded State = "succeeded"
	Dead      State = "dead"
	Cancelled State = "cancelled"
)

// Finished reports whether s is final.
func (s State) Finished() bool { return s == Succeeded || s == Dead || s == Cancelled }

// A Result is what is known of a job so far.
type Result struct {
	ID       string `json:"id"`
	API      string `json:"api"`
	Key      string `json:"key,omitempty"`
	State    State  `json:"state"`
	Attempts int    `json:"attempts"`

	Status  int               `json:"status,omitempty"`
	Headers map[string]string `json:"headers,omitempty"`
	// Body is the reply if it is JSON, or a string if it is other text. Any
	// other reply is in BodyBase64.
	Body       json.RawMessage `json:"body,omitempty"`
	BodyBase64 []byte          `json:"body_base64,omitempty"`
	// Truncated says that the reply was longer than the body kept here.
	Truncated bool `json:"body_truncated,omitempty"`

	Error    *Failure        `json:"error,omitempty"`
	Waiting  *Waiting        `json:"waiting,omitempty"`
	Metadata json.RawMessage `json:"metadata,omitempty"`
}

// A Failure says why a job is dead.
type Failure struct {
	Code    string `json:"code"`
	Message string `json:"message"`
}

// Waiting says what a queued job waits for and, if known, until when.
type Waiting struct {
	Reason string    `json:"reason"`
	Until  time.Time `json:"until,omitzero"`
}

// largeBody is the size from which a body bypasses the encoder, which would validate it
// again and copy it twice.
const largeBody = 64 << 10

// JSON returns the result as one line, with its body's text left as it is.
func (r *Result) JSON() []byte {
	if len(r.Body) >= largeBody && !bytes.ContainsAny(r.Body, "\r\n") {
		// The result is encoded with a stand-in for the body, which is then replaced. No
		// earlier text can match: it has only strings and numbers under other names.
		const (
			name    = `"body":`
			standIn = "0"
		)
		frame := *r
		frame.Body = json.RawMessage(standIn)
		before, after, _ := bytes.Cut(frame.JSON(), []byte(name+standIn))
		return slices.Concat(before, []byte(name), r.Body, after)
	}
	line, _ := plainjson.Marshal(r) // It is plain data, and its raw JSON was checked on the way in.
	return line
}

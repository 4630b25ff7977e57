package client

import (
	"bytes"
	"crypto/rand"
	"encoding/json"
	"net/url"
	"strings"
	"time"

	"github.com/sluice/sluice/internal/text/plainjson"
)

// A Job is one call to make. Only Path is required, and API too if the server has several.
type Job struct {
	API string `json:"api,omitempty"`
	Key string `json:"key,omitempty"`
	// ID makes submitting the same job again do nothing. It is random if empty.
	ID string `json:"id,omitempty"`

	// Method is POST with a body and GET without, if empty.
	Method string `json:"method,omitempty"`
	// Path is relative to the API's url.
	Path    string            `json:"path"`
	Query   url.Values        `json:"query,omitempty"`
	Headers map[string]string `json:"headers,omitempty"`
	// Body is sent as it is if it is a string or a []byte, and else as JSON.
	Body any `json:"body,omitempty"`

	// Cost holds the amounts that limits count, by name.
	Cost map[string]int64 `json:"cost,omitempty"`
	// Priority is "high" or "normal".
	Priority  string    `json:"priority,omitempty"`
	NotBefore time.Time `json:"not_before,omitzero"`
	ExpiresAt time.Time `json:"expires_at,omitzero"`

	// Metadata comes back with the result, as JSON.
	Metadata any `json:"metadata,omitempty"`
	// Notify picks among the configured targets. Nil means the API's own.
	Notify []string `json:"notify,omitzero"`
	// TaskToken is a Step Functions task to answer when the job finishes.
	TaskToken string `json:"task_token,omitempty"`
}

// encodeJobs gives each job without an id a random one, so that the request can be repeated.
func encodeJobs(jobs []Job) ([]byte, error) {
	wire := make([]struct {
		Job
		Bytes []byte `json:"body_base64,omitzero"`
	}, len(jobs))
	for i, j := range jobs {
		if j.ID == "" {
			j.ID = strings.ToLower(rand.Text())
		}
		if data, ok := j.Body.([]byte); ok {
			j.Body = nil
			wire[i].Bytes = data
		}
		wire[i].Job = j
	}
	var out bytes.Buffer
	err := plainjson.NewEncoder(&out).Encode(wire)
	return out.Bytes(), err
}

// A Ref identifies a job. API may be empty where there is only one.
type Ref struct {
	API string `json:"api"`
	Key string `json:"key,omitempty"`
	ID  string `json:"id"`
}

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

// A Result is what is known of a job. Announcements decode into it too.
type Result struct {
	Ref
	State State `json:"state"`
	// Attempts counts the calls made, less those that spend no attempt, such as a
	// throttled one.
	Attempts int `json:"attempts"`

	Status  int               `json:"status,omitempty"`
	Headers map[string]string `json:"headers,omitempty"`
	// Body is the reply if that is JSON, or a JSON string if it is other text.
	// Any other reply is in Bytes.
	Body  json.RawMessage `json:"body,omitempty"`
	Bytes []byte          `json:"body_base64,omitempty"`
	// Truncated says that the reply was longer than what Sluice keeps.
	Truncated bool `json:"body_truncated,omitempty"`
	// Omitted says that an announcement had no room for the body. [Client.Get] returns it.
	Omitted bool `json:"body_omitted,omitempty"`

	// Error says why the job is dead, if it is.
	Error    *Failure        `json:"error,omitempty"`
	Metadata json.RawMessage `json:"metadata,omitempty"`
}

// A Failure says why a job is dead.
type Failure struct {
	Code    string `json:"code"`
	Message string `json:"message"`
}

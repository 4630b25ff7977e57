package engine

import (
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"errors"
	"fmt"

	"github.com/sluice/sluice/internal/config"
	"github.com/sluice/sluice/internal/gate"
	"github.com/sluice/sluice/internal/job"
)

const envelopeFormat = 1

var (
	errForeign     = errors.New("not a message that Sluice wrote")
	errLaterFormat = errors.New("the message is from a later release")
)

// An envelope is a job as it travels: in the queue, parked, and in the DLQ.
type envelope struct {
	Format int `json:"sluice"`
	// Accepted and Digest are the record's.
	Accepted gate.Instant `json:"accepted"`
	Digest   string       `json:"digest"`
	// Again says that the record may have changed since it was made, and Turn
	// that the job has waited in line and is now due.
	Again bool `json:"again,omitempty"`
	Turn  bool `json:"turn,omitempty"`
	// Trace is the submitter's W3C traceparent.
	Trace string `json:"trace,omitempty"`
	// Body, if set, stands in for the job's own.
	Body *storedBody `json:"body,omitempty"`
	Job  job.Job     `json:"-"`
}

// A storedBody is a request body among the [Blobs], and what was estimated from it.
type storedBody struct {
	Blob  string           `json:"blob"`
	Kind  job.BodyKind     `json:"kind"`
	Costs map[string]int64 `json:"costs,omitempty"`
}

func (env envelope) encode() []byte {
	env.Format = envelopeFormat
	head, _ := json.Marshal(env) // plain data
	// The job is appended as it is, since Marshal would escape parts of its body.
	return append(env.Job.AppendJSON(append(head[:len(head)-1], `,"job":`...)), '}')
}

func (env *envelope) costs(api *config.API) map[string]int64 {
	if env.Body != nil {
		return env.Body.Costs
	}
	return api.Costs(&env.Job)
}

func openEnvelope(body []byte) (envelope, error) {
	var wire struct {
		envelope
		Job json.RawMessage `json:"job"`
	}
	err := json.Unmarshal(body, &wire) // reads all that it can, even if it fails
	switch {
	case wire.Format == 0:
		return envelope{}, errForeign
	case wire.Format > envelopeFormat:
		return envelope{}, errLaterFormat
	case err == nil:
		wire.envelope.Job, err = job.Parse(wire.Job)
	}
	if j := &wire.envelope.Job; err == nil && (j.API == "" || j.ID == "" || wire.Accepted <= 0) {
		err = errors.New("it names no accepted job")
	}
	if err != nil {
		return envelope{}, fmt.Errorf("the message is damaged: %w", err)
	}
	return wire.envelope, nil
}

// token is a stable, unique name for something about one job.
func token(ref job.Ref, more ...any) string {
	sum := sha256.Sum256(fmt.Appendf(nil, "%q %q %q %v", ref.API, ref.Key, ref.ID, more))
	return hex.EncodeToString(sum[:16])
}

// group names the job's tenant to a fair queue.
func group(ref job.Ref) string { return token(job.Ref{API: ref.API, Key: ref.Key}) }

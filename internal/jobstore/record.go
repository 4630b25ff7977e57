package jobstore

import (
	"context"
	"encoding/json"
	"iter"

	"github.com/sluice/sluice/internal/gate"
	"github.com/sluice/sluice/internal/job"
	"github.com/sluice/sluice/internal/kv"
	"github.com/sluice/sluice/internal/schedule"
)

// A Record is where one job stands. The job itself travels in its message.
type Record struct {
	version
	job.Ref `json:"-"`
	// Rev is zero for a record that is not stored, and Accepted for a new one.
	Rev int64 `json:"-"`

	State  job.State `json:"state"`
	Digest string    `json:"digest"`
	// Accepted tells this job from an earlier one with the same id.
	Accepted gate.Instant `json:"accepted"`
	// Place is the job's place in its line, if that is no longer Accepted.
	Place    gate.Instant `json:"place,omitempty"`
	Endpoint string       `json:"endpoint,omitempty"`
	Urgent   bool         `json:"urgent,omitempty"`

	Attempts int `json:"attempts,omitempty"`
	// Round counts the redrives that called for a new idempotency key.
	Round int `json:"round,omitempty"`
	// Claim is the lease of the call that Started last. Until is when a running
	// job's claim lapses, or before when a queued job may not start.
	Claim   string       `json:"claim,omitempty"`
	Started gate.Instant `json:"started,omitempty"`
	Until   gate.Instant `json:"until,omitempty"`
	// FirstFailure and FirstUnknown date the first call that failed, and the
	// first write whose outcome is not known.
	FirstFailure gate.Instant `json:"failed,omitempty"`
	FirstUnknown gate.Instant `json:"unknown,omitempty"`
	// UnknownBeforeRedrive says that there was such a write before the job was redriven.
	UnknownBeforeRedrive bool      `json:"redriven_in_doubt,omitempty"`
	Redirect             *Redirect `json:"redirect,omitempty"`

	Reply Reply `json:"reply,omitzero"`
	// Error is why the job is dead or, while it is queued, why it last failed.
	Error    *job.Failure    `json:"error,omitempty"`
	Metadata json.RawMessage `json:"metadata,omitempty"`
	Finished gate.Instant    `json:"finished,omitempty"`
	// Expires is when a finished job is forgotten.
	Expires gate.Instant `json:"expires,omitempty"`

	// What is yet to be told once the job has finished. Each is cleared when done.
	Notify            []string `json:"notify,omitempty"`
	TaskToken         string   `json:"task_token,omitempty"`
	DeadLetterPending bool     `json:"owes_letter,omitempty"`
}

// A Redirect is where a job's next call goes instead.
type Redirect struct {
	Method   string `json:"method"`
	URL      string `json:"url"`
	KeepBody bool   `json:"keep_body,omitempty"`
	// Hops counts the redirects so far, but for the Waits: those that named a wait.
	Hops  int `json:"hops"`
	Waits int `json:"waits,omitempty"`
}

// A Reply is the API's last answer.
type Reply struct {
	Status     int               `json:"status,omitempty"`
	Headers    map[string]string `json:"headers,omitempty"`
	Body       json.RawMessage   `json:"body,omitempty"`
	BodyBase64 []byte            `json:"body_base64,omitempty"`
	Truncated  bool              `json:"truncated,omitempty"`
	// Blob names the stored object that holds the whole result instead.
	Blob     string `json:"blob,omitempty"`
	BlobSize int    `json:"blob_size,omitempty"`
}

// HasPendingDelivery reports whether a finished job has yet to be announced somewhere.
func (r *Record) HasPendingDelivery() bool {
	return r.State.Finished() && (r.DeadLetterPending || len(r.Notify) > 0 || r.TaskToken != "")
}

// Line names the line in which the job waits.
func (r *Record) Line() schedule.ID {
	return schedule.ID{API: r.API, Key: r.Key, Endpoint: r.Endpoint, Urgent: r.Urgent}
}

// Position orders the jobs of a line.
func (r *Record) Position() gate.Instant { return max(r.Accepted, r.Place) }

// Result is what users see of the record.
func (r *Record) Result() job.Result {
	result := job.Result{
		ID: r.ID, API: r.API, Key: r.Key, State: r.State, Attempts: r.Attempts, Metadata: r.Metadata,
		Status: r.Reply.Status, Headers: r.Reply.Headers, Body: r.Reply.Body, BodyBase64: r.Reply.BodyBase64, Truncated: r.Reply.Truncated,
	}
	if r.State.Finished() {
		result.Error = r.Error
	}
	return result
}

func recordKey(ref job.Ref) kv.Key {
	return kv.Key{Partition: join("job", ref.API, ref.Key, ref.ID), Sort: only}
}

// record decodes it. A job that is past its retention reads as having no State.
func (l *Store) record(ref job.Ref, it kv.Item) (*Record, error) {
	r := &Record{Ref: ref, Rev: it.Rev}
	if decode(it, r) != nil {
		it.Value = job.QuoteDeepJSON(it.Value, "reply.body")
		if err := decode(it, r); err != nil {
			return nil, err
		}
	}
	if r.Expires != 0 && r.Expires <= l.now() && !r.HasPendingDelivery() {
		return &Record{Ref: ref, Rev: it.Rev}, nil
	}
	return r, nil
}

// Record returns the job's record, which has no State if the job is not known.
func (l *Store) Record(ctx context.Context, ref job.Ref) (*Record, error) {
	it, err := l.Records.Get(ctx, recordKey(ref))
	if err != nil {
		return nil, err
	}
	return l.record(ref, it)
}

// Save stores r unless the record has changed since revision r.Rev, and returns
// the record as it then stands. Passing the same r again after an error is safe.
func (l *Store) Save(ctx context.Context, r *Record) (current *Record, saved bool, err error) {
	next := *r
	// A new record's revision is known to whoever holds its message, which saves
	// them a read. Later ones differ from every Accepted that is still around.
	next.Rev = max(r.Rev+1, int64(r.Accepted))
	it := kv.Item{Key: recordKey(r.Ref), Rev: next.Rev, Value: encode(&next)}
	if !r.HasPendingDelivery() {
		it.Expires = r.Expires
	}
	if it, saved, err = l.Records.CompareAndSwap(ctx, it, r.Rev); err != nil || saved {
		return &next, saved, err
	}
	current, err = l.record(r.Ref, it)
	return current, false, err
}

// AllRecords yields every record of an API, reading the whole shelf.
func (l *Store) AllRecords(ctx context.Context, api string) iter.Seq2[*Record, error] {
	return func(yield func(*Record, error) bool) {
		for it, err := range l.Records.Scan(ctx, join("job", api, "")) {
			var r *Record
			if fields, ok := split("job", it.Partition, 3); ok && err == nil {
				r, err = l.record(job.Ref{API: fields[0], Key: fields[1], ID: fields[2]}, it)
			}
			if (err != nil || (r != nil && r.State != "")) && !yield(r, err) {
				return
			}
		}
	}
}

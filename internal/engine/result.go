package engine

import (
	"context"
	"encoding/json"
	"errors"
	"io/fs"
	"maps"
	"slices"

	"github.com/sluice/sluice/internal/gate"
	"github.com/sluice/sluice/internal/job"
	"github.com/sluice/sluice/internal/jobstore"
	"github.com/sluice/sluice/internal/upstream"
)

const (
	// maxInlineReply is the longest body that a record holds itself. Past it an
	// object costs less than the table's write units, and records stay cheap to read.
	maxInlineReply = 16 << 10
	// maxReplyHeaders bounds the headers that a result keeps.
	maxReplyHeaders = 32 << 10
	// maxLoadedResults bounds the bytes of the stored results that are being
	// announced or printed at once. Each is copied several times on the way.
	maxLoadedResults = 16 << 20
)

// A ResultStore keeps the results that are too large for their records.
type ResultStore interface {
	// Save stores a result durably, at least until it expires, and returns its name.
	Save(ctx context.Context, id string, result []byte, expires gate.Instant) (name string, err error)
	// Load's error matches [fs.ErrNotExist] if there is no such result.
	Load(ctx context.Context, name string) ([]byte, error)
}

// blobResults leaves expiry to the bucket's lifecycle rule.
type blobResults struct{ blobs Blobs }

func (b blobResults) Save(ctx context.Context, id string, result []byte, _ gate.Instant) (string, error) {
	name := "results/" + id
	return name, b.blobs.Put(ctx, name, result)
}

func (b blobResults) Load(ctx context.Context, name string) ([]byte, error) {
	return b.blobs.Get(ctx, name)
}

// keepReply puts a call's reply into r. A large body is stored apart if the job
// has finished, and otherwise cut short.
func (e *Engine) keepReply(ctx context.Context, r *jobstore.Record, from *upstream.Reply) {
	r.Reply = jobstore.Reply{Status: from.Status, Headers: keptHeaders(job.ResultHeaders(from.Header))}
	result := r.Result()
	room := maxInlineReply
	switch {
	case len(from.Body) <= maxInlineReply || !r.State.Finished():
	case e.o.Results == nil:
		room = e.o.Host.MaxStored
	default:
		result.SetBody(from.Body, from.Truncated())
		err := e.storeResult(ctx, r, result.JSON())
		if err == nil {
			// A release that knows no such store then shows the body as cut, and not as empty.
			r.Reply.Truncated = e.o.Blobs == nil
			return
		}
		e.o.Log.Warn("could not store a large reply, so it is cut short", "id", r.ID, "error", err)
	}

	body := from.Body[:min(len(from.Body), room)]
	result.SetBody(body, from.Truncated() || len(body) < len(from.Body))
	// Escaping can make text longer than it was.
	for limit := e.o.Host.MaxStored; limit != 0 && len(result.Body)+len(result.BodyBase64)*4/3 > limit; {
		body = body[:len(body)/2]
		result.SetBody(body, true)
	}
	r.Reply.Body = result.Body
	r.Reply.BodyBase64 = result.BodyBase64
	r.Reply.Truncated = result.Truncated
}

// keptHeaders drops the headers that do not fit in a record.
func keptHeaders(headers map[string]string) map[string]string {
	size := 0
	for _, name := range slices.Sorted(maps.Keys(headers)) {
		if cost := len(name) + len(headers[name]); size+cost > maxReplyHeaders {
			delete(headers, name)
		} else {
			size += cost
		}
	}
	return headers
}

// storeResult stores r's whole result apart from it, and has r point there.
func (e *Engine) storeResult(ctx context.Context, r *jobstore.Record, result []byte) error {
	var name string
	err := insist(ctx, func() (err error) {
		name, err = e.o.Results.Save(ctx, token(r.Ref, r.Claim), result, r.Finished.Add(e.o.Config.Retention))
		return err
	})
	if err == nil {
		r.Reply.Blob = name
		r.Reply.BlobSize = len(result)
	}
	return err
}

// wholeResult returns r's result, fetching a large one.
func (e *Engine) wholeResult(ctx context.Context, r *jobstore.Record) (job.Result, error) {
	result := r.Result()
	if r.Reply.Blob == "" {
		return result, nil
	}
	var data []byte
	err := fs.ErrNotExist
	if e.o.Results != nil {
		data, err = e.o.Results.Load(ctx, r.Reply.Blob)
	}
	if errors.Is(err, fs.ErrNotExist) {
		result.Truncated = true // as when the bucket's lifecycle rule is quicker than the retention
		return result, nil
	}
	if err != nil {
		return result, err
	}
	result.Truncated = false // the stored result says
	if json.Unmarshal(data, &result) != nil {
		err = json.Unmarshal(job.QuoteDeepJSON(data, "body"), &result)
	}
	return result, err
}

// useResult calls use with r's whole result, once there is memory for it.
func (e *Engine) useResult(ctx context.Context, r *jobstore.Record, use func(job.Result) error) error {
	if size := int64(min(r.Reply.BlobSize, maxLoadedResults)); size > 0 {
		if err := e.loadedResults.Acquire(ctx, size); err != nil {
			return err
		}
		defer e.loadedResults.Release(size)
	}
	result, err := e.wholeResult(ctx, r)
	if err != nil {
		return err
	}
	return use(result)
}

// reportFinished tells the host that a job's end is recorded.
func (e *Engine) reportFinished(ctx context.Context, r *jobstore.Record) error {
	finished := e.o.Events.Finished
	if finished == nil {
		return nil
	}
	if !e.o.Events.WholeResults {
		finished(r.Result())
		return nil
	}
	return e.useResult(ctx, r, func(result job.Result) error {
		finished(result)
		return nil
	})
}

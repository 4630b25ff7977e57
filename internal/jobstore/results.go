package jobstore

import (
	"context"
	"encoding/json"
	"errors"
	"io/fs"
	"log/slog"
	"maps"
	"slices"
	"time"

	"golang.org/x/sync/semaphore"

	"github.com/sluice/sluice/internal/gate"
	"github.com/sluice/sluice/internal/job"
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

// ResultOptions say where large results go: to Blobs, or else to Store. With
// neither, they are cut to MaxStored.
type ResultOptions struct {
	Blobs Blobs
	Store ResultStore
	// MaxStored, if set, bounds a reply's body in a record.
	MaxStored int
	Retention time.Duration
	Log       *slog.Logger
}

// Results keeps large replies out of the jobs' records.
type Results struct {
	options ResultOptions
	// loaded counts the bytes of the stored results that are in memory.
	loaded *semaphore.Weighted
}

// NewResults makes no request.
func NewResults(options ResultOptions) *Results {
	if options.Blobs != nil {
		options.Store = blobResults{options.Blobs}
	}
	return &Results{options: options, loaded: semaphore.NewWeighted(maxLoadedResults)}
}

// Attach puts a call's reply into a record that is yet to be saved. A large body
// is stored apart if the job has finished, and otherwise cut short.
func (rs *Results) Attach(ctx context.Context, r *Record, from *upstream.Reply) {
	r.Reply = Reply{Status: from.Status, Headers: keptHeaders(job.ResultHeaders(from.Header))}
	switch {
	case len(from.Body) <= maxInlineReply || !r.State.Finished():
		rs.attachInline(r, from, maxInlineReply)
	case rs.options.Store == nil:
		rs.attachInline(r, from, rs.options.MaxStored)
	default:
		if err := rs.storeApart(ctx, r, from); err != nil {
			rs.options.Log.Warn("could not store a large reply, so it is cut short", "id", r.ID, "error", err)
			rs.attachInline(r, from, maxInlineReply)
		}
	}
}

// attachInline keeps up to room bytes of the reply's body in r.
func (rs *Results) attachInline(r *Record, from *upstream.Reply, room int) {
	body := from.Body[:min(len(from.Body), room)]
	result := r.Result()
	result.SetBody(body, from.Truncated() || len(body) < len(from.Body))

	// Escaping can make text longer than it was.
	limit := rs.options.MaxStored
	for limit != 0 && len(result.Body)+len(result.BodyBase64)*4/3 > limit {
		body = body[:len(body)/2]
		result.SetBody(body, true)
	}
	r.Reply.Body = result.Body
	r.Reply.BodyBase64 = result.BodyBase64
	r.Reply.Truncated = result.Truncated
}

// storeApart stores r's whole result, and has r point to it.
func (rs *Results) storeApart(ctx context.Context, r *Record, from *upstream.Reply) error {
	result := r.Result()
	result.SetBody(from.Body, from.Truncated())
	text := result.JSON()
	expires := r.Finished.Add(rs.options.Retention)

	var name string
	err := retryWrite(ctx, func() (err error) {
		name, err = rs.options.Store.Save(ctx, Token(r.Ref, r.Claim), text, expires)
		return err
	})
	if err != nil {
		return err
	}
	r.Reply.Blob = name
	r.Reply.BlobSize = len(text)
	// A release that knows only the bucket then shows the body as cut, and not as empty.
	r.Reply.Truncated = rs.options.Blobs == nil
	return nil
}

// keptHeaders drops the headers that do not fit in a record.
func keptHeaders(headers map[string]string) map[string]string {
	total := 0
	for _, name := range slices.Sorted(maps.Keys(headers)) {
		size := len(name) + len(headers[name])
		if total+size > maxReplyHeaders {
			delete(headers, name)
			continue
		}
		total += size
	}
	return headers
}

// Load returns r's whole result, fetching one that is stored apart.
func (rs *Results) Load(ctx context.Context, r *Record) (job.Result, error) {
	result := r.Result()
	if r.Reply.Blob == "" {
		return result, nil
	}
	var data []byte
	err := fs.ErrNotExist
	if rs.options.Store != nil {
		data, err = rs.options.Store.Load(ctx, r.Reply.Blob)
	}
	if errors.Is(err, fs.ErrNotExist) {
		result.Truncated = true // as when the bucket's lifecycle rule is quicker than the retention
		return result, nil
	}
	if err != nil {
		return result, err
	}

	result.Truncated = false // the stored result says if it is
	if json.Unmarshal(data, &result) != nil {
		// The body may nest more deeply than encoding/json reads.
		err = json.Unmarshal(job.QuoteDeepJSON(data, "body"), &result)
	}
	return result, err
}

// Use calls use with r's whole result, once there is memory for it.
func (rs *Results) Use(ctx context.Context, r *Record, use func(job.Result) error) error {
	size := int64(min(r.Reply.BlobSize, maxLoadedResults))
	if size > 0 {
		if err := rs.loaded.Acquire(ctx, size); err != nil {
			return err
		}
		defer rs.loaded.Release(size)
	}
	result, err := rs.Load(ctx, r)
	if err != nil {
		return err
	}
	return use(result)
}

// Location addresses r's result in the bucket. It is empty if the result is not there.
func (rs *Results) Location(r *Record) string {
	if r.Reply.Blob == "" || rs.options.Blobs == nil {
		return ""
	}
	return rs.options.Blobs.Location(r.Reply.Blob)
}

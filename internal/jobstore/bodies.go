package jobstore

import (
	"context"
	"fmt"
	"io/fs"

	"github.com/sluice/sluice/internal/config"
	"github.com/sluice/sluice/internal/job"
)

const (
	// maxInlineRequest is the longest body that a message holds itself. Past it an
	// object costs less than the table's write units.
	maxInlineRequest = 64 << 10
	// maxLoadedBodies bounds the stored request bodies that are in memory at once.
	maxLoadedBodies = 3
)

// Blobs stores large objects. Request bodies are named "jobs/…" and are needed
// for as long as their job may wait or be redriven; results are named "results/…".
type Blobs interface {
	Put(ctx context.Context, name string, data []byte) error
	// Get's error matches [fs.ErrNotExist] if there is no such object.
	Get(ctx context.Context, name string) ([]byte, error)
	Delete(ctx context.Context, name string) error
	// Location is how those with access to the store address the object.
	Location(name string) string
}

// Bodies keeps large request bodies out of the jobs' messages.
type Bodies struct {
	blobs     Blobs
	maxStored int
	// loaded has a place for each body that is in memory.
	loaded chan struct{}
}

// NewBodies stores large bodies in blobs, which may be nil. maxStored, if set,
// bounds a message that keeps its body.
func NewBodies(blobs Blobs, maxStored int) *Bodies {
	return &Bodies{blobs: blobs, maxStored: maxStored, loaded: make(chan struct{}, maxLoadedBodies)}
}

func (b *Bodies) storedApart(j *job.Job) bool {
	return b.blobs != nil && len(j.Body) > maxInlineRequest
}

// CheckSize refuses a job that could not be parked.
func (b *Bodies) CheckSize(j *job.Job) error {
	const mostEscaping = 6 // one byte as \u0000
	surelyFits := (len(j.Body)+job.MaxFields)*mostEscaping < b.maxStored
	if b.maxStored == 0 || b.storedApart(j) || surelyFits {
		return nil
	}
	size := len(j.AppendJSON(nil))
	if size > b.maxStored {
		return fmt.Errorf("%w: the job is %d bytes as JSON, and without a bucket the most is %d", job.ErrTooLarge, size, b.maxStored)
	}
	return nil
}

// Wrap returns the envelope for the job that r records, storing a large body first.
func (b *Bodies) Wrap(ctx context.Context, j *job.Job, api *config.API, r *Record, trace string) (Envelope, error) {
	env := Envelope{
		Accepted: r.Accepted,
		Digest:   r.Digest,
		Again:    r.Rev != int64(r.Accepted),
		Trace:    trace,
		Job:      *j,
	}
	env.Job.TaskToken = r.TaskToken // not part of the digest, so a second submitter's may differ
	if !b.storedApart(j) {
		return env, nil
	}
	env.Body = &StoredBody{Blob: "jobs/" + Token(r.Ref, r.Accepted), Kind: j.Kind, Costs: api.Costs(j)}
	env.Job.Body = nil
	env.Job.Kind = job.NoBody
	return env, b.blobs.Put(ctx, env.Body.Blob, j.Body)
}

// Load returns the envelope's job with its body. Call release when finished with
// it. The error matches [fs.ErrNotExist] if the body is gone.
func (b *Bodies) Load(ctx context.Context, env *Envelope) (j *job.Job, release func(), err error) {
	if env.Body == nil {
		return &env.Job, func() {}, nil
	}
	if b.blobs == nil {
		return nil, nil, fmt.Errorf("no bucket is configured: %w", fs.ErrNotExist)
	}
	select {
	case b.loaded <- struct{}{}:
	case <-ctx.Done():
		return nil, nil, ctx.Err()
	}
	release = func() { <-b.loaded }

	whole := env.Job
	whole.Kind = env.Body.Kind
	whole.Body, err = b.blobs.Get(ctx, env.Body.Blob)
	if err != nil {
		release()
		return nil, nil, err
	}
	return &whole, release, nil
}

// Delete removes the envelope's stored body, if it has one. What it fails to
// remove is left to the bucket's lifecycle rule.
func (b *Bodies) Delete(ctx context.Context, env *Envelope) {
	if env.Body != nil && b.blobs != nil {
		_ = b.blobs.Delete(ctx, env.Body.Blob)
	}
}

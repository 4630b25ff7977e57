package engine

import (
	"context"
	"fmt"
	"io/fs"

	"github.com/sluice/sluice/internal/config"
	"github.com/sluice/sluice/internal/job"
	"github.com/sluice/sluice/internal/jobstore"
)

const (
	// Past this size an object costs less than the table's write units.
	maxInlineRequest = 64 << 10
	// maxHeavy bounds the stored request bodies that are in memory at once.
	maxHeavy = 3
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

func (e *Engine) offloads(j *job.Job) bool { return e.o.Blobs != nil && len(j.Body) > maxInlineRequest }

// checkSize refuses a job that could not be parked.
func (e *Engine) checkSize(j *job.Job) error {
	const mostEscaping = 6 // one byte as \u0000
	limit := e.o.Host.MaxStored
	if limit == 0 || e.offloads(j) || (len(j.Body)+job.MaxFields)*mostEscaping < limit {
		return nil
	}
	if size := len(j.AppendJSON(nil)); size > limit {
		return fmt.Errorf("%w: the job is %d bytes as JSON, and without a bucket the most is %d", job.ErrTooLarge, size, limit)
	}
	return nil
}

// wrap returns the envelope for the job that r records, storing a large body first.
func (e *Engine) wrap(ctx context.Context, j *job.Job, api *config.API, r *jobstore.Record, trace string) (envelope, error) {
	env := envelope{Accepted: r.Accepted, Digest: r.Digest, Again: r.Rev != int64(r.Accepted), Trace: trace, Job: *j}
	env.Job.TaskToken = r.TaskToken // not part of the digest, so a second submitter's may differ
	if !e.offloads(j) {
		return env, nil
	}
	env.Body = &storedBody{Blob: bodyBlob(r), Kind: j.Kind, Costs: api.Costs(j)}
	env.Job.Body, env.Job.Kind = nil, job.NoBody
	return env, e.o.Blobs.Put(ctx, env.Body.Blob, j.Body)
}

func bodyBlob(r *jobstore.Record) string { return "jobs/" + token(r.Ref, r.Accepted) }

// wholeJob returns the envelope's job with its body. Call done when finished with it.
func (e *Engine) wholeJob(ctx context.Context, env *envelope) (j *job.Job, done func(), err error) {
	if env.Body == nil {
		return &env.Job, func() {}, nil
	}
	if e.o.Blobs == nil {
		return nil, nil, fmt.Errorf("no bucket is configured: %w", fs.ErrNotExist)
	}
	select {
	case e.heavy <- struct{}{}:
	case <-ctx.Done():
		return nil, nil, ctx.Err()
	}
	whole := env.Job
	whole.Kind = env.Body.Kind
	if whole.Body, err = e.o.Blobs.Get(ctx, env.Body.Blob); err != nil {
		<-e.heavy
		return nil, nil, err
	}
	return &whole, func() { <-e.heavy }, nil
}

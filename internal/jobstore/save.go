package jobstore

import (
	"context"
	"iter"
	"time"

	"github.com/sluice/sluice/internal/job"
	"github.com/sluice/sluice/internal/kv"
)

func recordKey(ref job.Ref) kv.Key {
	return kv.Key{Partition: partition("job", ref.API, ref.Key, ref.ID), Sort: soleItem}
}

// decodeRecord reads a job that is past its retention as having no State.
func (s *Store) decodeRecord(ref job.Ref, item kv.Item) (*Record, error) {
	r := &Record{Ref: ref, Rev: item.Rev}
	if decode(item, r) != nil {
		// The reply's body may nest more deeply than encoding/json reads.
		item.Value = job.QuoteDeepJSON(item.Value, "reply.body")
		if err := decode(item, r); err != nil {
			return nil, err
		}
	}
	expired := r.Expires != 0 && r.Expires <= s.now()
	if expired && !r.HasPendingDelivery() {
		return &Record{Ref: ref, Rev: item.Rev}, nil
	}
	return r, nil
}

// Record returns the job's record, which has no State if the job is not known.
func (s *Store) Record(ctx context.Context, ref job.Ref) (*Record, error) {
	item, err := s.Records.Get(ctx, recordKey(ref))
	if err != nil {
		return nil, err
	}
	return s.decodeRecord(ref, item)
}

// RecordSize is how many bytes reading a job's record would take. It is zero in a
// store that is no [kv.Sizer].
func (s *Store) RecordSize(ref job.Ref) int64 {
	if sizer, ok := s.Records.(kv.Sizer); ok {
		return sizer.Size(recordKey(ref))
	}
	return 0
}

// AllRecords yields every record of an API. It reads all that the store holds.
func (s *Store) AllRecords(ctx context.Context, api string) iter.Seq2[*Record, error] {
	return func(yield func(*Record, error) bool) {
		for item, err := range s.Records.Scan(ctx, partition("job", api, "")) {
			var r *Record
			fields, isJob := parsePartition("job", item.Partition, 3)
			if isJob && err == nil {
				r, err = s.decodeRecord(job.Ref{API: fields[0], Key: fields[1], ID: fields[2]}, item)
			}
			known := r != nil && r.State != ""
			if err == nil && !known {
				continue
			}
			if !yield(r, err) {
				return
			}
		}
	}
}

// save stores r unless the record has changed since revision r.Rev, and returns
// the record as it then stands. Passing the same r again after an error is safe.
func (s *Store) save(ctx context.Context, r *Record) (current *Record, saved bool, err error) {
	next := *r
	// A new record's revision is known to whoever holds its message, which saves
	// them a read. Later ones differ from every Accepted that is still around.
	next.Rev = max(r.Rev+1, int64(r.Accepted))
	item := kv.Item{Key: recordKey(r.Ref), Rev: next.Rev, Value: encode(&next)}
	if !r.HasPendingDelivery() {
		item.Expires = r.Expires
	}
	item, saved, err = s.Records.CompareAndSwap(ctx, item, r.Rev)
	if err != nil || saved {
		return &next, saved, err
	}
	current, err = s.decodeRecord(r.Ref, item)
	return current, false, err
}

// Commit durably stores the result of a transition, unless another worker has
// changed the record first. Either way it returns the record as it then stands.
// A finished job is remembered for retention.
func (s *Store) Commit(ctx context.Context, next *Record, retention time.Duration) (current *Record, saved bool, err error) {
	if next.State.Finished() {
		next.Expires = next.Finished.Add(retention)
	}
	err = retryWrite(ctx, func() error {
		current, saved, err = s.save(ctx, next)
		if err != nil || !saved {
			return err
		}
		return s.Records.Sync(ctx)
	})
	if err != nil {
		return nil, false, err
	}
	return current, saved, nil
}

// CommitOutcome is [Store.Commit] for the result of [AfterCall]. If the claim has
// lapsed meanwhile, a success still stands, unless another call has been claimed
// or the job has finished.
func (s *Store) CommitOutcome(ctx context.Context, next *Record, retention time.Duration) (*Record, error) {
	for round := 1; ; round++ {
		current, saved, err := s.Commit(ctx, next, retention)
		if err != nil || saved {
			return current, err
		}
		claimLapsed := current.State == job.Queued && current.Accepted == next.Accepted
		if next.State != job.Succeeded || !claimLapsed || round == maxRounds {
			return current, nil
		}
		next.Rev = current.Rev
	}
}

// SaveOutbox records that only left remains of r's outbox.
func (s *Store) SaveOutbox(ctx context.Context, r *Record, left Outbox) error {
	unchanged := left.DeadLetterPending == r.DeadLetterPending &&
		len(left.Notify) == len(r.Notify) &&
		left.TaskToken == r.TaskToken
	if unchanged {
		return nil
	}
	next := *r
	next.Outbox = left
	_, _, err := s.save(ctx, &next)
	return err
}

// Cancel ends a queued job and returns its record. Cancelling again does nothing.
// If the job is running or has ended otherwise, it returns the record and an error
// that matches [ErrConflict].
func (s *Store) Cancel(ctx context.Context, r *Record, retention time.Duration) (*Record, error) {
	for range maxRounds {
		if r.State == job.Cancelled {
			return r, nil
		}
		if r.State != job.Queued {
			return r, conflictf("job %q is %s, and only a queued job can be cancelled", r.ID, r.State)
		}
		var err error
		r, _, err = s.Commit(ctx, cancel(r, s.now()), retention)
		if err != nil {
			return nil, err
		}
	}
	return nil, errRecordContended
}

// RetryNow ends the wait of a job that has failed and is queued for another attempt.
func (s *Store) RetryNow(ctx context.Context, ref job.Ref) error {
	r, err := s.Record(ctx, ref)
	if err != nil || r.State != job.Queued || r.FirstFailure == 0 {
		return err
	}
	r.Until = 0
	_, _, err = s.save(ctx, r)
	return err
}

// retryWrite repeats a write whose loss would cost a second call to the API.
func retryWrite(ctx context.Context, write func() error) error {
	const (
		firstPause = 50 * time.Millisecond
		maxRetries = 7
	)
	for retries := 0; ; retries++ {
		err := write()
		if err == nil || retries == maxRetries {
			return err
		}
		select {
		case <-time.After(firstPause << retries):
		case <-ctx.Done():
			return err
		}
	}
}

package jobstore

import (
	"context"
	"fmt"
	"iter"
	"slices"
	"sync/atomic"

	"github.com/sluice/sluice/internal/gate"
	"github.com/sluice/sluice/internal/job"
	"github.com/sluice/sluice/internal/kv"
	"github.com/sluice/sluice/internal/parallel"
	"github.com/sluice/sluice/internal/schedule"
)

// A Parked is a job's message, kept in the store instead of the queue. Its Value
// is an [Envelope]. Its Rev tells this parking from an earlier or later one. Its
// Wake, if set, is when it must go back to the queue wherever it stands in line.
type Parked = kv.Item

// inLineKey is the same for every copy of a job's message, so duplicates merge.
func inLineKey(r *Record) kv.Key {
	return kv.Key{
		Partition: linePartition("parked", r.Line()),
		Sort:      fmt.Sprintf("%014x/%s", int64(r.Position()), r.ID),
	}
}

// snoozedKey is for a job that waits for a time of its own, outside any line.
func snoozedKey(r *Record) kv.Key {
	return kv.Key{
		Partition: partition("later", r.API, r.Key, r.ID),
		Sort:      fmt.Sprintf("%014x", int64(r.Accepted)),
	}
}

// InLine prepares a job's message for [Store.Park].
func InLine(r *Record, message []byte, wake gate.Instant) Parked {
	return Parked{Key: inLineKey(r), Value: message, Wake: wake}
}

// Park puts jobs in a line. The caller must then open it; see [Line].
func (s *Store) Park(ctx context.Context, id schedule.ID, jobs []Parked) error {
	distinct := make([]Parked, 0, len(jobs))
	seen := map[kv.Key]bool{}
	for _, parked := range jobs {
		if seen[parked.Key] {
			continue
		}
		seen[parked.Key] = true
		distinct = append(distinct, parked)
	}
	if err := s.put(ctx, distinct); err != nil {
		return err
	}
	s.addParked(ctx, id, len(distinct))
	return nil
}

// ParkUntil keeps a job's message out of any line until wake.
func (s *Store) ParkUntil(ctx context.Context, r *Record, message []byte, wake gate.Instant) error {
	parked := Parked{Key: snoozedKey(r), Value: message, Wake: wake}
	return s.put(ctx, []Parked{parked})
}

// put stores parked jobs. Each try gives them new revisions. If it wrote one a second
// time, that could overwrite a later parking with a copy that someone is about to unpark.
func (s *Store) put(ctx context.Context, jobs []Parked) (err error) {
	const tries = 3 // as the SDK makes of other requests
	for range tries {
		for i := range jobs {
			jobs[i].Rev = s.nextRev(0)
		}
		err = s.Lines.Put(ctx, jobs)
		if err == nil {
			break
		}
	}
	return err
}

// FirstParked returns the job at the head of a line. It is nil if there is none,
// or if its message is damaged.
func (s *Store) FirstParked(ctx context.Context, id schedule.ID) (*Envelope, error) {
	first, err := s.Waiting(ctx, &Line{ID: id}, Selection{Limit: 1})
	if err == nil && len(first) == 0 {
		first = make([]Parked, 1)
		first[0], err = s.JobInRotation(ctx, id)
	}
	if err != nil {
		return nil, err
	}
	env, err := OpenEnvelope(first[0].Value)
	if err != nil {
		return nil, nil // the consumer deals with it
	}
	return &env, nil
}

// InItsLine returns a job's message, if that is parked in its line or waits for that line in a
// rotation. Otherwise its Rev is zero. A rotation's entry counts only while the job has its first
// place, since the entry does not say which place it was made for.
func (s *Store) InItsLine(ctx context.Context, r *Record) (Parked, error) {
	parked, err := s.Lines.Get(ctx, inLineKey(r))
	if err != nil || parked.Rev != 0 {
		return parked, err
	}
	if r.Place != 0 {
		return Parked{}, nil // an entry may be from before a redrive, and about to be removed
	}
	entries, err := s.EntryOfAny(ctx, r)
	if len(entries) == 0 {
		return Parked{}, err
	}
	return entries[0], nil
}

// ParkedOf returns a job's messages from wherever they are parked.
func (s *Store) ParkedOf(ctx context.Context, r *Record) ([]Parked, error) {
	var found []Parked
	for _, key := range []kv.Key{inLineKey(r), snoozedKey(r)} {
		parked, err := s.Lines.Get(ctx, key)
		if err != nil {
			return nil, err
		}
		if parked.Rev != 0 {
			found = append(found, parked)
		}
	}
	entry, err := s.EntryOfAny(ctx, r)
	return append(found, entry...), err
}

// EntryOfAny returns the entry in a rotation of whichever of these jobs has one. They are all of one line.
func (s *Store) EntryOfAny(ctx context.Context, jobs ...*Record) ([]Parked, error) {
	entry, err := s.JobInRotation(ctx, jobs[0].Line())
	env, _ := OpenEnvelope(entry.Value)
	isItsEntry := func(r *Record) bool { return env.Job.Ref() == r.Ref && env.Accepted == r.Accepted }
	if err != nil || !slices.ContainsFunc(jobs, isItsEntry) {
		return nil, err
	}
	return []Parked{entry}, nil
}

// LinesOf lists the lines and rotations that jobs are parked in.
func LinesOf(jobs []Parked) []schedule.ID {
	var lines []schedule.ID
	listed := map[string]bool{}
	for _, parked := range jobs {
		if listed[parked.Partition] {
			continue
		}
		listed[parked.Partition] = true
		if id, ok := parseLinePartition("parked", parked.Partition); ok {
			lines = append(lines, id)
		}
	}
	return lines
}

// Unpark removes jobs that have finished or wait elsewhere. One that has been parked
// again since has another Rev, and stays.
func (s *Store) Unpark(ctx context.Context, jobs []Parked) error {
	lines := LinesOf(jobs)
	removed := map[schedule.ID]*atomic.Int64{}
	for _, id := range lines {
		removed[id] = new(atomic.Int64)
	}
	err := parallel.Each(len(jobs), func(i int) error {
		deleted, err := s.Lines.Delete(ctx, jobs[i].Key, jobs[i].Rev)
		if err != nil {
			return err
		}
		// One that stayed was counted again when it was parked again.
		wasCounted := deleted || jobs[i].Rev != kv.AnyRev
		id, inLine := parseLinePartition("parked", jobs[i].Partition)
		if inLine && wasCounted {
			removed[id].Add(1)
		}
		return nil
	})
	for _, id := range lines {
		s.addParked(ctx, id, -int(removed[id].Load()))
	}
	return err
}

// Discard removes a finished job's message from wherever it may be parked.
func (s *Store) Discard(ctx context.Context, r *Record) error {
	entry, err := s.EntryOfAny(ctx, r)
	if err != nil {
		return err
	}
	return s.Unpark(ctx, append(entry, Parked{Key: inLineKey(r)}, Parked{Key: snoozedKey(r)}))
}

// A Due is a line that the pump should look at, or else one parked job.
type Due struct {
	Line   schedule.ID
	IsLine bool
	// Job has only its Key and Wake; see [Store.Fetch].
	Job Parked
}

// Snoozed returns the job, if d is one that is parked out of line.
func (d Due) Snoozed() (ref job.Ref, ok bool) {
	fields, ok := parsePartition("later", d.Job.Partition, 3)
	if !ok {
		return job.Ref{}, false
	}
	return job.Ref{API: fields[0], Key: fields[1], ID: fields[2]}, true
}

// Due yields what is to be woken by until.
func (s *Store) Due(ctx context.Context, until gate.Instant) iter.Seq2[Due, error] {
	return func(yield func(Due, error) bool) {
		for item, err := range s.Lines.Due(ctx, until) {
			id, isLine := parseLinePartition("line", item.Partition)
			if !yield(Due{Line: id, IsLine: isLine, Job: item}, err) {
				return
			}
		}
	}
}

// Fetch reads a job that [Store.Due] listed. Its Rev is zero if it has gone.
func (s *Store) Fetch(ctx context.Context, due Parked) (Parked, error) {
	return s.Lines.Get(ctx, due.Key)
}

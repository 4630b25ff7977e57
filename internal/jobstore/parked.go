package jobstore

import (
	"context"
	"fmt"
	"iter"
	"slices"
	"sync/atomic"

	"github.com/sluice/sluice/internal/gate"
	"github.com/sluice/sluice/internal/kv"
	"github.com/sluice/sluice/internal/parallel"
	"github.com/sluice/sluice/internal/schedule"
)

// A Parked is a job's message, kept in the ledger instead of the queue. Its
// Value is the message, which has a format version of its own. Its Rev is this
// parking's generation. Its Wake, if set, is when it must go back to the queue
// wherever it stands in line.
type Parked = kv.Item

// inLine is the same for every copy of a job's message, so duplicates merge.
func inLine(r *Record) kv.Key {
	return kv.Key{Partition: linePart("parked", r.Line()), Sort: fmt.Sprintf("%014x/%s", int64(r.Position()), r.ID)}
}

func outOfLine(r *Record) kv.Key {
	return kv.Key{Partition: join("later", r.API, r.Key, r.ID), Sort: fmt.Sprintf("%014x", int64(r.Accepted))}
}

// InLine prepares a job's message for [Store.Park].
func InLine(r *Record, message []byte, wake gate.Instant) Parked {
	return Parked{Key: inLine(r), Value: message, Wake: wake}
}

// Park puts jobs in a line, and sees to it that the pump will come for them.
func (l *Store) Park(ctx context.Context, id schedule.ID, jobs []Parked) error {
	seen := map[kv.Key]bool{}
	jobs = slices.DeleteFunc(slices.Clone(jobs), func(p Parked) bool {
		defer func() { seen[p.Key] = true }()
		return seen[p.Key]
	})
	for i := range jobs {
		jobs[i].Rev = l.nextRev(0)
	}
	if err := l.Lines.Put(ctx, jobs); err != nil {
		return err
	}
	l.recount(ctx, id, len(jobs))
	return l.open(ctx, id, false)
}

// ParkUntil keeps a job's message out of any line until wake.
func (l *Store) ParkUntil(ctx context.Context, r *Record, message []byte, wake gate.Instant) error {
	return l.Lines.Put(ctx, []Parked{{Key: outOfLine(r), Rev: l.nextRev(0), Value: message, Wake: wake}})
}

// ParkedIn lists up to limit of a line's jobs in order, from the first or after one.
func (l *Store) ParkedIn(ctx context.Context, id schedule.ID, after *Parked, limit int) ([]Parked, error) {
	var sort string
	if after != nil {
		sort = after.Sort
	}
	return l.Lines.List(ctx, linePart("parked", id), sort, limit)
}

// Unpark removes jobs whose messages are back in the queue. One that has been
// parked again since is of another generation, and stays.
func (l *Store) Unpark(ctx context.Context, jobs []Parked) error {
	removed := map[schedule.ID]*atomic.Int64{}
	var lines []schedule.ID
	for _, p := range jobs {
		if id, ok := lineID("parked", p.Partition); ok && removed[id] == nil {
			removed[id], lines = new(atomic.Int64), append(lines, id)
		}
	}
	err := parallel.Each(len(jobs), func(i int) error {
		deleted, err := l.Lines.Delete(ctx, jobs[i].Key, jobs[i].Rev)
		// One that stayed was counted again when it was parked again.
		if id, ok := lineID("parked", jobs[i].Partition); ok && err == nil && (deleted || jobs[i].Rev != kv.AnyRev) {
			removed[id].Add(1)
		}
		return err
	})
	for _, id := range lines {
		l.recount(ctx, id, -int(removed[id].Load()))
	}
	return err
}

// Discard removes a finished job's message from wherever it may be parked.
func (l *Store) Discard(ctx context.Context, r *Record) error {
	return l.Unpark(ctx, []Parked{{Key: inLine(r)}, {Key: outOfLine(r)}})
}

// A Due is a line that the pump should look at, or else one parked job.
type Due struct {
	Line   schedule.ID
	IsLine bool
	// Job has only its Key and Wake; see [Store.Fetch].
	Job Parked
}

// Due yields what is to be woken by until.
func (l *Store) Due(ctx context.Context, until gate.Instant) iter.Seq2[Due, error] {
	return func(yield func(Due, error) bool) {
		for it, err := range l.Lines.Due(ctx, until) {
			id, isLine := lineID("line", it.Partition)
			if !yield(Due{Line: id, IsLine: isLine, Job: it}, err) {
				return
			}
		}
	}
}

// Fetch reads a job that [Store.Due] listed. Its Rev is zero if it has gone.
func (l *Store) Fetch(ctx context.Context, p Parked) (Parked, error) { return l.Lines.Get(ctx, p.Key) }

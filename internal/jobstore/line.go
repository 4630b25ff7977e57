package jobstore

import (
	"context"
	"errors"
	"time"

	"github.com/sluice/sluice/internal/gate"
	"github.com/sluice/sluice/internal/kv"
	"github.com/sluice/sluice/internal/schedule"
)

// maxRounds bounds the tries of one change when other workers keep making theirs.
const maxRounds = 16

var errContended = errors.New("other workers keep changing the item")

// A Line is a [schedule.Line] as stored. It is also the wake-up entry for the jobs
// parked in it, so that the pump never has to look at an idle key.
type Line struct {
	version
	schedule.Line
	ID  schedule.ID `json:"-"`
	Rev int64       `json:"-"`
	// Wake is set while jobs are parked: it is when the pump should next look.
	Wake gate.Instant `json:"-"`
	// Closing says that the pump found no job parked and is about to clear Wake.
	Closing bool `json:"closing,omitempty"`
}

// Parked reports whether newcomers must park, to stay behind those who have.
func (l *Line) Parked() bool { return l.Wake != 0 }

func linePart(kind string, id schedule.ID) string {
	priority := "normal"
	if id.Urgent {
		priority = "high"
	}
	return join(kind, id.API, id.Key, id.Endpoint, priority)
}

func lineID(kind, part string) (schedule.ID, bool) {
	f, ok := split(kind, part, 4)
	if !ok {
		return schedule.ID{}, false
	}
	return schedule.ID{API: f[0], Key: f[1], Endpoint: f[2], Urgent: f[3] == "high"}, true
}

func lineKey(id schedule.ID) kv.Key  { return kv.Key{Partition: linePart("line", id), Sort: only} }
func countKey(id schedule.ID) kv.Key { return kv.Key{Partition: linePart("line", id), Sort: "parked"} }

func decodeLine(id schedule.ID, it kv.Item) (*Line, error) {
	l := &Line{ID: id, Rev: it.Rev, Wake: it.Wake}
	return l, decode(it, l)
}

// Line returns a line; an empty one if no job has waited in it lately.
func (l *Store) Line(ctx context.Context, id schedule.ID) (*Line, error) {
	it, err := l.Lines.Get(ctx, lineKey(id))
	if err != nil {
		return nil, err
	}
	return decodeLine(id, it)
}

// SaveLine stores next unless the line has changed since it was read, and
// returns the line as it then stands.
func (l *Store) SaveLine(ctx context.Context, next *Line) (current *Line, saved bool, err error) {
	it := kv.Item{Key: lineKey(next.ID), Rev: l.nextRev(next.Rev), Value: encode(next), Wake: next.Wake}
	if !next.Parked() {
		it.Expires = max(next.End, l.now()).Add(time.Hour)
	}
	if it, saved, err = l.Lines.CompareAndSwap(ctx, it, next.Rev); err != nil {
		return nil, false, err
	}
	current, err = decodeLine(next.ID, it)
	return current, saved, err
}

// WakeLine makes the pump look at a line on its next run.
func (l *Store) WakeLine(ctx context.Context, id schedule.ID) error {
	return l.open(ctx, id, true)
}

// open makes sure that the pump will look at a line: soon, or when it meant to.
func (l *Store) open(ctx context.Context, id schedule.ID, soon bool) error {
	current, err := l.Line(ctx, id)
	for range maxRounds {
		if err != nil || (current.Parked() && !current.Closing && (!soon || current.Wake <= l.now())) {
			return err
		}
		next := *current
		next.Wake, next.Closing = l.now(), false
		current, _, err = l.SaveLine(ctx, &next)
	}
	return errContended
}

// CloseLine stops the pump from looking at a line in which no job is parked.
//
// It marks the line, looks once more, and only then clears it. [Store.Park]
// writes its jobs and only then looks at the line. So one of the two sees the
// other, and a crash in between leaves the line due.
func (l *Store) CloseLine(ctx context.Context, current *Line) error {
	next := *current
	next.Closing = true
	current, saved, err := l.SaveLine(ctx, &next)
	if !saved {
		return err
	}
	if left, err := l.ParkedIn(ctx, current.ID, nil, 1); err != nil || len(left) > 0 {
		return err
	}
	current.Wake, current.Closing = 0, false
	if _, saved, err = l.SaveLine(ctx, current); !saved {
		return err
	}
	_, err = l.Lines.Delete(ctx, countKey(current.ID), kv.AnyRev)
	return err
}

// CountParked says roughly how many jobs are parked in a line. Duplicates and
// crashes put the count out until the line next empties.
func (l *Store) CountParked(ctx context.Context, id schedule.ID) (int, error) {
	it, err := l.Lines.Get(ctx, countKey(id))
	return int(max(0, it.Rev)), err
}

// recount ignores errors: the count is only ever shown.
func (l *Store) recount(ctx context.Context, id schedule.ID, change int) {
	if change != 0 {
		_ = l.Lines.Add(ctx, countKey(id), int64(change))
	}
}

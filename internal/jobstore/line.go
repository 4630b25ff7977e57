package jobstore

import (
	"context"
	"time"

	"github.com/sluice/sluice/internal/gate"
	"github.com/sluice/sluice/internal/kv"
	"github.com/sluice/sluice/internal/schedule"
)

// idleLineLife is how long a line is kept after its last turn.
const idleLineLife = time.Hour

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

func linePartition(kind string, id schedule.ID) string {
	priority := "normal"
	if id.Urgent {
		priority = "high"
	}
	return partition(kind, id.API, id.Key, id.Endpoint, priority)
}

func parseLinePartition(kind, key string) (id schedule.ID, ok bool) {
	fields, ok := parsePartition(kind, key, 4)
	if !ok {
		return schedule.ID{}, false
	}
	return schedule.ID{API: fields[0], Key: fields[1], Endpoint: fields[2], Urgent: fields[3] == "high"}, true
}

func lineKey(id schedule.ID) kv.Key {
	return kv.Key{Partition: linePartition("line", id), Sort: soleItem}
}

func countKey(id schedule.ID) kv.Key {
	return kv.Key{Partition: linePartition("line", id), Sort: "parked"}
}

func decodeLine(id schedule.ID, item kv.Item) (*Line, error) {
	line := &Line{ID: id, Rev: item.Rev, Wake: item.Wake}
	return line, decode(item, line)
}

// Line returns a line; an empty one if no job has waited in it lately.
func (s *Store) Line(ctx context.Context, id schedule.ID) (*Line, error) {
	item, err := s.Lines.Get(ctx, lineKey(id))
	if err != nil {
		return nil, err
	}
	return decodeLine(id, item)
}

// SaveLine stores next unless the line has changed since it was read, and
// returns the line as it then stands.
func (s *Store) SaveLine(ctx context.Context, next *Line) (current *Line, saved bool, err error) {
	item := kv.Item{Key: lineKey(next.ID), Rev: s.nextRev(next.Rev), Value: encode(next), Wake: next.Wake}
	if !next.Parked() {
		item.Expires = max(next.End, s.now()).Add(idleLineLife)
	}
	item, saved, err = s.Lines.CompareAndSwap(ctx, item, next.Rev)
	if err != nil {
		return nil, false, err
	}
	current, err = decodeLine(next.ID, item)
	return current, saved, err
}

// WakeLine makes the pump look at a line on its next run.
func (s *Store) WakeLine(ctx context.Context, id schedule.ID) error {
	return s.openLine(ctx, id, true)
}

// openLine makes sure that the pump will look at a line: on its next run if soon
// is set, and otherwise no later than it meant to.
func (s *Store) openLine(ctx context.Context, id schedule.ID, soon bool) error {
	line, err := s.Line(ctx, id)
	for range maxRounds {
		if err != nil {
			return err
		}
		isOpen := line.Parked() && !line.Closing
		if isOpen && (!soon || line.Wake <= s.now()) {
			return nil
		}
		line.Wake = s.now()
		line.Closing = false
		line, _, err = s.SaveLine(ctx, line)
	}
	return errContended
}

// WakeLineAt moves the pump's next look at a line, if jobs are parked in it.
func (s *Store) WakeLineAt(ctx context.Context, id schedule.ID, at gate.Instant) error {
	line, err := s.Line(ctx, id)
	for range maxRounds {
		if err != nil || !line.Parked() || line.Wake == at {
			return err
		}
		line.Wake = at
		line, _, err = s.SaveLine(ctx, line)
	}
	return errContended
}

// CloseLine stops the pump from looking at a line in which no job is parked.
//
// It marks the line, looks once more, and only then clears it. [Store.Park]
// writes its jobs and only then looks at the line. So one of the two sees the
// other, and a crash in between leaves the line due.
func (s *Store) CloseLine(ctx context.Context, line *Line) error {
	closing := *line
	closing.Closing = true
	line, saved, err := s.SaveLine(ctx, &closing)
	if !saved {
		return err
	}
	left, err := s.ParkedIn(ctx, line.ID, nil, 1)
	if err != nil || len(left) > 0 {
		return err
	}

	line.Wake = 0
	line.Closing = false
	_, saved, err = s.SaveLine(ctx, line)
	if !saved {
		return err
	}
	_, err = s.Lines.Delete(ctx, countKey(line.ID), kv.AnyRev)
	return err
}

// CountParked says roughly how many jobs are parked in a line. Duplicates and
// crashes put the count out until the line next empties.
func (s *Store) CountParked(ctx context.Context, id schedule.ID) (int, error) {
	item, err := s.Lines.Get(ctx, countKey(id))
	return int(max(0, item.Rev)), err
}

// addParked ignores errors, since the count is only ever shown.
func (s *Store) addParked(ctx context.Context, id schedule.ID, change int) {
	if change != 0 {
		_ = s.Lines.Add(ctx, countKey(id), int64(change))
	}
}

package jobstore

import (
	"context"

	"github.com/sluice/sluice/internal/job"
	"github.com/sluice/sluice/internal/kv"
)

// Later returns the job, if d is one that is parked out of line.
func (d Due) Later() (job.Ref, bool) {
	f, ok := split("later", d.Job.Partition, 3)
	if !ok {
		return job.Ref{}, false
	}
	return job.Ref{API: f[0], Key: f[1], ID: f[2]}, true
}

// ParkedOf returns a job's messages from wherever they are parked.
func (l *Store) ParkedOf(ctx context.Context, r *Record) (parked []Parked, err error) {
	for _, key := range []kv.Key{inLine(r), outOfLine(r)} {
		p, err := l.Lines.Get(ctx, key)
		if err != nil {
			return nil, err
		}
		if p.Rev != 0 {
			parked = append(parked, p)
		}
	}
	return parked, nil
}

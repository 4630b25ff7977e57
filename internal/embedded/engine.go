package embedded

import (
	"errors"
	"time"

	"github.com/sluice/sluice/internal/engine"
	"github.com/sluice/sluice/internal/jobstore"
	"github.com/sluice/sluice/internal/permit"
)

// A Backlog names a queue with its lines and its DLQ. All backlogs in a store
// share the jobs' records and the gates.
type Backlog string

const (
	// Served is the backlog of a server. It lasts until its jobs have finished.
	Served Backlog = "serve"
	// Scratch is emptied each time it is opened. A run fills it from its file,
	// so that an interrupted run of another file makes no call.
	Scratch Backlog = "run"
)

// Options returns the parts of an engine that the store provides. Call it once.
func (s *Store) Options(b Backlog) (engine.Options, error) {
	jobs, letters := string(b), string(b)+"-dead"
	if b == Scratch {
		if err := s.Drop(jobs, letters); err != nil {
			return engine.Options{}, err
		}
	}
	records, err1 := s.KV("records")
	lines, err2 := s.KV(jobs)
	queue, err3 := s.Queue(jobs)
	dlq, err4 := s.Queue(letters)
	return engine.Options{
		Store:   &jobstore.Store{Records: records, Lines: lines, Values: records, Now: time.Now},
		Results: s.results, Gates: s.gates, Queue: queue, DLQ: dlq, Host: engine.InProcess,
		LimitsVersion: permit.SoleOwner,
	}, errors.Join(err1, err2, err3, err4)
}

package rules

import (
	"context"
	"errors"
	"slices"
	"time"
)

// pollEvery is how often the files are read. Comparing their text works for
// every editor, network file system and swapped symbolic link.
const pollEvery = 500 * time.Millisecond

// Watch reloads the rules whenever the files that [Load] read change, until ctx
// ends. After a bad edit it logs the mistake once, and the old rules stay.
func (s *Service) Watch(ctx context.Context) {
	set := s.set.Load()
	if set.path == "" {
		return
	}
	ticker := time.NewTicker(pollEvery)
	defer ticker.Stop()
	handled := snapshot{files: set.files}
	previous := handled
	for {
		select {
		case <-ctx.Done():
			return
		case <-ticker.C:
		}
		current := readSnapshot(set.path)
		// Half of a file can be valid, so a change counts once it is seen twice.
		if current.equal(previous) && !current.equal(handled) {
			s.reload(set.path, current)
			handled = current
		}
		previous = current
	}
}

// A snapshot is the files at one moment, or why they could not be read.
type snapshot struct {
	files   []file
	problem string
}

func readSnapshot(path string) snapshot {
	files, err := readFiles(path)
	if err != nil {
		return snapshot{problem: err.Error()}
	}
	return snapshot{files: files}
}

func (s snapshot) equal(other snapshot) bool {
	return s.problem == other.problem && slices.Equal(s.files, other.files)
}

func (s snapshot) parse(path string) (*RuleSet, error) {
	if s.problem != "" {
		return nil, errors.New(s.problem)
	}
	return parse(path, s.files)
}

func (s *Service) reload(path string, current snapshot) {
	set, err := current.parse(path)
	if err == nil {
		err = s.adopt(set)
	}
	if err != nil {
		s.options.Log.Error("the rules were not reloaded, and the old ones stay in force", "error", err)
		return
	}
	s.options.Log.Info("the rules were reloaded", "path", path, "rules", len(set.rules))
}

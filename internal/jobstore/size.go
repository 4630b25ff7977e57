package jobstore

import (
	"github.com/sluice/sluice/internal/job"
	"github.com/sluice/sluice/internal/kv"
)

// RecordSize is how many bytes reading a job's record would take. It is zero on a
// shelf that is no [kv.Sizer].
func (l *Store) RecordSize(ref job.Ref) int64 {
	if sizer, ok := l.Records.(kv.Sizer); ok {
		return sizer.Size(recordKey(ref))
	}
	return 0
}

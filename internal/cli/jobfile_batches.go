package cli

import (
	"bufio"
	"encoding/hex"
	"fmt"
	"io"
	"iter"

	"github.com/sluice/sluice/internal/job"
)

// A jobBatch is some of a file's jobs, and the line number of each.
type jobBatch struct {
	jobs  []job.Job
	lines []int
}

func (b *jobBatch) add(j job.Job, line int) {
	b.jobs = append(b.jobs, j)
	b.lines = append(b.lines, line)
}

// batches yields the file's jobs from the start. A batch has at most maxJobs, and at
// most maxBytes unless it is a single job. Nothing follows an error.
//
// A job without an id gets one that is made from the file's origin, the job's
// content, and how many identical jobs came before it. So the same file gives the
// same ids, even after other lines have been edited.
func (f *jobFile) batches(maxJobs, maxBytes int) iter.Seq2[jobBatch, error] {
	return func(yield func(jobBatch, error) bool) {
		var batch jobBatch
		batchBytes := 0
		occurrences := map[fingerprint]int{}
		// A reader with its own offset lets the file be gone through any number of times.
		spool := bufio.NewReader(io.NewSectionReader(f.spool, 0, 1<<62))
		for range f.total {
			j, line, size, err := readSpooled(spool)
			if err != nil {
				yield(jobBatch{}, fmt.Errorf("reading back the jobs of %s: %w", f.name, err))
				return
			}
			if j.ID == "" {
				content := fingerprintOf(f.origin, j.API, j.Key, j.Digest(), j.TaskToken)
				occurrences[content]++
				j.ID = fmt.Sprintf("%s-%d", hex.EncodeToString(content[:8]), occurrences[content])
			}

			tooLarge := len(batch.jobs) > 0 && batchBytes+size > maxBytes
			if tooLarge || len(batch.jobs) == maxJobs {
				if !yield(batch, nil) {
					return
				}
				batch = jobBatch{}
				batchBytes = 0
			}
			batch.add(j, line)
			batchBytes += size
		}
		if len(batch.jobs) > 0 {
			yield(batch, nil)
		}
	}
}

// urgentFirst is [jobFile.batches] with the jobs of high priority first. Calls begin
// while the file is being submitted, and would otherwise spend the quota before
// these jobs came.
func (f *jobFile) urgentFirst(maxJobs, maxBytes int) iter.Seq2[jobBatch, error] {
	if !f.hasUrgent {
		return f.batches(maxJobs, maxBytes)
	}
	return func(yield func(jobBatch, error) bool) {
		for _, urgent := range []bool{true, false} {
			for batch, err := range f.batches(maxJobs, maxBytes) {
				if err != nil {
					yield(jobBatch{}, err)
					return
				}
				var matching jobBatch
				for i, j := range batch.jobs {
					if j.Urgent == urgent {
						matching.add(j, batch.lines[i])
					}
				}
				if len(matching.jobs) > 0 && !yield(matching, nil) {
					return
				}
			}
		}
	}
}

// readSpooled reads the next job of a spool, with its line number and its size in bytes.
func readSpooled(spool *bufio.Reader) (j job.Job, line, size int, err error) {
	if _, err := fmt.Fscan(spool, &line); err != nil {
		return job.Job{}, 0, 0, err
	}
	data, err := spool.ReadBytes('\n')
	if err != nil {
		return job.Job{}, 0, 0, err
	}
	j, err = job.Parse(data)
	return j, line, len(data), err
}

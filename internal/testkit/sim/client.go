package sim

import (
	"context"
	"errors"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"

	"github.com/sluice/sluice/internal/engine"
	"github.com/sluice/sluice/internal/job"
	"github.com/sluice/sluice/internal/jobstore"
	"github.com/sluice/sluice/internal/queue"
	"github.com/sluice/sluice/internal/queue/sqsqueue"
	"github.com/sluice/sluice/internal/table"
)

// This file holds what users and operators do to a stack.

// A submission is a job that a client has sent.
type submission struct {
	job.Job
	at time.Time
	// cancelled says that a client asked for it, and redrives how often an
	// operator moved the job back from the DLQ.
	cancelled bool
	redrives  int
	// ending is its record as it was when it ended, since the table forgets it.
	ending atomic.Pointer[jobstore.Record]
}

// Jobs makes n jobs for a key of the only API, with the ids prefix-0, prefix-1
// and so on. The API knows a job by the last part of its path.
func Jobs(key, prefix string, n int) []job.Job {
	jobs := make([]job.Job, n)
	for i := range jobs {
		id := prefix + "-" + strconv.Itoa(i)
		jobs[i] = job.Job{Key: key, ID: id, Method: http.MethodPost, Path: "/" + prefix + "/" + id, Kind: job.JSONBody, Body: []byte(`{"total":12.50}`)}
	}
	return jobs
}

// Do runs one request in the producer, and repeats it as a client would: until
// it succeeds or is refused for good.
func (s *Stack) Do(request func(context.Context, *engine.Engine) error) error {
	const mostTries = 500 // outlasts any outage that a run injects
	for try := 1; ; try++ {
		_, err := s.producer.Invoke(func(ctx context.Context, e *engine.Engine, _ bool) error { return request(ctx, e) })
		_, rejected := errors.AsType[*engine.Rejection](err)
		if rejected || err == nil || try == mostTries ||
			errors.Is(err, jobstore.ErrConflict) || errors.Is(err, engine.ErrNotFound) {
			return err
		}
		if s.life.Sleep(context.Background(), s.World.Dice("client").WithInt(time.Now().UnixNano()).Between("retry", time.Second, 10*time.Second)) != nil {
			return err
		}
	}
}

// Submit returns once the jobs are accepted. Their ids must differ across keys too.
func (s *Stack) Submit(jobs ...job.Job) error {
	for batch := range slices.Chunk(jobs, job.MaxBatch) {
		sent := s.note(batch)
		err := s.Do(func(ctx context.Context, e *engine.Engine) error {
			_, err := e.Producer.Submit(ctx, slices.Clone(batch), engine.Submission{})
			return err
		})
		if err != nil {
			return err
		}
		s.mu.Lock()
		s.accepted = append(s.accepted, sent...)
		s.mu.Unlock()
	}
	return nil
}

func (s *Stack) note(jobs []job.Job) []*submission {
	c := s.Config()
	sent := make([]*submission, len(jobs))
	s.mu.Lock()
	defer s.mu.Unlock()
	for i, j := range jobs {
		_, _ = c.Admit(&j) // for the API's name; the producer says what is wrong
		if s.submitted[j.ID] == nil {
			s.submitted[j.ID] = &submission{Job: j, at: time.Now()}
		}
		sent[i] = s.submitted[j.ID]
	}
	return sent
}

func (s *Stack) submission(id string) *submission {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.submitted[id]
}

// Cancel cancels a job that was submitted.
func (s *Stack) Cancel(id string) error {
	j := s.submission(id)
	s.mu.Lock()
	j.cancelled = true
	s.mu.Unlock()
	return s.Do(func(ctx context.Context, e *engine.Engine) error {
		r, err := e.Jobs.Find(ctx, j.Ref())
		if err == nil {
			_, err = e.Jobs.Cancel(ctx, r)
		}
		return err
	})
}

// Redrive moves the DLQ's messages back to the queue, as the SQS console does.
func (s *Stack) Redrive() error {
	ctx := context.Background()
	client := s.queues.Client(s.life)
	from := sqsqueue.Queue{Client: client, URL: s.DLQ.Config().URL}
	to := sqsqueue.Queue{Client: client, URL: s.Jobs.Config().URL}
	messages, err := from.Receive(ctx, s.DLQ.Stats().Total(), time.Minute, 0)
	for left := s.DLQ.Stats().Visible; err == nil && len(messages) > 0; left -= len(messages) {
		for _, m := range messages {
			s.mu.Lock()
			j := s.submitted[jobstore.ReadDeadLetter(m).ID]
			if j != nil {
				j.redrives = j.redrives + 1
				s.settled = 0
			}
			s.mu.Unlock()
			err = errors.Join(err, to.Send(ctx, []queue.Outgoing{{Body: m.Body, Attributes: m.Attributes}}), from.Delete(ctx, []string{m.Receipt}))
		}
		if err != nil || left <= 0 {
			break
		}
		messages, err = from.Receive(ctx, left, time.Minute, 0)
	}
	return err
}

// Record returns a submitted job's record as it is now.
func (s *Stack) Record(id string) *jobstore.Record { return s.record(s.submission(id)) }

func (s *Stack) record(j *submission) *jobstore.Record {
	r, err := s.records.Record(context.Background(), j.Ref())
	if err != nil {
		panic(err) // the peephole cannot fail, so the engine stored what it cannot read
	}
	ending := j.ending.Load()
	if r.State == "" && ending != nil {
		return ending
	}
	return r
}

func (s *Stack) noteEnding(result job.Result) {
	j := s.submission(result.ID)
	if j != nil {
		j.ending.Store(s.record(j))
	}
}

// Drain waits until every accepted job has ended and the queue is empty, and
// reports whether that happened in time.
func (s *Stack) Drain(within time.Duration) bool {
	look := min(max(within/10, time.Second), 10*time.Minute)
	for deadline := time.Now().Add(within); !s.drained(); time.Sleep(look) {
		if time.Now().After(deadline) {
			return false
		}
	}
	return true
}

func (s *Stack) drained() bool {
	if s.Jobs.Stats().Total()+s.Stranded.Stats().Total() > 0 {
		return false
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	for ; s.settled < len(s.accepted); s.settled++ {
		r := s.record(s.accepted[s.settled])
		if !r.State.Finished() || r.HasPendingDelivery() {
			return false
		}
	}
	return true
}

// Parked counts the jobs that are parked in the table.
func (s *Stack) Parked() (n int) {
	for it := range s.Table.Items() {
		kind, _, _ := strings.Cut(table.Text(it[table.PartitionKey]), "#")
		if kind == "parked" || kind == "later" {
			n++
		}
	}
	return n
}

// DeadLetters reads the DLQ without receiving from it.
func (s *Stack) DeadLetters() (letters []jobstore.DeadLetter) {
	for _, m := range s.DLQ.Messages() {
		attributes := map[string]string{}
		for name, value := range m.Attributes {
			attributes[name] = aws.ToString(value.StringValue)
		}
		letters = append(letters, jobstore.ReadDeadLetter(queue.Message{Body: []byte(m.Body), Attributes: attributes}))
	}
	return letters
}

package sim

import (
	"context"
	"strings"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/dynamodb"

	"github.com/sluice/sluice/internal/job"
	"github.com/sluice/sluice/internal/jobstore"
	"github.com/sluice/sluice/internal/kv/dynamokv"
	"github.com/sluice/sluice/internal/queue"
	"github.com/sluice/sluice/internal/table"
	"github.com/sluice/sluice/internal/testkit/dynamomodel"
)

// This file looks at a stack from outside. That takes no time, costs nothing and meets no fault.

// Record returns a submitted job's record as it is now.
func (s *Stack) Record(id string) *jobstore.Record { return s.record(s.submission(id)) }

func (s *Stack) record(j *submission) *jobstore.Record {
	record, err := s.records.Record(context.Background(), j.Ref())
	if err != nil {
		panic(err) // a directReader cannot fail, so the engine stored what it cannot read
	}
	final := j.finalRecord.Load()
	if record.State == "" && final != nil {
		return final
	}
	return record
}

func (s *Stack) keepFinalRecord(result job.Result) {
	j := s.submission(result.ID)
	if j != nil {
		j.finalRecord.Store(s.record(j))
	}
}

// Drain waits until every accepted job has ended and the queue is empty, and
// reports whether that happened in time.
func (s *Stack) Drain(within time.Duration) (drained bool) {
	interval := min(max(within/10, time.Second), 10*time.Minute)
	deadline := time.Now().Add(within)
	for !s.drained() {
		if time.Now().After(deadline) {
			return false
		}
		time.Sleep(interval)
	}
	return true
}

func (s *Stack) drained() bool {
	if s.Jobs.Stats().Total()+s.Stranded.Stats().Total() > 0 {
		return false
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, j := range s.accepted[s.knownFinished:] {
		record := s.record(j)
		if !record.State.Finished() || record.HasPendingDelivery() {
			return false
		}
		s.knownFinished++
	}
	return true
}

// Parked counts the jobs that are parked in the table.
func (s *Stack) Parked() (n int) {
	for item := range s.Table.Items() {
		kind, _, _ := strings.Cut(table.Text(item[table.PartitionKey]), "#")
		if kind == "parked" || kind == "later" {
			n++
		}
	}
	return n
}

// DeadLetters reads the DLQ without receiving from it.
func (s *Stack) DeadLetters() []jobstore.DeadLetter {
	var deadLetters []jobstore.DeadLetter
	for _, m := range s.DLQ.Messages() {
		message := queue.Message{Body: []byte(m.Body), Attributes: map[string]string{}}
		for name, value := range m.Attributes {
			message.Attributes[name] = aws.ToString(value.StringValue)
		}
		deadLetters = append(deadLetters, jobstore.ReadDeadLetter(message))
	}
	return deadLetters
}

// newDirectStore returns a job store that reads straight from the model. Its clock
// stands still, so that no record seems to have expired.
func newDirectStore(model *dynamomodel.Table) *jobstore.Store {
	began := time.Now()
	return jobstore.New(dynamokv.New(directReader{table: model}, tableName), func() time.Time { return began })
}

// A directReader is a DynamoDB client that can only read single items.
type directReader struct {
	dynamokv.Client
	table *dynamomodel.Table
}

func (r directReader) GetItem(
	_ context.Context, in *dynamodb.GetItemInput, _ ...func(*dynamodb.Options),
) (*dynamodb.GetItemOutput, error) {
	partitionKey := table.Text(in.Key[table.PartitionKey])
	sortKey := table.Text(in.Key[table.SortKey])
	return &dynamodb.GetItemOutput{Item: r.table.Item(partitionKey, sortKey)}, nil
}

// Package intake is the producer function. It recognises what invoked it, makes
// jobs of that, and answers in the way that the source expects.
//
// Start with [Intake.Invoke] in intake.go. It hands an HTTP request to gateway.go and
// a direct invoke to invoke.go. The events of AWS's services are taken apart into items
// by unwrap.go, and jobs.go makes each item's jobs.
package intake

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"log/slog"
	"net/http"
	"slices"
	"strings"
	"time"

	"github.com/tidwall/gjson"

	"github.com/sluice/sluice/internal/engine"
	"github.com/sluice/sluice/internal/job"
	"github.com/sluice/sluice/internal/parallel"
)

// responseReserve is kept free before the function's deadline, to report what is left of a batch.
const responseReserve = 500 * time.Millisecond

// Options configure an [Intake]. All are optional.
type Options struct {
	// Announcer fails the Step Functions tasks whose jobs are not accepted.
	Announcer engine.Announcer
	Log       *slog.Logger
}

// An Intake is the producer's lambda.Handler.
type Intake struct {
	engine    *engine.Engine
	api       http.Handler
	announcer engine.Announcer
	log       *slog.Logger
}

// New returns the producer. api answers HTTP requests and direct invokes.
func New(e *engine.Engine, api http.Handler, o Options) *Intake {
	return &Intake{
		engine:    e,
		api:       api,
		announcer: o.Announcer,
		log:       cmp.Or(o.Log, slog.New(slog.DiscardHandler)),
	}
}

// Invoke handles one payload. An event counts as handled once its jobs are
// queued or it is in the DLQ; otherwise its source is told to deliver it again.
func (in *Intake) Invoke(ctx context.Context, payload []byte) ([]byte, error) {
	if deadline, ok := ctx.Deadline(); ok {
		var cancel context.CancelFunc
		ctx, cancel = context.WithDeadline(ctx, deadline.Add(-responseReserve))
		defer cancel()
	}

	if request, ok := parseGatewayRequest(payload); ok {
		return request.serve(ctx, in.api)
	}
	name, argument := operationOf(payload)
	if name != "" {
		return in.runOperation(ctx, name, argument)
	}

	text := string(payload)
	records, _ := recordsOf(gjson.Parse(text))
	fromMapping := len(records) > 0 && json.Valid(payload) && itemIdentifier(records[0]) != ""
	if fromMapping {
		return in.handleBatch(ctx, records)
	}

	items, wrapped := unwrap(text, 0)
	if !wrapped {
		return in.submitDirect(ctx, itemsOf(text)[0])
	}
	if err := errors.Join(in.accept(ctx, items)...); err != nil {
		return nil, err
	}
	return []byte("{}"), nil
}

// itemIdentifier returns the id by which a partial batch response names a record. It is
// empty if the record's source takes no such response.
func itemIdentifier(record gjson.Result) string {
	switch sourceOf(record) {
	case "aws:sqs":
		return record.Get("messageId").Str
	case "aws:dynamodb":
		return record.Get("dynamodb.SequenceNumber").Str
	}
	return ""
}

// handleBatch handles the records of an event source mapping, and lists those to deliver again.
func (in *Intake) handleBatch(ctx context.Context, records []gjson.Result) ([]byte, error) {
	var items []item
	var recordOf []int // for each item, the index of the record that held it
	for i, record := range records {
		for _, it := range fromRecord(record, 0) {
			items = append(items, it)
			recordOf = append(recordOf, i)
		}
	}
	failed := make([]bool, len(records))
	for i, err := range in.accept(ctx, items) {
		if err != nil {
			index := recordOf[i]
			failed[index] = true
			in.log.Warn("a record will be delivered again", "record", itemIdentifier(records[index]), "error", err)
		}
	}

	// To keep a FIFO queue in order, every message behind one that failed must fail too.
	fifo := strings.HasSuffix(records[0].Get("eventSourceARN").Str, ".fifo")
	failures := []map[string]string{}
	for i, record := range records {
		if failed[i] || (fifo && len(failures) > 0) {
			failures = append(failures, map[string]string{"itemIdentifier": itemIdentifier(record)})
		}
	}
	return json.Marshal(map[string]any{"batchItemFailures": failures})
}

// accept queues the jobs of each item, or sends it to the DLQ. Its result has a place
// for each item, which holds an error if it could do neither.
func (in *Intake) accept(ctx context.Context, items []item) []error {
	jobs := make([][]job.Job, len(items))
	invalid := make([]error, len(items))
	errs := make([]error, len(items))
	_ = parallel.Each(len(items), func(i int) error {
		jobs[i], invalid[i] = items[i].jobs(in.engine.Config)
		errs[i] = in.answerDuplicateTasks(ctx, jobs[i])
		if errs[i] != nil {
			jobs[i] = nil
		}
		return nil
	})

	// Submitted together, the jobs keep their order and share requests. If that fails,
	// each item is submitted by itself, to find out which were at fault.
	_, batchErr := in.engine.Producer.Submit(ctx, slices.Concat(jobs...), engine.Submission{})
	_ = parallel.Each(len(items), func(i int) error {
		if batchErr != nil && len(jobs[i]) > 0 {
			_, errs[i] = in.engine.Producer.Submit(ctx, jobs[i], engine.Submission{})
			if rejection, ok := errors.AsType[*engine.Rejection](errs[i]); ok {
				invalid[i] = rejection
			}
		}
		if invalid[i] != nil {
			errs[i] = in.reject(ctx, &items[i], jobs[i], invalid[i])
		}
		return nil
	})
	return errs
}

// reject sends an item to the DLQ. jobs are what it made, if it got that far.
func (in *Intake) reject(ctx context.Context, it *item, jobs []job.Job, why error) error {
	token := it.token()
	if len(jobs) == 1 {
		token = jobs[0].TaskToken
	}
	if err := failTask(ctx, in.announcer, token, why); err != nil {
		return err
	}
	return in.engine.Producer.Reject(ctx, []byte(it.deadLetter), codeOf(why), why)
}
